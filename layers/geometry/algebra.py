"""Linear algebra on the last one or two dimensions.

Products are elementwise, so that neither autocast nor TF32 lowers their precision, and nothing
here copies a constant to the device or reads a value back.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..backends.primitives import iterate_until


def build_identity(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=like.dtype, device=like.device)


def stack_matrix(rows: Sequence[Sequence[Tensor]]) -> Tensor:
    entries = torch.stack([entry for row in rows for entry in row], -1)
    return entries.unflatten(-1, (len(rows), len(rows[0])))


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1)


def outer(a: Tensor, b: Tensor) -> Tensor:
    return a[..., :, None] * b[..., None, :]


def matvec(matrix: Tensor, vector: Tensor) -> Tensor:
    return dot(matrix, vector[..., None, :])


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return (a[..., :, :, None] * b[..., None, :, :]).sum(-2)


def diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(dim1=-2, dim2=-1)


def trace(matrix: Tensor) -> Tensor:
    return diagonal(matrix).sum(-1)


def determinant(matrix: Tensor) -> Tensor:
    """Return the determinants of 3×3 matrices."""
    a, b, c = matrix.unbind(-2)
    return dot(a, torch.linalg.cross(b, c))


def project_onto(vector: Tensor, direction: Tensor) -> Tensor:
    """Return the component of `vector` along the unit vector `direction`."""
    return dot(vector, direction)[..., None] * direction


def compute_norm(vector: Tensor) -> Tensor:
    """Return the Euclidean norm, with gradient 0 at 0."""
    squared = dot(vector, vector)
    is_zero = squared < torch.finfo(vector.dtype).tiny
    return torch.where(is_zero, 0.0, torch.where(is_zero, 1.0, squared).sqrt())


def normalize(vector: Tensor) -> Tensor:
    """Scale `vector` to norm 1. Zero gives the first axis, and NaN stays NaN."""
    # Scaling by the 1-norm first keeps the squares from overflowing.
    scale = vector.abs().sum(-1).detach()[..., None]
    is_zero = scale < math.sqrt(torch.finfo(vector.dtype).tiny)
    first_axis = build_identity(vector.shape[-1], vector)[0]
    inverse_scale = torch.where(is_zero, 1.0, scale).reciprocal()
    return _normalize_nonzero(torch.where(is_zero, first_axis, vector * inverse_scale))


def _normalize_nonzero(vector: Tensor) -> Tensor:
    return vector * dot(vector, vector).sqrt().reciprocal()[..., None]


def solve_positive_definite(matrix: Tensor, vector: Tensor) -> Tensor:
    inverse_pivot = matrix[..., 0, :1].reciprocal()
    head = vector[..., :1]
    if vector.shape[-1] == 1:
        return head * inverse_pivot
    row = matrix[..., 0, 1:]
    factors = row * inverse_pivot
    complement = matrix[..., 1:, 1:] - outer(factors, row)
    tail = solve_positive_definite(complement, vector[..., 1:] - factors * head)
    return torch.cat([head * inverse_pivot - dot(factors, tail)[..., None], tail], -1)


def extract_rank_one_vector(matrix: Tensor) -> Tensor:
    """Return the unit vector ±v of a positive multiple of v vᵀ, read from its largest row."""
    rows, weights = matrix.unbind(-2), diagonal(matrix)[..., None].unbind(-2)
    best_row, best_weight = rows[0], weights[0]
    for row, weight in zip(rows[1:], weights[1:], strict=True):
        is_larger = weight > best_weight
        best_row = torch.where(is_larger, row, best_row)
        best_weight = torch.where(is_larger, weight, best_weight)
    return _normalize_nonzero(best_row)


def compute_top_eigenvector(matrix: Tensor, *, hermitian: bool = False) -> Tensor:
    """Return a unit eigenvector for the largest eigenvalue of a small symmetric matrix.

    Repeated squaring finds it as accurately as the eigenvalue gap allows. One Newton step from
    there converges cubically, so it carries the first and second derivatives, which stay finite
    at repeated eigenvalues.

    With `hermitian`, the matrix is [[A, -B], [B, A]] for A + iB, and the result is (re, im) of
    an eigenvector of arbitrary phase.
    """
    size = matrix.shape[-1]
    eps = torch.finfo(matrix.dtype).eps
    eye = build_identity(size, matrix)
    centered = matrix - (trace(matrix) * (1 / size))[..., None, None] * eye
    scaled = normalize(centered.flatten(-2)).unflatten(-1, (size, size))

    def square(power: Tensor) -> Tensor:
        return matmul(power, power)

    def rescale(power: Tensor) -> Tensor:
        return power * trace(power).reciprocal()[..., None, None]

    def is_rank_one(power: Tensor) -> Tensor:
        old, new = trace(power), trace(square(power))
        return (new * (2 if hermitian else 1) - old * old).abs() < eps ** (1 / 3)

    # This shift makes the top eigenvalue the largest in magnitude; squaring makes all positive.
    power = rescale(square(scaled.detach() + 0.5 * eye))
    max_steps = 3 - round(math.log2(eps))
    estimate = extract_rank_one_vector(
        iterate_until(square, rescale, is_rank_one, power, max_steps)
    )

    product = matvec(scaled, estimate)
    eigenvalue = dot(estimate, product)[..., None]
    curvature = (eigenvalue + 16 * eps)[..., None] * eye - scaled + outer(estimate, estimate)
    if hermitian:
        times_i = torch.cat([-estimate[..., size // 2 :], estimate[..., : size // 2]], -1)
        curvature = curvature + outer(times_i, times_i)
    step = solve_positive_definite(curvature, product - eigenvalue * estimate)
    return _normalize_nonzero(estimate + step)
