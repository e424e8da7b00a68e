"""Differentiable conversions between parameterizations of a rotation, and the geodesic angle.

Matrices (..., 3, 3) act on column vectors. Quaternions are Hamilton's, by default (w, x, y, z).
"""

import functools

import torch
from torch import Tensor

from ..errors import InputError
from .algebra import (
    build_identity,
    compute_norm,
    determinant,
    dot,
    extract_rank_one_vector,
    matmul,
    normalize,
    outer,
    stack_matrix,
)


def quaternion_to_matrix(unit_wxyz: Tensor) -> Tensor:
    """Convert unit quaternions (..., 4), scalar first, to matrices (..., 3, 3).

    The convention is Hamilton's, for column vectors. A norm other than 1 gives no rotation.
    """
    products = outer(2 * unit_wxyz[..., 1:], unit_wxyz).flatten(-2)
    wx, xx, xy, xz, wy, _, yy, yz, wz, _, _, zz = products.unbind(-1)
    return stack_matrix(
        [
            [1 - yy - zz, xy - wz, xz + wy],
            [xy + wz, 1 - xx - zz, yz - wx],
            [xz - wy, yz + wx, 1 - xx - yy],
        ]
    )


def build_alignment_form(matrix: Tensor) -> Tensor:
    """Return the symmetric 4×4 N with qᵀNq = tr(R(q)ᵀ matrix) for every unit quaternion q."""
    a, b, c, d, e, f, g, h, i = matrix.flatten(-2).unbind(-1)
    wx, wy, wz, xy, xz, yz = h - f, c - g, d - b, b + d, c + g, f + h
    return stack_matrix(
        [
            [a + e + i, wx, wy, wz],
            [wx, a - e - i, xy, xz],
            [wy, xy, e - a - i, yz],
            [wz, xz, yz, i - a - e],
        ]
    )


def matrix_to_quaternion(rotation: Tensor) -> Tensor:
    """Convert matrices (..., 3, 3) to unit quaternions (..., 4), scalar first and of either sign.

    The matrices act on column vectors. It reads the largest row of q qᵀ, as in Shepperd's method
    (J. Guidance and Control, 1978), and so is accurate at 180° too.
    """
    return extract_rank_one_vector(build_alignment_form(rotation) + build_identity(4, rotation))


def rotvec_to_matrix(rotvec: Tensor) -> Tensor:
    """Return the rotations (..., 3, 3) by |rotvec| radians about `rotvec` (..., 3)."""
    squared = dot(rotvec, rotvec)[..., None]
    is_small = squared < torch.finfo(rotvec.dtype).eps
    angle = torch.where(is_small, 1.0, squared).sqrt()
    w = torch.where(is_small, 1 - 0.125 * squared, (0.5 * angle).cos())
    scale = torch.where(is_small, 0.5, (0.5 * angle).sin() / angle)
    return quaternion_to_matrix(torch.cat([w, scale * rotvec], -1))


def wxyz_to_matrix(wxyz: Tensor) -> Tensor:
    """Convert quaternions (..., 4) of any norm, scalar first, to matrices (..., 3, 3)."""
    return quaternion_to_matrix(normalize(_validate_shape(wxyz, 4)))


def xyzw_to_matrix(xyzw: Tensor) -> Tensor:
    """Convert quaternions (..., 4) of any norm, scalar last (SciPy), to matrices (..., 3, 3)."""
    return wxyz_to_matrix(xyzw.roll(1, -1))


def matrix_to_wxyz(rotation: Tensor) -> Tensor:
    """Convert matrices (..., 3, 3) to unit quaternions (..., 4), scalar first and not negative."""
    quaternion = matrix_to_quaternion(_validate_shape(rotation, 3, 3))
    return torch.where(quaternion[..., :1] < 0, -quaternion, quaternion)


def matrix_to_xyzw(rotation: Tensor) -> Tensor:
    """Convert matrices (..., 3, 3) to unit quaternions (..., 4), scalar last and not negative."""
    return matrix_to_wxyz(rotation).roll(-1, -1)


def rotvec_rad_to_matrix(rotvec: Tensor) -> Tensor:
    """Convert rotation vectors (..., 3), each an axis times radians, to matrices (..., 3, 3)."""
    return rotvec_to_matrix(_validate_shape(rotvec, 3))


def matrix_to_rotvec_rad(rotation: Tensor) -> Tensor:
    """Convert matrices (..., 3, 3) to rotation vectors (..., 3), with angles in [0, π]."""
    cosine, vector = matrix_to_wxyz(rotation).split([1, 3], -1)
    sine = compute_norm(vector)[..., None]
    is_small = sine < torch.finfo(sine.dtype).eps
    return vector * torch.where(is_small, 2, 2 * sine.atan2(cosine) / sine.masked_fill(is_small, 1))


