"""The manifolds that a layer predicts on: the rotations, and the directions in 3D.

Rotations act on both, so the Riemannian gradients of both are rotation vectors.
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from .algebra import compute_norm, determinant, dot, matmul, matvec
from .rotations import (
    compute_relative_angle,
    geodesic_angle,
    quaternion_to_matrix,
    rotvec_to_matrix,
)


class Space(ABC):
    name: ClassVar[str]
    shape: ClassVar[tuple[int, ...]]

    @abstractmethod
    def rotate(self, point: Tensor, rotation: Tensor) -> Tensor:
        """Apply `rotation` (..., 3, 3) to `point`."""

    @abstractmethod
    def to_riemannian_gradient(self, point: Tensor, gradient: Tensor) -> Tensor:
        """Convert a loss's Euclidean `gradient` at `point` to that for a rotation vector."""

    @abstractmethod
    def compute_antipodal_weight(self, point: Tensor, gradient: Tensor, axis: Tensor) -> Tensor:
        """Return tan(θ/2) times the Riemannian gradient's norm, for a squared distance at angle θ.

        `gradient` is the Euclidean gradient, and `axis` is the normalized Riemannian gradient.
        """

    @abstractmethod
    def angle(self, a: Tensor, b: Tensor) -> Tensor:
        """Return the angle (...) between two points, in radians."""

    @abstractmethod
    def is_off_manifold(self, point: Tensor) -> Tensor:
        """Return 1 where `point` is clearly not in this space, else 0. Zeros pass as padding."""

    def rotate_by_vector(self, point: Tensor, rotvec: Tensor) -> Tensor:
        return self.rotate(point, rotvec_to_matrix(rotvec))

    def rotate_about_axis(self, point: Tensor, axis: Tensor, angle: float) -> Tensor:
        """Rotate about a unit `axis` by a constant `angle`, with no trigonometry per sample."""
        wxyz = torch.cat([0 * axis[..., :1] + math.cos(angle / 2), math.sin(angle / 2) * axis], -1)
        return self.rotate(point, quaternion_to_matrix(wxyz))

    def flatten(self, point: Tensor) -> Tensor:
        return point.flatten(-len(self.shape))


class Rotations(Space):
    name = "rotations"
    shape = (3, 3)

    def rotate(self, point: Tensor, rotation: Tensor) -> Tensor:
        return matmul(rotation, point)

    def to_riemannian_gradient(self, point: Tensor, gradient: Tensor) -> Tensor:
        return torch.linalg.cross(point.mT, gradient.mT).sum(-2)

    def compute_antipodal_weight(self, point: Tensor, gradient: Tensor, axis: Tensor) -> Tensor:
        # A gradient along `point` itself cancels: it depends on how the loss is written.
        on_axis = dot(matvec(point.mT, axis), matvec(gradient.mT, axis))
        return dot(self.flatten(point), self.flatten(gradient)) - 3 * on_axis

    def angle(self, a: Tensor, b: Tensor) -> Tensor:
        return geodesic_angle(a, b) if isinstance(a, Tensor) else compute_relative_angle(a, b)

    def is_off_manifold(self, point: Tensor) -> Tensor:
        # Only a rotation has both the determinant 1 and the squared norm 3.
        squared_norm = dot(self.flatten(point), self.flatten(point))
        error = (squared_norm - 3).abs() + (determinant(point) - 1).abs()
        return _is_beyond_rounding(squared_norm, error)


class Sphere(Space):
    name = "directions"
    shape = (3,)

    def rotate(self, point: Tensor, rotation: Tensor) -> Tensor:
        return matvec(rotation, point)

    def to_riemannian_gradient(self, point: Tensor, gradient: Tensor) -> Tensor:
        return torch.linalg.cross(point, gradient)

    def compute_antipodal_weight(self, point: Tensor, gradient: Tensor, axis: Tensor) -> Tensor:
        return dot(point, gradient)

    def angle(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.atan2(compute_norm(torch.linalg.cross(a, b)), dot(a, b))

    def is_off_manifold(self, point: Tensor) -> Tensor:
        squared_norm = dot(point, point)
        return _is_beyond_rounding(squared_norm, (squared_norm - 1).abs())


def _is_beyond_rounding(squared_norm: Tensor, error: Tensor) -> Tensor:
    return torch.where(torch.where(squared_norm > 0.0, error, 0.0) > 0.1, 1.0, 0.0)
