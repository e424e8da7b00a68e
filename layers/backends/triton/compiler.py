"""Generates a Triton kernel from a trace, with one thread per sample, and launches it."""

import hashlib
import linecache
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

from ..tracer.graph import Node, Scalar, find_ancestors
from ..tracer.symbolic import Trace

_BLOCK_SIZE = 64
_WARP_COUNT = 2
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<="}
_TEMPLATES = {
    **{op: f"{{}} {symbol} {{}}" for op, symbol in _INFIX.items()},
    **{op: f"tl.{op}({{}})" for op in ("abs", "sqrt", "sin", "cos")},
    **dict.fromkeys(("detach", "alias"), "{}"),
    "neg": "-{}",
    "atan2": "libdevice.atan2({}, {})",
    "where": "tl.where({}, {}, {})",
}


class TritonKernel:
    """Computes in the tensors' dtype, because float64 is slow on most GPUs."""

    def __init__(self, trace: Trace, dtype: torch.dtype) -> None:
        self._input_rank, self._output_shapes = trace.input_rank, trace.output_shapes
        parameters = ["total", *(f"arg{position}" for position in range(len(trace.sizes)))]
        body = _generate_body(trace, str(dtype).replace("torch", "tl"))
        self.function = _compile_function(parameters, body)

    def __call__(self, args: Sequence[Tensor]) -> list[Tensor]:
        """Launch the kernel. Scalars are tensors too, so that a CUDA graph sees them change."""
        batch = args[0].shape[: -self._input_rank]
        outputs = [args[0].new_empty(batch + shape) for shape in self._output_shapes]
        if total := math.prod(batch):
            inputs = (arg.detach().contiguous() for arg in args)
            grid = (triton.cdiv(total, _BLOCK_SIZE),)
            with torch.cuda.device_of(args[0]):
                self.function[grid](total, *inputs, *outputs, num_warps=_WARP_COUNT)
        return outputs


def _generate_body(trace: Trace, dtype: str) -> list[str]:
    """Return the source lines of the kernel. `dtype` is a name such as "tl.float32"."""
    templates = dict(_TEMPLATES)
    if dtype == "tl.float32":
        templates["sqrt"] = "tl.sqrt_rn({})"  # tl.sqrt is approximate.

    def format_scalar(scalar: Scalar) -> str:
        if isinstance(scalar, Node):
            return repr(scalar)
        return f"tl.full(({_BLOCK_SIZE},), {float(scalar)!r}, {dtype})"  # A literal is float32.

    def format_address(position: int, entry: int) -> str:
        return f"arg{position} + {trace.sizes[position] or 0} * row + {entry}"

    def emit_statements(assignments: Mapping[str, Scalar]) -> Iterator[str]:
        for node in find_ancestors(assignments.values()):
            if node.op == "input":
                yield f"{node} = tl.load({format_address(*node.payload)}, is_row, 0).to({dtype})"
            elif node.op == "loop_result":
                yield f"{node} = {node.payload}"
            elif node.op == "loop":  # It runs for max_steps, as no thread can exit early.
                loop = node.payload
                yield from map("{} = {}".format, loop.state, map(format_scalar, node.args))
                yield f"for _ in range({loop.max_steps}):"
                updates = dict(zip((f"next_{v}" for v in loop.state), loop.updated, strict=True))
                yield from (f"    {line}" for line in emit_statements(updates))
                yield from (f"    {variable} = next_{variable}" for variable in loop.state)
            elif node.op != "variable":
                yield f"{node} = {templates[node.op].format(*map(format_scalar, node.args))}"
        yield from (f"{name} = {format_scalar(scalar)}" for name, scalar in assignments.items())

    names = {slot: f"result{index}" for index, slot in enumerate(trace.results)}
    return [
        f"row = tl.program_id(0).to(tl.int64) * {_BLOCK_SIZE} + tl.arange(0, {_BLOCK_SIZE})",
        "is_row = row < total",
        *emit_statements({names[slot]: scalar for slot, scalar in trace.results.items()}),
        *(f"tl.store({format_address(*slot)}, {name}, is_row)" for slot, name in names.items()),
    ]


def _compile_function(parameters: list[str], body: list[str]) -> Any:
    source = f"def formula({', '.join(parameters)}):\n" + "".join(f"    {line}\n" for line in body)
    # Triton reads a function's source, and this one has no file, so register it in linecache.
    filename = f"rotbench_kernel_{hashlib.sha256(source.encode()).hexdigest()[:24]}.py"
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    scope: dict[str, Any] = {"__name__": __name__, "tl": tl, "libdevice": libdevice}
    exec(compile(source, filename, "exec"), scope)
    return triton.jit(scope["formula"], do_not_specialize=parameters)
