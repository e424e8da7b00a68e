"""Runs a formula as one compiled kernel, where a compiler is available."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..errors import SlowFallbackWarning
from .torch_private import is_eager

T = TypeVar("T")


def is_in_cpu_memory(tensor: Tensor) -> bool:
    """Return whether Numba can read `tensor`. A Tensor subclass may have no storage."""
    return tensor.is_cpu and type(tensor) in (Tensor, torch.nn.Parameter) and is_eager()


def is_in_gpu_memory(tensor: Tensor) -> bool:
    """Return whether Triton can read `tensor`."""
    return tensor.is_cuda and type(tensor) in (Tensor, torch.nn.Parameter) and is_eager()


def try_build(build: Callable[[], T]) -> T | None:
    """Return `build()`, or None on any failure, such as Triton's when it has no C compiler."""
    try:
        return build()
    except ModuleNotFoundError:
        return None
    except Exception as error:
        message = f"rotbench could not build a kernel, and runs on torch, more slowly: {error!r}"
        warnings.warn(message, SlowFallbackWarning, stacklevel=3)
        return None


class Kernel:
    """Maps `formula` over a batch, outside autograd: by Numba in float64, or by Triton on a GPU.

    `shapes` gives each argument's shape for one sample, or None for a scalar that all samples
    share. The caller checks `can_run` first, and guarantees one batch shape and one dtype.
    """

    def __init__(self, formula: Callable[..., Any], *shapes: tuple[int, ...] | None) -> None:
        self._formula, self._shapes = formula, shapes
        self._compiled: dict[tuple[bool, torch.dtype], Any] = {}

    def can_run(self, x: Tensor) -> bool:
        """Return whether a kernel exists for the device and dtype of x. Build it on first use."""
        if not (is_in_cpu_memory(x) or is_in_gpu_memory(x)):
            return False
        if (key := (x.is_cpu, x.dtype)) not in self._compiled:
            if x.is_cuda and torch.cuda.is_current_stream_capturing():
                return False
            self._compiled[key] = try_build(lambda: self._build(x))
        return self._compiled[key] is not None

    def __call__(self, *args: Any) -> list[Tensor]:
        return self._compiled[args[0].is_cpu, args[0].dtype](args)

    def _build(self, x: Tensor) -> Any:
        from .tracer.symbolic import trace_formula

        if is_in_cpu_memory(x):
            from .numba.compiler import NumbaKernel

            return NumbaKernel(trace_formula(self._formula, self._shapes, x.dtype), x.dtype)
        from .triton.compiler import TritonKernel

        kernel = TritonKernel(trace_formula(self._formula, self._shapes, x.dtype), x.dtype)
        # Triton compiles at the first launch, so launch once here, where a failure is caught.
        scalar = x.new_zeros((), dtype=torch.float64)
        kernel([x.new_zeros((1, *shape)) if shape else scalar for shape in self._shapes])
        return kernel
