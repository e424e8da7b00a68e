"""Representations that read x as a matrix and decode by an eigenvector: 9D, 10D, QuadMobius."""

import torch
from torch import Tensor

from ..geometry.algebra import (
    build_identity,
    compute_top_eigenvector,
    dot,
    matmul,
    matvec,
    normalize,
    outer,
    solve_positive_definite,
    stack_matrix,
)
from ..geometry.rotations import build_alignment_form, matrix_to_quaternion, quaternion_to_matrix
from .base import Representation

_UPPER_TRIANGLE = [(row, column) for row in range(4) for column in range(row, 4)]


class NineD(Representation):
    """The rotation nearest to a 3×3 matrix, given row by row (Levinson et al., NeurIPS 2020)."""

    name = "9d"
    label = "9D"
    dim = 9
    raw_is_prediction = True

    def decode(self, x: Tensor) -> Tensor:
        return quaternion_to_matrix(
            compute_top_eigenvector(build_alignment_form(x.unflatten(-1, (3, 3))))
        )

    def canonical_code(self, rotation: Tensor, x: Tensor) -> Tensor:
        return rotation.flatten(-2)

    def nearest_code(self, rotation: Tensor, x: Tensor) -> Tensor:
        stretch = matmul(x.unflatten(-1, (3, 3)), rotation.mT)
        return matmul(0.5 * (stretch + stretch.mT), rotation).flatten(-2)


class TenD(Representation):
    """The least eigenvector of a symmetric 4×4, as a quaternion (Peretroukhin et al., RSS 2020).

    x is the upper triangle, row by row.
    """

    name = "10d"
    label = "10D"
    dim = 10

    def decode(self, x: Tensor) -> Tensor:
        return quaternion_to_matrix(compute_top_eigenvector(_unpack_symmetric(-x)))

    def canonical_code(self, rotation: Tensor, x: Tensor) -> Tensor:
        quaternion = matrix_to_quaternion(rotation)
        return _pack_upper_triangle(build_identity(4, x) - outer(quaternion, quaternion))

    def nearest_code(self, rotation: Tensor, x: Tensor) -> Tensor:
        # With A(x) q = B x, move x along Bᵀ by the smallest step that makes q an eigenvector.
        q = matrix_to_quaternion(rotation)
        eye = build_identity(4, x)
        gram = eye + (1 - eye) * outer(q, q)
        solved_aq = solve_positive_definite(gram, matvec(_unpack_symmetric(x), q))
        solved_q = solve_positive_definite(gram, q)
        eigenvalue = (dot(q, solved_aq) / dot(q, solved_q))[..., None]
        change = outer(eigenvalue * solved_q - solved_aq, q)
        return x + _pack_upper_triangle(change + (1 - eye) * change.mT)


def _unpack_symmetric(upper_triangle: Tensor) -> Tensor:
    a, b, c, d, e, f, g, h, i, j = upper_triangle.unbind(-1)
    return stack_matrix([[a, b, c, d], [b, e, f, g], [c, f, h, i], [d, g, i, j]])


def _pack_upper_triangle(matrix: Tensor) -> Tensor:
    return torch.cat([matrix[..., row, row:] for row in range(4)], -1)


class QuadMobius(Representation):
    """The least eigenvector of a Hermitian 4×4, as a Möbius map, projected to a rotation.

    x is the upper triangle, row by row: one number on the diagonal and (re, im) off it. The
    method is from arXiv 2411.13109. It uses real arithmetic, so that it exports and compiles.
    """

    name = "quadmobius"
    label = "QuadMobius"
    dim = 16

    def decode(self, x: Tensor) -> Tensor:
        eigenvector = compute_top_eigenvector(-_unpack_hermitian(x), hermitian=True)
        ar, br, cr, dr, ai, bi, ci, di = eigenvector.unbind(-1)
        # Dividing by √det matters only through its phase, as the quaternion is normalized.
        det_re = ar * dr - ai * di - br * cr + bi * ci
        det_im = ar * di + ai * dr - br * ci - bi * cr
        phase_re, phase_im = normalize(torch.stack([det_re, det_im], -1)).unbind(-1)
        half_phase = 0.5 * torch.atan2(phase_im, phase_re)[..., None]
        in_phase = torch.stack([ar + dr, -bi - ci, br - cr, ai - di], -1)
        quadrature = torch.stack([ai + di, br + cr, bi - ci, dr - ar], -1)
        quaternion = half_phase.cos() * in_phase + half_phase.sin() * quadrature
        return quaternion_to_matrix(normalize(quaternion))

    def canonical_code(self, rotation: Tensor, x: Tensor) -> Tensor:
        qw, qx, qy, qz = matrix_to_quaternion(rotation).unbind(-1)
        re, im = torch.stack([qw, qy, -qy, qw], -1), torch.stack([qz, -qx, -qx, -qz], -1)
        real = build_identity(4, x) - 0.5 * (outer(re, re) + outer(im, im))
        imaginary = 0.5 * (outer(re, im) - outer(im, re))
        entries = []
        for row, column in _UPPER_TRIANGLE:
            entries.append(real[..., row, column])
            if row != column:
                entries.append(imaginary[..., row, column])
        return torch.stack(entries, -1)


def _unpack_hermitian(x: Tensor) -> Tensor:
    """Return the real form [[A, -B], [B, A]] of the Hermitian matrix A + iB that x holds."""
    numbers = iter(x.unbind(-1))
    zero = 0 * x[..., 0]
    real, imaginary = [[zero] * 4 for _ in range(4)], [[zero] * 4 for _ in range(4)]
    for row, column in _UPPER_TRIANGLE:
        real[row][column] = real[column][row] = next(numbers)
        if row != column:
            imaginary[row][column] = next(numbers)
            imaginary[column][row] = -imaginary[row][column]
    a, b = stack_matrix(real), stack_matrix(imaginary)
    return torch.cat([torch.cat([a, -b], -1), torch.cat([b, a], -1)], -2)
