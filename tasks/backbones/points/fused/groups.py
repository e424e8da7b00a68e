"""The two passes of a set abstraction over every neighbor of every center.

On the CPU, each pass processes cache-sized chunks with one cloud per thread, and recomputes cheap
activations. Only the tensor between the two passes is stored.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ....data.parallel import map_in_threads
from ..neighbors import gather_points
from . import kernels
from .kernels import Array, to_arrays, to_rows

_ROWS_PER_CHUNK = 4096


def apply_grouped_layer(
    points: Tensor, centers: Tensor, indices: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return z = relu(neighbor − center) @ weight.T, and its mean and variance per channel.

    `points` is (B, N, C), `centers` (B, S, C), `indices` (B, S, K), and z (B, S, K, D).
    """
    if kernels.supports_tensor(points):
        z, mean, mean_square = _GroupedLayer.apply(points, centers, indices, weight)
        return z, mean.to(z.dtype), (mean_square - mean.square()).to(z.dtype)
    z = (gather_points(points, indices) - centers[:, :, None]).relu_() @ weight.T
    variance, mean = torch.var_mean(_to_full_precision(z), (0, 1, 2), correction=0)
    return z, mean, variance


def apply_pooled_layer(
    z: Tensor, scale: Tensor, shift: Tensor, weight: Tensor, with_moments: bool
) -> tuple[Tensor, Any, Any]:
    """Return max over K of h @ weight.T, and the mean and covariance of h = relu(z·scale+shift)."""
    if kernels.supports_tensor(z):
        maxima, mean, gram = _PooledLayer.apply(z, scale, shift, weight, with_moments)
        return maxima, mean.to(z.dtype), (gram - mean.outer(mean)).to(z.dtype)
    hidden = torch.addcmul(shift, z, scale).relu_()
    maxima = (hidden @ weight.T).max(2).values
    if not with_moments:
        return maxima, None, None
    rows = hidden.flatten(0, 2)
    mean = rows.mean(0)
    centered = rows - mean
    return maxima, mean, _to_full_precision(centered.T @ centered) / len(rows)


def _to_full_precision(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


class _GroupedLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
        points, centers, indices, weight = to_arrays(*inputs)
        result = inputs[0].new_empty(*indices.shape, len(weight))
        z = result.numpy()

        def process_cloud(b: int) -> list[Array]:
            sums = np.zeros((2, len(weight)))
            for chunk, (hidden,) in _iter_chunks(z, b, points.shape[-1]):
                kernels.gather_relu(points[b], centers[chunk], indices[chunk], hidden)
                rows = np.matmul(hidden, weight.T, out=to_rows(z[chunk]))
                sums += kernels.compute_column_sums(rows)
            return list(sums / indices.size)

        moments = _reduce_over_clouds(process_cloud, len(z))
        ctx.save_for_backward(*inputs, result)
        return result, *moments

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        points, centers, indices, weight, z = to_arrays(*ctx.saved_tensors)
        d_z, d_mean, d_mean_square = to_arrays(*grads)
        slope = (2 * d_mean_square / indices.size).astype(z.dtype)
        offset = (d_mean / indices.size).astype(z.dtype)
        d_points, d_centers = np.zeros_like(points), np.zeros_like(centers)

        def process_cloud(b: int) -> list[Array]:
            d_weight, width = np.zeros_like(weight), points.shape[-1]
            for chunk, (hidden, d_hidden, grad) in _iter_chunks(z, b, width, width, len(weight)):
                kernels.gather_relu(points[b], centers[chunk], indices[chunk], hidden)
                kernels.add_affine(to_rows(d_z[chunk]), to_rows(z[chunk]), slope, offset, grad)
                d_weight += grad.T @ hidden
                np.matmul(grad, weight, out=d_hidden)
                kernels.backpropagate_gather_relu(
                    d_hidden, hidden, indices[chunk], d_points[b], d_centers[chunk]
                )
            return [d_weight]

        (d_weight,) = _reduce_over_clouds(process_cloud, len(z))
        return torch.from_numpy(d_points), torch.from_numpy(d_centers), None, d_weight


class _PooledLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        *tensors, with_moments = inputs
        z, scale, shift, weight = to_arrays(*tensors)
        maxima = np.empty((*z.shape[:2], len(weight)), z.dtype)
        ctx.argmax, row_count = np.empty(maxima.shape, np.int32), z.size // len(scale)

        def process_cloud(b: int) -> list[Array]:
            total, gram = np.zeros(len(scale)), np.zeros((len(scale), len(scale)))
            for chunk, (hidden, scores) in _iter_chunks(z, b, len(scale), len(weight)):
                kernels.apply_affine_relu(to_rows(z[chunk]), scale, shift, hidden)
                np.matmul(hidden, weight.T, out=scores)
                kernels.apply_max_pool(scores, maxima[chunk], ctx.argmax[chunk])
                if with_moments:
                    total += kernels.compute_column_sums(hidden)[0]
                    gram += hidden.T @ hidden
            return [total / row_count, gram / row_count]

        ctx.save_for_backward(*tensors)
        return torch.from_numpy(maxima), *_reduce_over_clouds(process_cloud, len(z))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        z, scale, shift, weight = to_arrays(*ctx.saved_tensors)
        d_maxima, d_mean, d_gram = to_arrays(*grads)
        row_count, result = z.size // len(scale), torch.empty_like(ctx.saved_tensors[0])
        mixing = ((d_gram + d_gram.T) / row_count).astype(z.dtype)
        offset = (d_mean / row_count).astype(z.dtype)
        d_z = result.numpy()

        def process_cloud(b: int) -> list[Array]:
            d_affine, d_weight = np.zeros((2, len(scale))), np.zeros_like(weight)
            for chunk, (hidden, d_hidden) in _iter_chunks(z, b, len(scale), len(scale)):
                rows, argmax = to_rows(z[chunk]), ctx.argmax[chunk]
                kernels.apply_affine_relu(rows, scale, shift, hidden)
                np.matmul(hidden, mixing, out=d_hidden)
                kernels.backpropagate_max_pool(
                    d_maxima[chunk], argmax, hidden, weight, d_hidden, d_weight
                )
                d_affine += kernels.backpropagate_affine_relu(
                    d_hidden, offset, rows, hidden, scale, to_rows(d_z[chunk])
                )
            return [*d_affine.astype(z.dtype), d_weight]

        return result, *_reduce_over_clouds(process_cloud, len(z)), None


def _iter_chunks(z: Array, b: int, *widths: int) -> Iterator[tuple[tuple[int, slice], list[Array]]]:
    """Yield an index into `z` for each chunk of cloud `b`, with scratch arrays of `widths`."""
    _, group_count, size, _ = z.shape
    step = max(1, _ROWS_PER_CHUNK // size)
    scratch = [np.empty((step * size, width), z.dtype) for width in widths]
    for start in range(0, group_count, step):
        remaining_rows = (group_count - start) * size
        yield (b, slice(start, start + step)), [buffer[:remaining_rows] for buffer in scratch]


def _reduce_over_clouds(process: Callable[[int], list[Array]], cloud_count: int) -> list[Tensor]:
    """Sum the results of `process` in cloud order, so that the thread count cannot change them."""
    process = np.errstate(all="ignore")(process)
    with kernels.SingleThreadedBlas():
        results = list(map_in_threads(process, range(cloud_count), torch.get_num_threads()))
    return [torch.from_numpy(np.add.reduce(terms)) for terms in zip(*results, strict=True)]
