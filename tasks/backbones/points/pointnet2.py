"""PointNet++ with multi-scale grouping (Qi et al., NeurIPS 2017), at the RPMG paper's sizes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...core.devices import disable_autocast
from .fused.groups import apply_grouped_layer, apply_pooled_layer
from .neighbors import gather_points, query_ball, sample_farthest_points

Ball = tuple[float, int, Sequence[int]]
"""One grouping scale: its radius, its neighbor count and its layer widths."""


class PointNet2Network(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        fine = [(0.1, 32, (32, 32, 64)), (0.2, 64, (64, 64, 128)), (0.4, 128, (64, 96, 128))]
        coarse = [(0.4, 64, (128, 128, 256)), (0.8, 128, (128, 196, 256))]
        self.levels = nn.ModuleList([_Level(512, 3, fine), _Level(128, 320, coarse)])
        self.whole = SetAbstraction(512, (256, 512, 1024))
        self.output = nn.Sequential(nn.Linear(1024, 512), nn.LeakyReLU(), nn.Linear(512, outputs))

    def forward(self, points: Tensor) -> Tensor:
        features = points
        for level in self.levels:
            points, features = level(points, features)
        indices = torch.arange(points.shape[1], device=points.device).expand(len(points), 1, -1)
        origin = torch.zeros_like(points[:, :1])
        return self.output(self.whole(points, features, origin, indices)[:, 0])


class _Level(nn.Module):
    def __init__(self, center_count: int, channels: int, balls: Sequence[Ball]) -> None:
        super().__init__()
        self.center_count, self.balls = center_count, balls
        self.groups = nn.ModuleList(SetAbstraction(channels, widths) for *_, widths in balls)

    def forward(self, points: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        centers = gather_points(points, sample_farthest_points(points, self.center_count))
        pooled = [
            group(points, features, centers, query_ball(centers, points, radius, count))
            for (radius, count, _), group in zip(self.balls, self.groups, strict=True)
        ]
        return centers, torch.cat(pooled, -1)


class SetAbstraction(nn.Module):
    """Applies three layers of linear, BatchNorm and ReLU to each neighbor, then max pooling.

    It equals the textbook module, but needs less arithmetic and avoids its largest tensors:
    - The first layer is linear, so it runs once per point and per center, not per neighbor.
    - BatchNorm and ReLU are monotonic per channel, so the max precedes the last of them.
    - The last layer's statistics follow from its input's covariance, so its output is needed
      only at the argmax.
    """

    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.first = _Layer(channels + 3, widths[0])
        self.second = _Layer(widths[0], widths[1])
        self.third = _Layer(widths[1], widths[2])

    def forward(self, points: Tensor, features: Tensor, centers: Tensor, indices: Tensor) -> Tensor:
        """Pool the `features` of `points` (B, N, 3) at `indices` (B, S, K) to (B, S, C)."""
        row_count, weight = indices.numel(), self.first.linear.weight
        point_terms = torch.cat([features, points], -1) @ weight.T
        moments: Sequence[Tensor] = ()
        if self.training:
            moments = _compute_first_layer_moments(point_terms, centers, indices, weight[:, -3:])
        scale, shift = self.first.compute_affine(row_count, moments)
        center_terms = centers @ (scale[:, None] * weight[:, -3:]).T - shift

        weight = self.second.linear.weight
        z, *moments = apply_grouped_layer(point_terms * scale, center_terms, indices, weight)
        scale, shift = self.second.compute_affine(row_count, moments)

        # In a channel with a negative γ, the minimum input gives the maximum output.
        weight, sign = self.third.linear.weight, 1 - 2 * (self.third.norm.weight < 0)
        maxima, mean, covariance = apply_pooled_layer(
            z, scale, shift, sign[:, None] * weight, self.training
        )
        if self.training:
            moments = (weight * mean).sum(1), (weight @ covariance * weight).sum(1)
        scale, shift = self.third.compute_affine(row_count, moments)
        return torch.addcmul(shift, maxima, sign * scale).relu()


class _Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        self.norm = nn.BatchNorm1d(outputs)

    def compute_affine(self, count: int, moments: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the scale and shift that the bias and BatchNorm apply to inputs @ weight.T.

        `moments`, that product's mean and variance over `count` rows, is read only in training.
        """
        norm, bias = self.norm, self.linear.bias
        mean, variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
        if self.training:
            running_mean, running_variance = mean, variance
            mean, variance = moments[0] + bias, moments[1].clamp(min=0).to(bias.dtype)
            running_mean.lerp_(mean.detach(), norm.momentum or 0)
            running_variance.lerp_(variance.detach() * count / (count - 1), norm.momentum or 0)
            norm.get_buffer("num_batches_tracked").add_(1)
        scale = norm.weight * (variance + norm.eps).rsqrt()
        return scale, norm.bias + (bias - mean) * scale


def _compute_first_layer_moments(
    point_terms: Tensor, centers: Tensor, indices: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the mean and variance of point_terms[neighbor] − weight @ center, from point sums."""
    with disable_autocast(centers.device):
        centroid = centers.mean((0, 1))
        offsets = centers - centroid
        # Per point: its fraction of all neighbors, and that times the mean offset of its centers.
        terms = torch.cat([torch.ones_like(offsets[..., :1]), offsets], -1).mT
        terms = terms.repeat_interleave(indices.shape[2], 2)
        sums = terms.new_zeros(len(terms), 4, point_terms.shape[1])
        sums = sums.scatter_add(2, indices.flatten(1)[:, None].expand_as(terms), terms)
        sums = sums.mT.flatten(0, 1) / indices.numel()
        fractions, offset_sums = sums[:, 0].contiguous(), sums[:, 1:]
        rows, offsets = point_terms.flatten(0, 1).to(weight.dtype), offsets.flatten(0, 1)
        mean = fractions @ rows
        rows = rows - mean
        center_moments = weight @ (offsets.T @ offsets) / len(offsets)
        variance = fractions @ rows.square()
        variance = variance + ((center_moments - 2 * rows.T @ offset_sums) * weight).sum(1)
        return mean - weight @ centroid, variance
