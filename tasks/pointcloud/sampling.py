"""Samples the points of shapes, optionally as simulated scans with noise and occlusion."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backbones.points.neighbors import gather_points, sample_farthest_points
from ..core.devices import multiply_exactly, to_device
from ..data.caching import cache_per_run
from ..data.shapes.clouds import POSE_FREE, POSE_FREE_RADIUS, Clouds, load_category
from ..data.shapes.symmetries import load_symmetries

_MIN_SCAN_POINT_COUNT = 1024
_DEPTH_BUFFER_SIZE = 32
_PIXEL_WIDTH = 0.06  # At this width, a surface of 1,024 points covers every pixel.


class ShapePool:
    """The shapes of `split` that the boolean `mask` selects, with their points on `device`."""

    def __init__(self, config: Any, split: str, mask: np.ndarray, device: torch.device) -> None:
        clouds = load_category(config.data, config.category, config.normalisation)[1][split]
        self._config, self._clouds, self._device = config, clouds, device
        self._simulates_scans = bool(config.partial or config.noise)
        points, counts = torch.from_numpy(clouds.points), clouds.counts
        if self._simulates_scans:  # Every sample is a new scan, so large clouds would be slow.
            stride = max(1, counts.min() // max(_MIN_SCAN_POINT_COUNT, 2 * config.points))
            points, counts = points[:, ::stride], (counts + stride - 1) // stride
        elif config.sampling == "farthest" and config.points < points.shape[1]:
            points = _compute_farthest_points(clouds, config.points)
        rows: Any = slice(None) if mask.all() else np.flatnonzero(mask)
        self._points, self._point_counts = points[rows].to(device), counts[rows]
        self.names: list[str] = clouds.names[rows].tolist()
        symmetries = load_symmetries(config.data, config.category, config.symmetry)
        self.symmetries = symmetries[split].take(rows)

    def get_stored_points(self, index: int) -> np.ndarray:
        """Return all points of the shape at `index`, without subsampling."""
        row = self._clouds.names.tolist().index(self.names[index])
        return self._clouds.points[row, : self._clouds.counts[row]]

    def sample(self, indices: np.ndarray, rng: np.random.Generator, views: Tensor | None) -> Tensor:
        """Return up to `config.points` points per shape, visible from `views` (B, 3, 3) if set."""
        config, device, size = self._config, self._device, self._points.shape[1]
        clouds = self._points[to_device(indices, device)]
        if size <= config.points and not self._simulates_scans:
            return clouds
        is_padding = np.arange(size) >= self._point_counts[indices, None]
        keys = to_device(rng.random(is_padding.shape, dtype=np.float32) + 2 * is_padding, device)
        if not self._simulates_scans:
            return gather_points(clouds, keys.topk(config.points, largest=False).indices)
        mask = keys < 2
        if views is not None:
            mask &= _find_visible_points(clouds, to_device(views, device))
        if config.noise:
            noise = to_device(rng.standard_normal(clouds.shape, np.float32), device)
            clouds = clouds.add(noise, alpha=config.noise)
        if config.normalisation == POSE_FREE:
            clouds = _normalize_points(clouds, mask)
        # Shuffle the points in `mask`, and repeat them cyclically to fill the cloud.
        ranks = torch.arange(size, device=device) % mask.sum(1, keepdim=True).clamp(min=1)
        clouds = gather_points(clouds, (keys + 4 * ~mask).argsort(1).gather(1, ranks))
        return subsample_points(clouds, config)


def subsample_points(clouds: Tensor, config: Any) -> Tensor:
    """Return `config.points` points of each of `clouds` (B, N, 3), which must be shuffled."""
    if config.sampling == "farthest" and config.points < clouds.shape[1]:
        return gather_points(clouds, sample_farthest_points(clouds, config.points))
    return clouds[:, : config.points]


@cache_per_run(16)
def _compute_farthest_points(clouds: Clouds, count: int) -> Tensor:
    points = torch.from_numpy(clouds.points)
    return gather_points(points, sample_farthest_points(points, count))


def _find_visible_points(clouds: Tensor, views: Tensor) -> Tensor:
    """Return a mask (B, N) by a depth test along z, after the rotations `views` (B, 3, 3)."""
    x, y, depth = multiply_exactly(clouds, views.mT).unbind(-1)
    size = _DEPTH_BUFFER_SIZE
    rows, columns = ((u / _PIXEL_WIDTH + size / 2).clamp(0, size - 1).long() for u in (x, y))
    pixels = rows * size + columns
    buffer = depth.new_full((len(clouds), size**2), -torch.inf)
    return depth > buffer.scatter_reduce(1, pixels, depth, "amax").gather(1, pixels) - _PIXEL_WIDTH


def _normalize_points(clouds: Tensor, mask: Tensor) -> Tensor:
    """Center and scale `clouds` by the points in `mask`, as a real scan contains no others."""
    weights = (mask / mask.sum(1, keepdim=True))[..., None]
    centered = clouds - (weights * clouds).sum(1, keepdim=True)
    mean_square = (weights * centered.square()).sum((1, 2), keepdim=True)
    return centered * (POSE_FREE_RADIUS * mean_square.clamp(min=1e-12).rsqrt())
