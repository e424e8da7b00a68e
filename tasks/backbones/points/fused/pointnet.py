"""`PointNet` with a flat weight vector, and one CPU kernel each for the forward and backward pass.

At this size, the overhead of a call into torch equals the cost of a layer's arithmetic.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from ..pointnet import PointNet
from . import kernels
from .kernels import Array, kernel

_POINT_WIDTHS = (3, 32, 64, 128)
_HEAD_WIDTHS = (128, 256, 128)
_NEGATIVE_SLOPES = (1.0, 0.01, 0.01)
_EPS = 1e-5
_MOMENTUM = 0.1
_ROWS_PER_CHUNK = 256
_subroutine = numba.njit(**kernels.NUMBA_OPTIONS, no_cpython_wrapper=True)
"""Compiles a function that only kernels call. Omitting its Python wrapper saves compile time."""


class FusedPointNet(nn.Module):
    """Stores all parameters in one vector, as each tensor slows autograd and the optimizer."""

    statistics: Tensor
    """The running means (row 0) and running variances (row 1) of all BatchNorm layers."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        parameters = [parameter.detach() for parameter in PointNet(outputs).parameters()]
        self._outputs, self._shapes = outputs, [parameter.shape for parameter in parameters]
        self.weights = nn.Parameter(nn.utils.parameters_to_vector(parameters))
        statistics = torch.tensor([[0.0], [1.0]]).repeat(1, sum(_HEAD_WIDTHS))
        self.register_buffer("statistics", statistics)

    def forward(self, points: Tensor) -> Tensor:
        x, weights = 3 * points, self.weights
        can_fuse = self.training and len(x) > 1 and x.dtype == weights.dtype and not x.requires_grad
        if can_fuse and kernels.supports_tensor(x):
            return _TrainingPass.apply(x, weights, self.statistics, self._outputs)
        parameters = weights.split([shape.numel() for shape in self._shapes])
        w1, b1, w2, b2, w3, b3, *head = map(Tensor.view, parameters, self._shapes)
        x = functional.linear(functional.linear(x, w1, b1).relu_(), w2, b2).relu_() @ w3.T
        x = (x.max(1).values if x.requires_grad else x.amax(1)) + b3
        for index, running in enumerate(self.statistics.split(_HEAD_WIDTHS, 1)):
            gamma, beta, weight, bias = head[4 * index : 4 * index + 4]
            mean, variance = running[0].data, running[1].data
            x = functional.batch_norm(x, mean, variance, gamma, beta, self.training)
            x = functional.linear(functional.leaky_relu(x, _NEGATIVE_SLOPES[index]), weight, bias)
        return x


class _TrainingPass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, statistics: Tensor, outputs: int) -> Tensor:
        ctx.save_for_backward(x, weights)
        arrays = x.contiguous().numpy(), weights.numpy()
        with kernels.SingleThreadedBlas():
            result, *activations = _forward(*arrays, statistics.numpy(), outputs)
        ctx.arrays = *arrays, *activations
        return torch.from_numpy(result)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # Raises if they were modified in place.
        with kernels.SingleThreadedBlas():
            d_weights = _backward(grads[0].contiguous().numpy(), *ctx.arrays)
        return None, torch.from_numpy(d_weights), None, None


