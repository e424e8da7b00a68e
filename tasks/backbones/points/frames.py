"""A rotation-equivariant network of two small PointNets, for the `9d` representation.

Each PointNet predicts in a frame that rotates with the cloud, and the frame maps the prediction
back. The PointNets therefore learn only the variation between shapes, and not every pose.
"""

import torch
from torch import Tensor, nn

from ....layers import RotationLayer
from .fused.pointnet import FusedPointNet
from .principal_axes import build_axis_signs, compute_principal_axes

_ROUGH_POINT_COUNT = 64
_JITTER_RAD = 0.1
_REFINEMENT_COUNT = 2
_PROJECT_TO_ROTATION = RotationLayer("9d", "autograd")
_ROTVEC_TO_MATRIX = RotationLayer("rotvec", "autograd")


class FramesNetwork(nn.Module):
    """`rough` estimates the rotation in the principal frames, and `fine` refines the estimate."""

    axis_signs: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("axis_signs", build_axis_signs(), persistent=False)
        self.rough = FusedPointNet(9 + 1)
        self.fine = FusedPointNet(9)

    def forward(self, points: Tensor) -> Tensor:
        estimate = self._estimate(points)
        if not self.training:
            for _ in range(_REFINEMENT_COUNT):
                estimate = self._refine(points, estimate)
            return estimate
        # A task has one loss, so each PointNet produces the outputs for half of the batch.
        half = len(points) // 2
        start = min(half, len(points) - 2)  # BatchNorm needs two samples.
        refined = self._refine(points[start:], estimate[start:])
        return torch.cat([estimate[:half], refined[half - start :]])

    def _estimate(self, points: Tensor) -> Tensor:
        """Return a weighted mean (B, 9) of the predictions in the four principal frames."""
        frames = self._add_jitter(compute_principal_axes(points)[:, None] * self.axis_signs)
        views = points[:, None, :_ROUGH_POINT_COUNT] @ frames
        votes, logits = self.rough(views.flatten(0, 1)).unflatten(0, (-1, 4)).split([9, 1], -1)
        return ((frames @ votes.unflatten(-1, (3, 3))).flatten(-2) * logits.softmax(1)).sum(1)

    def _refine(self, points: Tensor, estimate: Tensor) -> Tensor:
        frames = self._add_jitter(_PROJECT_TO_ROTATION(estimate.detach().to(points.dtype)))
        return (frames @ self.fine(points @ frames).unflatten(-1, (3, 3))).flatten(-2)

    def _add_jitter(self, frames: Tensor) -> Tensor:
        """Perturb `frames` in training, so that a shape's pose differs between epochs."""
        if not self.training:
            return frames
        return frames @ _ROTVEC_TO_MATRIX(_JITTER_RAD * torch.randn_like(frames[..., 0]))
