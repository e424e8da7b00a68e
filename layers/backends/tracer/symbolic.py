"""Runs a formula on symbolic tensors, and records its arithmetic, derivatives and loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from .graph import Graph, Loop, Node, Scalar, apply, backpropagate


def _to_entries(value: Any) -> np.ndarray:
    if isinstance(value, Symbolic):
        return value.entries
    return np.array(value.tolist() if isinstance(value, torch.Tensor) else value, dtype=object)


def _apply_elementwise(op: str, *operands: Any) -> Symbolic:
    mapped = np.frompyfunc(partial(apply, op), len(operands), 1)(*map(_to_entries, operands))
    return next(operand for operand in operands if isinstance(operand, Symbolic)).wrap(mapped)


def _make_method(op: str) -> Callable[..., Symbolic]:
    return lambda *operands: _apply_elementwise(op, *operands)


def _make_reflected(op: str) -> Callable[..., Symbolic]:
    return lambda right, left: _apply_elementwise(op, left, right)


def _join(join: Callable[..., np.ndarray], tensors: Sequence[Any], dim: int) -> Symbolic:
    entries = join([_to_entries(tensor) for tensor in tensors], dim)
    return next(tensor for tensor in tensors if isinstance(tensor, Symbolic)).wrap(entries)


def _compute_cross(a: Symbolic, b: Symbolic) -> Symbolic:
    following, preceding = (..., [1, 2, 0]), (..., [2, 0, 1])
    return a[following] * b[preceding] - a[preceding] * b[following]


_TORCH_FUNCTIONS: dict[str, Callable[..., Symbolic]] = {
    **{op: _make_method(op) for op in ("add", "sub", "mul", "atan2", "where")},
    "stack": partial(_join, np.stack),
    "cat": partial(_join, np.concatenate),
    "linalg_cross": _compute_cross,
}


class Symbolic:
    """One sample's tensor of graph nodes, with the part of the Tensor API that formulas use."""

    device = torch.device("cpu")

    def __init__(self, entries: Any, dtype: torch.dtype) -> None:
        self.entries = np.asarray(entries, dtype=object)
        self.dtype = dtype

    def wrap(self, entries: Any) -> Symbolic:
        return Symbolic(entries, self.dtype)

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Symbolic:
        if func.__name__ not in _TORCH_FUNCTIONS:
            raise NotImplementedError(f"compiled formulas cannot use torch.{func.__name__}")
        return _TORCH_FUNCTIONS[func.__name__](*args, **(kwargs or {}))

    __add__, __radd__ = _make_method("add"), _make_reflected("add")
    __sub__, __rsub__ = _make_method("sub"), _make_reflected("sub")
    __mul__, __rmul__ = _make_method("mul"), _make_reflected("mul")
    __truediv__, __rtruediv__ = _make_method("div"), _make_reflected("div")
    __lt__, __gt__ = _make_method("lt"), _make_reflected("lt")
    __le__, __ge__ = _make_method("le"), _make_reflected("le")
    __neg__ = _make_method("neg")
    abs, sqrt, detach = _make_method("abs"), _make_method("sqrt"), _make_method("detach")
    sin, cos = _make_method("sin"), _make_method("cos")

    def reciprocal(self) -> Symbolic:
        return 1 / self

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape

    @property
    def mT(self) -> Symbolic:
        return self.wrap(self.entries.swapaxes(-1, -2))

    def __getitem__(self, index: Any) -> Symbolic:
        return self.wrap(self.entries[index])

    def unbind(self, dim: int) -> list[Symbolic]:
        return [self.wrap(tensor) for tensor in np.moveaxis(self.entries, dim, 0)]

    def sum(self, dim: int) -> Symbolic:
        tensors = self.unbind(dim)
        return sum(tensors[1:], tensors[0])

    def flatten(self, start_dim: int) -> Symbolic:
        return self.wrap(self.entries.reshape(*self.shape[:start_dim], -1))

    def unflatten(self, dim: int, sizes: tuple[int, ...]) -> Symbolic:
        shape = (*self.shape[:dim], *sizes, *self.shape[dim:][1:])
        return self.wrap(self.entries.reshape(shape))

    def diagonal(self, dim1: int, dim2: int) -> Symbolic:
        return self.wrap(self.entries.diagonal(0, dim1, dim2))


class Trace(NamedTuple):
    """A recorded formula. Its kernel takes the formula's arguments, then one array per output."""

    graph: Graph
    sizes: list[int | None]  # Each argument's entries per sample, or None for a shared scalar.
    results: dict[tuple[int, int], Scalar]  # Keyed by argument and entry, as inputs are.
    output_shapes: list[tuple[int, ...]]
    input_rank: int  # The first argument's number of dimensions per sample.


def trace_formula(formula: Callable[..., Any], shapes: Sequence[Any], dtype: torch.dtype) -> Trace:
    graph = Graph()
    arguments = []
    for position, shape in enumerate(shapes):
        size = math.prod(shape or ())
        entries: Any = [graph.get_node("input", payload=(position, entry)) for entry in range(size)]
        arguments.append(Symbolic(np.reshape(entries, shape or ()), dtype))
    with torch.device("cpu"):
        outputs = list(formula(*arguments))
    results = {
        (position, entry): scalar
        for position, output in enumerate(outputs, len(shapes))
        for entry, scalar in enumerate(output.entries.flat)
    }
    output_shapes = [output.shape for output in outputs]
    sizes = [shape if shape is None else math.prod(shape) for shape in [*shapes, *output_shapes]]
    return Trace(graph, sizes, results, output_shapes, len(shapes[0]))


def record_vjp(function: Any, point: Symbolic) -> Any:
    """Implement `compute_vjp` for a symbolic `point`."""
    aliases: Any = [apply("alias", entry) for entry in point.entries.flat]
    value = function(point.wrap(np.reshape(aliases, point.shape)))

    def pull_back(grad: Any) -> Symbolic:
        cotangents = np.broadcast_to(getattr(grad, "entries", grad), value.shape).ravel().tolist()
        gradient: Any = backpropagate(list(value.entries.flat), cotangents, aliases)
        return point.wrap(np.array(gradient, dtype=object).reshape(point.shape))

    return value, pull_back


def record_loop(step: Any, start: Symbolic, max_steps: int) -> Any:
    """Record a loop over `step`, which maps a state to the next state and a stop condition."""
    initial = list(start.entries.flat)
    graph = next(entry for entry in initial if isinstance(entry, Node)).graph
    # Entries that start equal and stay equal, as in a symmetric matrix, share one variable.
    groups = _find_first_occurrences(initial)
    while True:
        variables = {group: graph.add_variable() for group in groups}
        state: Any = [variables[group] for group in groups]
        updated, finished = step(start.wrap(np.reshape(state, start.shape)))
        results = list(updated.entries.flat)
        refined = _find_first_occurrences(zip(groups, results, strict=True))
        if refined == groups:
            break
        groups = refined
    body = tuple(results[group] for group in variables)
    loop = Loop(tuple(variables.values()), body, finished.entries.item(), max_steps)
    loop_node = graph.get_node("loop", tuple(initial[group] for group in variables), loop)
    final: Any = [graph.get_node("loop_result", (loop_node,), variable) for variable in state]
    return start.wrap(np.reshape(final, start.shape))


def _find_first_occurrences(items: Iterable[Hashable]) -> list[int]:
    first_indices: dict[Hashable, int] = {}
    return [first_indices.setdefault(item, index) for index, item in enumerate(items)]
