"""Representations by angles: Euler angles, axis-angle and the rotation vector."""

import torch
from torch import Tensor

from ..geometry.algebra import compute_norm, normalize, stack_matrix
from ..geometry.rotations import (
    matrix_to_intrinsic_euler_rad,
    matrix_to_rotvec_rad,
    quaternion_to_matrix,
    rotvec_to_matrix,
)
from .base import Representation


class Euler(Representation):
    """Rx(x0) Rz(x2) Ry(x1), in radians."""

    name = "euler"
    label = "Euler"
    dim = 3

    def decode(self, x: Tensor) -> Tensor:
        cx, cy, cz = x.cos().unbind(-1)
        sx, sy, sz = x.sin().unbind(-1)
        return stack_matrix(
            [
                [cz * cy, -sz, cz * sy],
                [cx * sz * cy + sx * sy, cx * cz, cx * sz * sy - sx * cy],
                [sx * sz * cy - cx * sy, sx * cz, sx * sz * sy + cx * cy],
            ]
        )

    def encode(self, rotation: Tensor) -> Tensor:
        return matrix_to_intrinsic_euler_rad(rotation, "xzy")[..., [0, 2, 1]]


class AxisAngle(Representation):
    """An unbounded angle in radians, then an axis of any length."""

    name = "axis-angle"
    label = "Axis-Angle"
    dim = 4

    def decode(self, x: Tensor) -> Tensor:
        half = 0.5 * x[..., :1]
        return quaternion_to_matrix(torch.cat([half.cos(), half.sin() * normalize(x[..., 1:])], -1))

    def encode(self, rotation: Tensor) -> Tensor:
        rotvec = matrix_to_rotvec_rad(rotation)
        return torch.cat([compute_norm(rotvec)[..., None], normalize(rotvec)], -1)


class RotationVector(Representation):
    """The axis times the angle in radians."""

    name = "rotvec"
    label = "Rotvec"
    dim = 3

    def decode(self, x: Tensor) -> Tensor:
        return rotvec_to_matrix(x)

    def encode(self, rotation: Tensor) -> Tensor:
        return matrix_to_rotvec_rad(rotation)
