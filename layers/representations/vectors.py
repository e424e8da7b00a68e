"""Representations that normalize one or two vectors: a direction, a quaternion, 6D, 2-Vec, 5D."""

import math

import torch
from torch import Tensor

from ..geometry.algebra import compute_norm, dot, normalize, project_onto
from ..geometry.rotations import (
    build_orthonormal_frame,
    matrix_to_quaternion,
    matrix_to_wxyz,
    quaternion_to_matrix,
)
from ..geometry.spaces import Sphere
from .base import Representation

_SQRT2 = math.sqrt(2)


class Direction(Representation):
    """A unit vector in 3D."""

    name = "3d"
    label = "3D"
    dim = 3
    space = Sphere()
    raw_is_prediction = True

    def decode(self, x: Tensor) -> Tensor:
        return normalize(x)

    def canonical_code(self, rotation: Tensor, x: Tensor) -> Tensor:
        return rotation

    def nearest_code(self, rotation: Tensor, x: Tensor) -> Tensor:
        return project_onto(x, rotation)


class Quaternion(Representation):
    """A quaternion (w, x, y, z) of any norm."""

    name = "quat"
    label = "Quaternion"
    short_label = "Quat"
    dim = 4

    def decode(self, x: Tensor) -> Tensor:
        return quaternion_to_matrix(normalize(x))

    def canonical_code(self, rotation: Tensor, x: Tensor) -> Tensor:
        quaternion = matrix_to_quaternion(rotation)
        return torch.where(dot(quaternion, x)[..., None] < 0, -quaternion, quaternion)

    def nearest_code(self, rotation: Tensor, x: Tensor) -> Tensor:
        return project_onto(x, matrix_to_quaternion(rotation))

    def encode(self, rotation: Tensor) -> Tensor:
        return matrix_to_wxyz(rotation)


class _TwoColumns(Representation):
    """A representation whose canonical code is a rotation's first two columns."""

    dim = 6

    def canonical_code(self, rotation: Tensor, x: Tensor) -> Tensor:
        return rotation.mT.flatten(-2)[..., :6]


class SixD(_TwoColumns):
    """Gram-Schmidt on two vectors (Zhou et al., CVPR 2019)."""

    name = "6d"
    label = "6D"

    def decode(self, x: Tensor) -> Tensor:
        return torch.stack(build_orthonormal_frame(x[..., :3], x[..., 3:]), -1)

    def nearest_code(self, rotation: Tensor, x: Tensor) -> Tensor:
        a, b = x[..., :3], x[..., 3:]
        first, _, third = rotation.unbind(-1)
        return torch.cat([project_onto(a, first), b - project_onto(b, third)], -1)


class TwoVec(_TwoColumns):
    """The rotation that fits two directions equally well (arXiv 2411.13109)."""

    name = "2vec"
    label = "2-Vec"

    def decode(self, x: Tensor) -> Tensor:
        a, b = normalize(x[..., :3]), normalize(x[..., 3:])
        bisector, lateral, normal = build_orthonormal_frame(a + b, a - b)
        scale = math.sqrt(0.5)
        first, second = scale * (bisector + lateral), scale * (bisector - lateral)
        return torch.stack([first, second, -normal], -1)

    def nearest_code(self, rotation: Tensor, x: Tensor) -> Tensor:
        # The codes are pairs in the plane of the two columns, each tilted inwards by one angle.
        a, b = x[..., :3], x[..., 3:]
        first, second, _ = rotation.unbind(-1)
        a1, a2, b1, b2 = dot(a, first), dot(a, second), dot(b, first), dot(b, second)
        tilt = 0.5 * torch.atan2(2 * (a1 * a2 + b1 * b2), a1 * a1 - a2 * a2 + b2 * b2 - b1 * b1)
        cos, sin = tilt.cos()[..., None], tilt.sin()[..., None]
        u, v = cos * first + sin * second, sin * first + cos * second
        return torch.cat([project_onto(a, u), project_onto(b, v)], -1)


class FiveD(Representation):
    """6d, with four numbers projected stereographically to three (Zhou et al., CVPR 2019)."""

    name = "5d"
    label = "5D"
    dim = 5

    def decode(self, x: Tensor) -> Tensor:
        v = torch.cat([(1 + _SQRT2) * x[..., 2:4], _SQRT2 * x[..., 4:]], -1)
        norm = compute_norm(v)[..., None]
        # The paper's first column times 2|v|, which is also defined at v = 0.
        a = torch.cat([2 * norm * x[..., :2], norm * norm - 1], -1)
        return torch.stack(build_orthonormal_frame(a, v), -1)

    def encode(self, rotation: Tensor) -> Tensor:
        first, second, _ = rotation.unbind(-1)
        height = first[..., 2:]
        v = second * (height + (1 + height * height).sqrt())  # So (|v|² − 1) / 2|v| = height.
        return torch.cat([first[..., :2], v[..., :2] / (1 + _SQRT2), v[..., 2:] / _SQRT2], -1)