def intrinsic_euler_rad_to_matrix(angles: Tensor, axes: str) -> Tensor:
    """Convert Euler angles to matrices (..., 3, 3).

    Args:
        angles: (..., 3) in radians, each about an axis of the frame rotated so far.
        axes: such as "zyx" for yaw, pitch and roll, which is Rz Ry Rx; or "zxz". For extrinsic
            angles, reverse both the axes and the angles.
    """
    eye = torch.eye(3, dtype=angles.dtype, device=angles.device)
    pairs = zip(_validate_shape(angles, 3).unbind(-1), _parse_axes(axes), strict=True)
    factors = (rotvec_to_matrix(angle[..., None] * eye[axis]) for angle, axis in pairs)
    return functools.reduce(matmul, factors)


def matrix_to_intrinsic_euler_rad(rotation: Tensor, axes: str) -> Tensor:
    """Convert matrices (..., 3, 3) to the angles (..., 3) of `intrinsic_euler_rad_to_matrix`.

    At gimbal lock it returns one of the many solutions. The method is that of Bernardes and
    Viollet (PLOS One, 2022).
    """
    last, middle, first = _parse_axes(axes)
    third = 3 - first - middle
    sign = 1 if (middle - first) % 3 == 1 else -1
    w, *vector = matrix_to_wxyz(rotation).unbind(-1)
    a, b, c, d = w, vector[first], vector[middle], sign * vector[third]
    if first != last:
        a, b, c, d = a - c, b + d, c + a, d - b
    half_sum, half_difference = b.atan2(a), d.atan2(c)
    tilt = 2 * compute_norm(torch.stack([c, d], -1)).atan2(compute_norm(torch.stack([a, b], -1)))
    leading, trailing = half_sum + half_difference, half_sum - half_difference
    if first != last:
        leading, tilt = sign * leading, tilt - torch.pi / 2
    leading, trailing = (angle.sin().atan2(angle.cos()) for angle in (leading, trailing))
    return torch.stack([leading, tilt, trailing], -1)


def build_orthonormal_frame(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return three right-handed axes: the first along `a`, the second towards `b`.

    Where `b` is zero or parallel to `a`, the second axis is an arbitrary perpendicular one.
    """
    info = torch.finfo(a.dtype)
    first = normalize(a)
    normal = torch.linalg.cross(first, b)
    is_parallel = normal.abs().sum(-1) < 8 * info.eps * b.abs().sum(-1) + 8 * info.tiny**0.5
    axes = build_identity(3, a)
    fallback = torch.where(first[..., 1:2].abs() < 0.9, axes[1], axes[2])
    normal = torch.where(is_parallel[..., None], torch.linalg.cross(first, fallback), normal)
    second = normalize(torch.linalg.cross(normal, first))
    return first, second, torch.linalg.cross(first, second)


def geodesic_angle(a: Tensor, b: Tensor) -> Tensor:
    """Return the angle (...) in radians between the rotations a and b (..., 3, 3), within [0, π].

    It is the atan2 of the relative rotation's sine and cosine, so it is accurate near 0 and π, and
    is in float32 or wider. Batch shapes broadcast. A reflection is π from any rotation.
    """
    if a.shape[-2:] != (3, 3) or b.shape[-2:] != (3, 3):
        raise InputError(f"expected rotations (..., 3, 3), got {a.shape} and {b.shape}")
    dtype = torch.promote_types(torch.promote_types(a.dtype, b.dtype), torch.float32)
    a, b = torch.broadcast_tensors(a.to(dtype), b.to(dtype))
    is_reflection = determinant(a.detach()) * determinant(b.detach()) < 0
    return torch.where(is_reflection, torch.pi, compute_relative_angle(a, b))


def compute_relative_angle(a: Tensor, b: Tensor) -> Tensor:
    """Return `geodesic_angle` without its checks, for rotations of one shape and dtype."""
    twice_sine = compute_norm(torch.linalg.cross(a.mT, b.mT).sum(-2))
    return torch.atan2(twice_sine, dot(a.mT, b.mT).sum(-1) - 1)


def _parse_axes(axes: str) -> list[int]:
    indices = ["xyz".find(letter) for letter in axes.lower()]
    if len(indices) != 3 or -1 in indices or indices[1] in indices[::2]:
        raise InputError(f"axes must be three letters such as zyx or zxz, not {axes!r}")
    return indices


def _validate_shape(tensor: Tensor, *shape: int) -> Tensor:
    if tensor.shape[-len(shape) :] != shape:
        expected = ", ".join(map(str, shape))
        raise InputError(f"expected the shape (..., {expected}), got {tuple(tensor.shape)}")
    return tensor