@kernel
def _forward(points: Array, weights: Array, statistics: Array, outputs: int) -> tuple[Any, ...]:
    (batch, size, _), dtype = points.shape, points.dtype
    w1, b1, w2, b2, w3, b3 = _unpack_point_layers(weights)
    x, step = points.reshape(-1, 3), max(1, _ROWS_PER_CHUNK // size)
    h1, h2 = np.empty((len(x), len(b1)), dtype), np.empty((len(x), len(b2)), dtype)
    z, argmax = np.empty((batch, len(b3)), dtype), np.empty((batch, len(b3)), np.int32)
    for first in range(0, batch, step):
        clouds, rows = slice(first, first + step), slice(first * size, (first + step) * size)
        kernels.add_bias_relu(np.dot(x[rows], w1.T, h1[rows]), b1)
        kernels.add_bias_relu(np.dot(h1[rows], w2.T, h2[rows]), b2)
        kernels.apply_max_pool(np.dot(h2[rows], w3.T), z[clouds], argmax[clouds])

    saved, bias, start = np.empty((3, 2 * batch + 1, max(_HEAD_WIDTHS)), dtype), b3, 0
    for index in range(3):
        _add_bias(z, bias)
        gamma, beta, matrix, bias = _unpack_head_layer(weights, index, outputs)
        channels = slice(start, start + len(gamma))
        out, normalized, inverse_std = _unpack_saved(saved[index], len(gamma))
        _normalize(z, statistics[0][channels], statistics[1][channels], normalized, inverse_std)
        slope = dtype.type(_NEGATIVE_SLOPES[index])
        for row in range(batch):
            for c in range(len(gamma)):
                value = normalized[row, c] * gamma[c] + beta[c]
                out[row, c] = value * (dtype.type(1) if value > 0 else slope)
        z, start = np.dot(out, matrix.T), start + len(gamma)
    _add_bias(z, bias)
    return z, h1, h2, argmax, saved


@kernel
def _backward(
    grad: Array, points: Array, weights: Array, h1: Array, h2: Array, argmax: Array, saved: Array
) -> Array:
    (batch, size, _), dtype, outputs = points.shape, points.dtype, grad.shape[1]
    d_weights = np.zeros(len(weights), dtype)
    for index in range(2, -1, -1):
        gamma, _, matrix, _ = _unpack_head_layer(weights, index, outputs)
        d_gamma, d_beta, d_matrix, d_bias = _unpack_head_layer(d_weights, index, outputs)
        out, normalized, inverse_std = _unpack_saved(saved[index], len(gamma))
        np.dot(grad.T, out, d_matrix)
        _accumulate_rows(grad, d_bias)
        grad = np.dot(grad, matrix)
        slope, row_weight = dtype.type(_NEGATIVE_SLOPES[index]), dtype.type(1 / batch)
        for row in range(batch):
            for c in range(len(gamma)):
                grad[row, c] *= dtype.type(1) if out[row, c] > 0 else slope
                d_gamma[c] += grad[row, c] * normalized[row, c]
        _accumulate_rows(grad, d_beta)
        for row in range(batch):
            for c in range(len(gamma)):
                centered = grad[row, c] - (d_beta[c] + normalized[row, c] * d_gamma[c]) * row_weight
                grad[row, c] = centered * gamma[c] * inverse_std[c]

    _, _, w2, _, w3, _ = _unpack_point_layers(weights)
    d_w1, d_b1, d_w2, d_b2, d_w3, d_b3 = _unpack_point_layers(d_weights)
    _accumulate_rows(grad, d_b3)
    x, step = points.reshape(-1, 3), max(1, _ROWS_PER_CHUNK // size)
    for first in range(0, batch, step):
        clouds, rows = slice(first, first + step), slice(first * size, (first + step) * size)
        d_h2 = np.zeros(h2[rows].shape, dtype)
        kernels.backpropagate_max_pool(grad[clouds], argmax[clouds], h2[rows], w3, d_h2, d_w3)
        _backpropagate_linear_relu(d_h2, h2[rows], h1[rows], d_w2, d_b2)
        _backpropagate_linear_relu(np.dot(d_h2, w2), h1[rows], x[rows], d_w1, d_b1)
    return d_weights


@_subroutine
def _unpack_linear(weights: Array, start: int, inputs: int, outputs: int) -> tuple[Any, ...]:
    """Return views of a layer's weight and bias, and the start index of the next layer."""
    bias_start = start + inputs * outputs
    matrix = weights[start:bias_start].reshape(outputs, inputs)
    return matrix, weights[bias_start : bias_start + outputs], bias_start + outputs


@_subroutine
def _unpack_point_layers(weights: Array) -> tuple[Any, ...]:
    w1, b1, start = _unpack_linear(weights, np.int64(0), _POINT_WIDTHS[0], _POINT_WIDTHS[1])
    w2, b2, start = _unpack_linear(weights, start, _POINT_WIDTHS[1], _POINT_WIDTHS[2])
    w3, b3, start = _unpack_linear(weights, start, _POINT_WIDTHS[2], _POINT_WIDTHS[3])
    return w1, b1, w2, b2, w3, b3


@_subroutine
def _unpack_head_layer(weights: Array, index: int, outputs: int) -> tuple[Any, ...]:
    """Return views of the γ, β, weight and bias of head layer `index`."""
    start, widths = 0, (*_HEAD_WIDTHS, outputs)
    for layer in range(3):
        start += (_POINT_WIDTHS[layer] + 1) * _POINT_WIDTHS[layer + 1]
    for layer in range(index):
        start += 2 * widths[layer] + (widths[layer] + 1) * widths[layer + 1]
    size = widths[index]
    matrix, bias, _ = _unpack_linear(weights, start + 2 * size, size, widths[index + 1])
    return weights[start : start + size], weights[start + size : start + 2 * size], matrix, bias


@_subroutine
def _unpack_saved(saved: Array, width: int) -> tuple[Array, Array, Array]:
    """Return views for a head layer's activations, its normalized input, and 1 / σ."""
    batch = len(saved) // 2
    rows = saved.reshape(-1)[: len(saved) * width].reshape(-1, width)
    return rows[:batch], rows[batch : 2 * batch], rows[2 * batch]


@_subroutine
def _backpropagate_linear_relu(
    grad: Array, out: Array, inputs: Array, d_matrix: Array, d_bias: Array
) -> None:
    """Mask `grad` by the ReLU in place, and accumulate `d_matrix` and `d_bias`."""
    for row in range(grad.shape[0]):
        for c in range(grad.shape[1]):
            grad[row, c] *= grad.dtype.type(out[row, c] > 0)
    _accumulate_rows(grad, d_bias)
    _accumulate_rows(np.dot(grad.T, inputs).reshape(1, -1), d_matrix.reshape(-1))


@_subroutine
def _normalize(z: Array, means: Array, variances: Array, out: Array, inverse_std: Array) -> None:
    """Standardize `z` over the batch into `out`, and update the running `means` and `variances`."""
    rows, channels = z.shape
    mean, squares = np.zeros(channels, z.dtype), np.zeros(channels, z.dtype)
    _accumulate_rows(z, mean)
    for c in range(channels):
        mean[c] /= rows
    for row in range(rows):
        for c in range(channels):
            squares[c] += (z[row, c] - mean[c]) * (z[row, c] - mean[c])
    for c in range(channels):
        means[c] += _MOMENTUM * (mean[c] - means[c])
        variances[c] += _MOMENTUM * (squares[c] / (rows - 1) - variances[c])
        inverse_std[c] = 1 / np.sqrt(squares[c] / rows + _EPS)
    for row in range(rows):
        for c in range(channels):
            out[row, c] = (z[row, c] - mean[c]) * inverse_std[c]


@_subroutine
def _add_bias(z: Array, bias: Array) -> None:
    for row in range(z.shape[0]):
        for c in range(z.shape[1]):
            z[row, c] += bias[c]


@_subroutine
def _accumulate_rows(z: Array, total: Array) -> None:
    for row in range(z.shape[0]):
        for c in range(z.shape[1]):
            total[c] += z[row, c]
