"""Sampling and neighbor search in clouds (B, N, 3), with Numba on the CPU and torch elsewhere."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from ....layers.backends import is_in_cpu_memory, is_in_gpu_memory, try_build

_PAIRS_PER_CHUNK = 2**26


def gather_points(values: Tensor, indices: Tensor) -> Tensor:
    """Return the rows of `values` (B, N, C) at `indices` (B, ...), with shape (B, ..., C)."""
    batch_size, point_count, channels = values.shape
    offsets = point_count * torch.arange(batch_size, device=values.device)[:, None]
    rows = (indices.flatten(1) + offsets).flatten()
    return values.reshape(-1, channels).index_select(0, rows).view(*indices.shape, channels)


@torch.no_grad()
def sample_farthest_points(points: Tensor, count: int) -> Tensor:
    """Return the indices (B, count) of farthest point sampling, starting at point 0."""
    planes = _to_planes(points)
    if is_in_cpu_memory(points):
        return torch.from_numpy(_load_numba_kernels().sample_farthest_points(planes.numpy(), count))
    if is_in_gpu_memory(points) and (triton_sampler := _load_triton_sampler(points.device)):
        return triton_sampler(planes, count)
    distances = torch.full_like(points[..., 0], torch.inf)
    indices = [torch.zeros(len(points), 1, dtype=torch.long, device=points.device)]
    for _ in range(count - 1):
        last_point = gather_points(points, indices[-1])
        distances = torch.minimum(distances, _compute_sq_distances(last_point, points)[:, 0])
        indices.append(distances.argmax(1, keepdim=True))
    return torch.cat(indices, 1)


@torch.no_grad()
def query_ball(centers: Tensor, points: Tensor, radius: float, count: int) -> Tensor:
    """Return the indices (B, S, count) of the first points within `radius` of each center.

    A ball with fewer is padded with its first. None is empty, as each center is one of `points`.
    """
    if is_in_cpu_memory(points):
        planes = _to_planes(centers).numpy(), _to_planes(points).numpy()
        return torch.from_numpy(_load_numba_kernels().query_ball(*planes, radius**2, count))
    totals = (_compute_sq_distances(centers, points) <= radius**2).cumsum(-1, dtype=torch.int32)
    ranks = torch.arange(1, count + 1, dtype=torch.int32, device=points.device)
    indices = torch.searchsorted(totals, ranks.expand(*totals.shape[:-1], count).contiguous())
    indices = torch.where(indices == points.shape[1], indices[..., :1], indices)
    return indices.clamp(max=points.shape[1] - 1)  # A non-finite center has no neighbors.


@torch.no_grad()
def find_nearest_points(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return the index in `b` of the nearest neighbor of each point of `a`, and vice versa."""
    if is_in_cpu_memory(a):
        search = _load_numba_kernels().find_nearest_points
        planes = _to_planes(a).numpy(), _to_planes(b).numpy()
        return torch.from_numpy(search(*planes)), torch.from_numpy(search(*planes[::-1]))
    chunk_size = max(1, _PAIRS_PER_CHUNK // (a.shape[1] * b.shape[1]))
    b_indices, a_indices = [], []
    for distances in map(_compute_sq_distances, a.split(chunk_size), b.split(chunk_size)):
        b_indices.append(distances.argmin(2))
        a_indices.append(distances.argmin(1))
    return torch.cat(b_indices), torch.cat(a_indices)


def _load_numba_kernels() -> Any:
    from . import neighbors_numba  # Loads Numba, which only a trial needs.

    return neighbors_numba


@cache
def _load_triton_sampler(device: torch.device) -> Any:
    def build() -> Any:
        from .neighbors_triton import sample_farthest_points

        sample_farthest_points(torch.zeros(1, 3, 4, device=device), 2)
        return sample_farthest_points

    return try_build(build)


def _to_planes(points: Tensor) -> Tensor:
    return points.detach().mT.contiguous()


def _compute_sq_distances(a: Tensor, b: Tensor) -> Tensor:
    x, y, z = ((a[:, :, None, axis] - b[:, None, :, axis]).square_() for axis in range(3))
    return x.add_(y).add_(z)
