"""Runs the GPU's kernels on CPU tensors under Triton's interpreter, and builds them for GPUs."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rotbench.layers import formulas
from rotbench.layers.backends import kernel

INTERPRETED_KERNELS = {}


@contextmanager
def use_interpreter():
    import triton
    from triton.language.extra import libdevice
    from triton.runtime import interpreter

    def compute_atan2(y, x):  # The interpreter has no libdevice.
        angles = interpreter.TensorHandle(np.arctan2(y.handle.data, x.handle.data), y.handle.dtype)
        return triton.language.tensor(angles, y.type)

    with ExitStack() as stack:
        for patched in (
            patch.dict("os.environ", TRITON_INTERPRET="1"),
            patch.object(libdevice, "atan2", compute_atan2),
            patch.object(kernel, "is_in_cpu_memory", lambda tensor: False),
            patch.object(kernel, "is_in_gpu_memory", lambda tensor: kernel.is_eager()),
            patch.object(kernel, "try_build", lambda build: build()),
            patch.object(formulas, "_KERNEL_CACHE", INTERPRETED_KERNELS),
            np.errstate(all="ignore"),
        ):
            stack.enter_context(patched)
        yield


def compile_for_gpu(function, types, capability, **constants):
    """Return the machine code. `types` has Triton's name for the type of each argument."""
    import triton
    from triton.backends.compiler import GPUTarget

    signature = dict(
        zip(function.arg_names, [*types, *["constexpr"] * len(constants)], strict=True)
    )
    source = triton.compiler.ASTSource(function, signature, constants)
    return triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": 2}).asm


def compile_kernel_for_gpu(layer_kernel, capability, dtype=torch.float32):
    from rotbench.layers.backends.tracer.symbolic import trace_formula
    from rotbench.layers.backends.triton.compiler import TritonKernel

    trace = trace_formula(layer_kernel._formula, layer_kernel._shapes, dtype)
    function = TritonKernel(trace, dtype).function
    real = "*fp32" if dtype == torch.float32 else "*fp64"
    types = ["i32", *(real if shape else "*fp64" for shape in layer_kernel._shapes)]
    return compile_for_gpu(
        function, types + [real] * (len(function.arg_names) - len(types)), capability
    )


class LaunchCounter(TorchDispatchMode):
    """Counts torch's operations that are neither views nor allocations, and Triton's kernels."""

    def __init__(self):
        super().__init__()
        self.count = 0
        self._is_within_kernel = False

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        is_free = operation.is_view or "empty" in str(operation) or "_view" in str(operation)
        self.count += not (is_free or self._is_within_kernel)
        return operation(*args, **(kwargs or {}))

    @contextmanager
    def count_triton_launches(self):
        from triton.runtime.interpreter import GridExecutor

        launch = GridExecutor.__call__

        def launch_and_count(*args, **kwargs):
            self.count += 1
            self._is_within_kernel = True
            launch(*args, **kwargs)
            self._is_within_kernel = False

        with patch.object(GridExecutor, "__call__", launch_and_count), self:
            yield self
