"""Compiles traces with Numba and caches them. All uses of Numba's private API are here."""

import hashlib
import inspect
import math
import pickle
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import intrinsic
from torch import Tensor

from ...cache import get_cache_directory
from ..tracer.symbolic import Trace
from . import codegen


class NumbaKernel:
    def __init__(self, trace: Trace, dtype: torch.dtype) -> None:
        self._input_rank, self._output_shapes = trace.input_rank, trace.output_shapes
        self._function = _compile_trace(trace, str(dtype).removeprefix("torch."))

    def __call__(self, args: Sequence[Any]) -> list[Tensor]:
        arrays = [arg.numpy(force=True) if isinstance(arg, Tensor) else arg for arg in args]
        dtype, batch = arrays[0].dtype, arrays[0].shape[: -self._input_rank]
        outputs = [np.empty(batch + shape, dtype) for shape in self._output_shapes]
        flat = [arg.ravel() if isinstance(arg, np.ndarray) else arg for arg in arrays + outputs]
        self._function(*flat, math.prod(batch))
        return list(map(torch.from_numpy, outputs))


def _compile_trace(trace: Trace, dtype: str) -> Callable[..., None]:
    """Return a function of the trace's arguments, flat arrays or floats, and the sample count."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set")
    types = ["float64" if size is None else f"{dtype}[::1]" for size in trace.sizes]
    signature = f"void({', '.join(types)}, int64)"
    # The name hashes the content, so a cached kernel is never stale.
    content = f"{signature}{trace}{inspect.getsource(codegen)}"
    name = f"kernel_{hashlib.sha256(content.encode()).hexdigest()[:24]}"
    parameters = "".join(f"argument{position}, " for position in range(len(types))) + "total"
    source = f"def {name}({parameters}):\n    loop(({parameters}))\n"
    path = get_cache_directory("kernels") / f"{name}.py"
    _write_source(source, path)
    scope: dict[str, Any] = {"__name__": __name__, "loop": _build_intrinsic(trace, f"{name}_loop")}
    exec(compile(source, path, "exec"), scope)
    kernel = cached_njit(nogil=True)(scope[name])
    kernel.compile(signature)
    kernel.disable_compile()
    return kernel


def _build_intrinsic(trace: Trace, name: str) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = list(cgutils.unpack_tuple(builder, args[0]))
        for index, numba_type in enumerate(signature.args[0]):
            if isinstance(numba_type, numba.types.Array):
                values[index] = context.make_array(numba_type)(context, builder, values[index]).data
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        function = ir.Function(builder.module, function_type, name)
        function.linkage = "internal"
        for argument, size in zip(function.args, trace.sizes, strict=False):
            if size is not None:  # No output overlaps another array, which LLVM cannot prove.
                argument.add_attribute("noalias")
        codegen.emit_kernel(function, trace)
        builder.call(function, values)
        return context.get_dummy_value()

    return intrinsic(lambda _context, arguments: (numba.void(arguments), generate))


def cached_njit(**options: Any) -> Callable[[Any], Any]:
    """Act as `numba.njit(cache=True)`, but compile in memory where caching would raise."""

    def decorate(function: Any) -> Any:
        kernel = numba.njit(**options)(function)
        with suppress(RuntimeError):  # The function has no file, or no directory is writable.
            kernel._cache = _CorruptionTolerantCache(function)
        return kernel

    return decorate


class _CorruptionTolerantCache(FunctionCache):
    def load_overload(self, *args: Any) -> Any:
        try:
            return super().load_overload(*args)
        except (EOFError, pickle.UnpicklingError):  # A cache file is truncated or empty.
            self.flush()
            return None


def _write_source(source: str, path: Path) -> None:
    """Write `source` atomically, because Numba caches only functions that have a file."""
    with suppress(OSError):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
                file.write(source)
            Path(file.name).replace(path)
