"""The Numba kernels and helpers that the fused layers share.

Arrays have the shape (rows, channels), and the inner loop over channels has no branches, so that it
vectorizes. Throughout this package, `d_x` is the gradient of the loss with respect to `x`.
"""

from functools import cache
from importlib import import_module
from typing import Any

import numba
import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from .....layers.backends import is_in_cpu_memory
from .....layers.backends.numba.compiler import cached_njit

Array = np.ndarray
NUMBA_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
kernel = cached_njit(**NUMBA_OPTIONS, nogil=True)


def supports_tensor(tensor: Tensor) -> bool:
    has_kernels = tensor.dtype in (torch.float32, torch.float64)
    return has_kernels and is_in_cpu_memory(tensor) and not torch.is_autocast_enabled("cpu")


def to_arrays(*tensors: Tensor) -> list[Array]:
    return [tensor.contiguous().numpy(force=True) for tensor in tensors]


def to_rows(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])


class SingleThreadedBlas:
    """Limits BLAS to one thread. By default it uses every core, including other trials'."""

    def __enter__(self) -> None:
        self._previous = [(blas, n) for blas in _load_blas() if (n := blas.get_num_threads()) > 1]
        for blas, _ in self._previous:
            blas.set_num_threads(1)

    def __exit__(self, *error: object) -> None:
        for blas, thread_count in self._previous:
            blas.set_num_threads(thread_count)


@cache
def _load_blas() -> list[Any]:
    import_module("scipy.linalg.cython_blas")  # Numba loads this BLAS only at its first product.
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@numba.njit(inline="always")
def _apply_relu(value: float, zero: float) -> float:
    return zero if value < zero else value  # A NaN propagates, as in torch.


@kernel
def apply_affine_relu(z: Array, scale: Array, shift: Array, out: Array) -> None:
    zero = z.dtype.type(0)
    for row in range(z.shape[0]):
        for c in range(z.shape[1]):
            out[row, c] = _apply_relu(z[row, c] * scale[c] + shift[c], zero)


@kernel
def backpropagate_affine_relu(
    grad: Array, offset: Array, z: Array, output: Array, scale: Array, d_z: Array
) -> Array:
    """Fill `d_z` for the output gradient `grad` + `offset`, and return `d_scale` and `d_shift`."""
    sums = np.zeros((2, z.shape[1]), z.dtype)
    d_scale, d_shift = sums[0], sums[1]
    for row in range(z.shape[0]):
        for c in range(z.shape[1]):
            value = (grad[row, c] + offset[c]) * z.dtype.type(output[row, c] > 0)
            d_scale[c] += value * z[row, c]
            d_shift[c] += value
            d_z[row, c] = value * scale[c]
    return sums


@kernel
def add_bias_relu(z: Array, bias: Array) -> None:
    zero = z.dtype.type(0)
    for row in range(z.shape[0]):
        for c in range(z.shape[1]):
            z[row, c] = _apply_relu(z[row, c] + bias[c], zero)


@kernel
def apply_max_pool(scores: Array, maxima: Array, argmax: Array) -> None:
    """Fill `maxima` and `argmax` (groups, channels) from equal row groups. The first tie wins."""
    size = len(scores) // len(maxima)
    for group in range(len(maxima)):
        best, indices = maxima[group], argmax[group]
        for c in range(len(best)):
            best[c], indices[c] = -np.inf, 0
        for k in range(size):
            row, index = scores[group * size + k], np.int32(k)
            for c in range(len(best)):
                score, previous = row[c], best[c]
                # Indices only increase, so `max` selects one without a masked store.
                indices[c] = max(indices[c], np.int32(index * (score > previous)))
                best[c] = np.maximum(previous, score)


@kernel
def backpropagate_max_pool(
    grad: Array, argmax: Array, inputs: Array, weight: Array, d_inputs: Array, d_weight: Array
) -> None:
    """Accumulate the gradients of a max-pooled linear layer, which reach only the `argmax` rows."""
    size = len(inputs) // len(grad)
    for group in range(grad.shape[0]):
        for c in range(grad.shape[1]):
            row, scale = np.uint64(group * size + argmax[group, c]), grad[group, c]
            for k in range(weight.shape[1]):
                d_inputs[row, k] += scale * weight[c, k]
            for k in range(weight.shape[1]):
                d_weight[c, k] += scale * inputs[row, k]


@kernel
def gather_relu(points: Array, centers: Array, indices: Array, out: Array) -> None:
    zero, size = out.dtype.type(0), indices.shape[1]
    for group in range(len(indices)):
        for k in range(size):
            point, row = np.uint64(indices[group, k]), np.uint64(group * size + k)
            for c in range(out.shape[1]):
                out[row, c] = _apply_relu(points[point, c] - centers[group, c], zero)


@kernel
def backpropagate_gather_relu(
    grad: Array, output: Array, indices: Array, d_points: Array, d_centers: Array
) -> None:
    size = indices.shape[1]
    for group in range(len(indices)):
        for k in range(size):
            point, row = np.uint64(indices[group, k]), np.uint64(group * size + k)
            for c in range(grad.shape[1]):
                value = grad[row, c] * grad.dtype.type(output[row, c] > 0)
                d_points[point, c] += value
                d_centers[group, c] -= value


@kernel
def compute_column_sums(z: Array) -> Array:
    """Return the sums over rows of `z` and of its square, with shape (2, channels)."""
    sums = np.zeros((2, z.shape[1]), z.dtype)
    totals, squares = sums[0], sums[1]
    for row in range(z.shape[0]):
        for c in range(z.shape[1]):
            totals[c] += z[row, c]
            squares[c] += z[row, c] * z[row, c]
    return sums


@kernel
def add_affine(grad: Array, z: Array, slope: Array, offset: Array, out: Array) -> None:
    for row in range(z.shape[0]):
        for c in range(z.shape[1]):
            out[row, c] = grad[row, c] + z[row, c] * slope[c] + offset[c]
