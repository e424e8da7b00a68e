"""Emits a scalar graph as an LLVM function that loops over samples, in float64.

Numba could compile the same from Python source, but spends five times as long on type inference.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from ..tracer.graph import Node, Scalar, find_ancestors
from ..tracer.symbolic import Trace

_REAL, _INDEX = ir.DoubleType(), ir.IntType(64)
_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_COMPARISONS = {"lt": "<", "le": "<="}
_FUNCTIONS = {name: f"llvm.{name}.f64" for name in ("sqrt", "sin", "cos")}
_FUNCTIONS |= {"abs": "llvm.fabs.f64", "atan2": "atan2"}
_UNVECTORIZED = ("loop", "sin", "cos", "atan2")
_BLOCK_SIZE = 72  # The scratch values of this many samples fit the L1 cache, in distinct sets.


def emit_kernel(function: Any, trace: Trace) -> None:
    """Emit the body of `function`, which takes the trace's arguments and the sample count."""
    builder = ir.IRBuilder(function.append_basic_block())
    *arguments, total = function.args
    results = list(trace.results.values())
    passes = _split_into_passes(results)
    scratch = {node: builder.alloca(_REAL, _BLOCK_SIZE) for nodes in passes for node in nodes}
    stored: set[Node] = set()
    with _emit_range(builder, total, _BLOCK_SIZE) as start:
        remaining, limit = builder.sub(total, start), _INDEX(_BLOCK_SIZE)
        count = builder.select(builder.icmp_signed("<", remaining, limit), remaining, limit)

        def emit_address(position: int, entry: int) -> Any:
            size = _INDEX(trace.sizes[position])
            offset = builder.mul(builder.add(start, sample), size, flags=["nsw"])
            row = builder.gep(arguments[position], [offset], True)
            return builder.gep(row, [_INDEX(entry)], True)

        def load(node: Node) -> Any:
            if node in stored:
                return builder.load(builder.gep(scratch[node], [sample], True))
            if trace.sizes[node.payload[0]] is None:
                return arguments[node.payload[0]]
            return builder.fpext(builder.load(emit_address(*node.payload)), _REAL)

        for nodes in passes:
            with _emit_range(builder, count) as sample:
                values = _emit_values(builder, nodes, load, stored)
                for node, value in zip(nodes, values, strict=True):
                    builder.store(value, builder.gep(scratch[node], [sample], True))
            stored.update(nodes)
        with _emit_range(builder, count) as sample:
            values = _emit_values(builder, results, load, stored)
            for slot, value in zip(trace.results, values, strict=True):
                pointer = emit_address(*slot)
                builder.store(builder.fptrunc(value, pointer.type.pointee), pointer)
    builder.ret_void()


def _split_into_passes(results: list[Scalar]) -> list[list[Node]]:
    """Return, for each pass but the last, the nodes that it stores for later passes.

    One inner loop or libm call would keep a whole pass from vectorizing, so those get odd passes.
    """
    nodes = find_ancestors(results)
    level: dict[Scalar, int] = {}  # The index of the pass that computes each node.
    for node in nodes:
        latest = max((level.get(arg, 0) for arg in node.args), default=0)
        if node.op == "loop_result":
            level[node] = latest
        else:
            level[node] = latest + latest % 2 + (1 if node.op in _UNVECTORIZED else 0)
    last = max(level.values()) + max(level.values()) % 2
    live = {arg for node in nodes for arg in node.args if level.get(arg, last) < level[node]}
    live |= {scalar for scalar in results if level.get(scalar, last) < last}
    spilled = [node for node in nodes if node in live and node.op != "input"]
    passes = [[node for node in spilled if level[node] == index] for index in range(last)]
    return [outputs for outputs in passes if outputs]


def _emit_values(builder: Any, outputs: Sequence[Scalar], load: Any, stored: Any) -> list[Any]:
    """Compute `outputs` for one sample. `load` reads an input, or a node that is in `stored`."""
    values: dict[Node, Any] = {}

    def get_value(scalar: Scalar) -> Any:
        return values[scalar] if isinstance(scalar, Node) else _REAL(float(scalar))

    for node in find_ancestors(outputs, stop_at=stored):
        if node in stored or node.op == "input":
            values[node] = load(node)
        elif node.op == "loop":
            values[node] = _emit_loop(builder, node.payload, [*map(get_value, node.args)], load)
        elif node.op == "loop_result":
            values[node] = get_value(node.args[0])[node.payload]
        else:
            values[node] = _emit_operation(builder, node.op, *map(get_value, node.args))
    return [*map(get_value, outputs)]


def _emit_operation(builder: Any, op: str, *args: Any) -> Any:
    if op in _ARITHMETIC:
        return getattr(builder, _ARITHMETIC[op])(*args, flags=["contract"])
    if op in _COMPARISONS:  # A boolean is represented as 1.0 or 0.0.
        return builder.uitofp(builder.fcmp_ordered(_COMPARISONS[op], *args), _REAL)
    if op == "where":
        return builder.select(_is_true(builder, args[0]), *args[1:])
    if op == "neg":
        return builder.fneg(*args)
    if op in ("detach", "alias"):
        return args[0]
    name, signature = _FUNCTIONS[op], ir.FunctionType(_REAL, [_REAL] * len(args))
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, args)


def _emit_loop(builder: Any, loop: Any, initial: list[Any], load: Any) -> dict[Node, Any]:
    """Emit `loop`, and return the final value of each of its variables."""
    before, body = builder.block, builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    step = builder.phi(_INDEX)
    state = {variable: builder.phi(_REAL) for variable in loop.state}
    *updated, finished = _emit_values(
        builder, [*loop.updated, loop.finished], lambda node: state.get(node) or load(node), state
    )
    next_step = builder.add(step, _INDEX(1))
    phis = [step, *state.values()]
    for phi, first, later in zip(phis, [_INDEX(0), *initial], [next_step, *updated], strict=True):
        phi.add_incoming(first, before)
        phi.add_incoming(later, builder.block)
    is_last = builder.icmp_signed(">=", next_step, _INDEX(loop.max_steps))
    after = builder.append_basic_block()
    builder.cbranch(builder.or_(is_last, _is_true(builder, finished)), after, body)
    builder.position_at_end(after)
    return dict(zip(loop.state, updated, strict=True))


def _is_true(builder: Any, value: Any) -> Any:
    return builder.fcmp_unordered("!=", value, _REAL(0))


@contextmanager
def _emit_range(builder: Any, end: Any, step: int = 1) -> Iterator[Any]:
    """Wrap the code that is emitted in this context in `for index in range(0, end, step)`."""
    before, head, body, after = builder.block, *(builder.append_basic_block() for _ in range(3))
    builder.branch(head)
    builder.position_at_end(head)
    index = builder.phi(_INDEX)
    index.add_incoming(_INDEX(0), before)
    builder.cbranch(builder.icmp_signed("<", index, end), body, after)
    builder.position_at_end(body)
    yield index
    index.add_incoming(builder.add(index, _INDEX(step), flags=["nsw"]), builder.block)
    builder.branch(head)
    builder.position_at_end(after)
