"""A linear layer and max pooling over points on the CPU, with a sparse backward pass."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .kernels import Array, backpropagate_max_pool, kernel, to_arrays, to_rows

_OUTPUTS_PER_CHUNK = 2**18  # A chunk fits in the CPU cache.


class LinearMaxPool(torch.autograd.Function):
    """Maps `inputs` (B, N, C) and `weight` (D, C) to the maxima (B, D) of their product."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        inputs, shape = inputs.contiguous(), (len(inputs), len(weight))
        maxima, ctx.argmax = np.empty(shape, np.float32), np.zeros(shape, np.int32)
        chunk_size = max(1, _OUTPUTS_PER_CHUNK // (inputs.shape[1] * len(weight)))
        for start in range(0, len(inputs), chunk_size):
            chunk = slice(start, start + chunk_size)
            _find_maxima((inputs[chunk] @ weight.T).numpy(), maxima[chunk], ctx.argmax[chunk])
        ctx.save_for_backward(inputs, weight)
        return torch.from_numpy(maxima)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        results = tuple(map(torch.zeros_like, ctx.saved_tensors))
        grad, *matrices = map(to_rows, to_arrays(*grads, *ctx.saved_tensors, *results))
        backpropagate_max_pool(grad, ctx.argmax, *matrices)
        return results


@kernel
def _find_maxima(outputs: Array, maxima: Array, argmax: Array) -> None:
    for sample in range(len(outputs)):
        best, indices = maxima[sample], argmax[sample]
        best[:] = outputs[sample, 0]
        for point in range(outputs.shape[1]):
            values = outputs[sample, point]
            for c in range(len(best)):
                value, previous, index = values[c], best[c], indices[c]
                indices[c] = np.int32(point) if value > previous else index
                best[c] = value if value > previous else previous
