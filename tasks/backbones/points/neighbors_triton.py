"""Farthest point sampling on a GPU in one launch, where torch would need several per point."""

import torch
import triton
import triton.language as tl
from torch import Tensor


def sample_farthest_points(planes: Tensor, count: int) -> Tensor:
    """Return indices (B, count) into clouds that are stored as coordinate planes (B, 3, N)."""
    batch_size, _, size = planes.shape
    indices = torch.empty(batch_size, count, dtype=torch.long, device=planes.device)
    _sample_kernel[(batch_size,)](planes, indices, size, count, block=triton.next_power_of_2(size))
    return indices


@triton.jit
def _sample_kernel(planes, indices, size, count, block: tl.constexpr):  # type: ignore[no-untyped-def]
    cloud, lanes = planes + tl.program_id(0) * 3 * size, tl.arange(0, block)
    is_point = lanes < size
    x = tl.load(cloud + lanes, is_point, 0)
    y = tl.load(cloud + size + lanes, is_point, 0)
    z = tl.load(cloud + 2 * size + lanes, is_point, 0)
    distances = tl.where(is_point, float("inf"), -1.0).to(x.dtype)
    last = tl.zeros((), tl.int32)
    for step in range(count):
        tl.store(indices + tl.program_id(0) * count + step, last)
        dx = x - tl.load(cloud + last)
        dy = y - tl.load(cloud + size + last)
        dz = z - tl.load(cloud + 2 * size + last)
        distances = tl.minimum(distances, dx * dx + dy * dy + dz * dz)
        last = tl.minimum(tl.argmax(distances, 0), size - 1).to(tl.int32)
