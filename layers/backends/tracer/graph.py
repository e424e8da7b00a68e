"""A graph of scalar arithmetic, and its reverse-mode derivative."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

Scalar: TypeAlias = "Node | float"

_CONSTANT_FOLDS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": abs,
    "detach": float,
}


@dataclass(frozen=True, eq=False)
class Node:
    """One operation. `index` orders every node after its arguments."""

    graph: Graph
    index: int
    op: str
    args: tuple[Scalar, ...]
    payload: Any = None

    def __repr__(self) -> str:
        return f"v{self.index}"


@dataclass(frozen=True, eq=False)
class Loop:
    """Replaces `state` by `updated` until `finished` holds, at most `max_steps` multiply."""

    state: tuple[Node, ...]
    updated: tuple[Scalar, ...]
    finished: Node
    max_steps: int


class Graph:
    """Interns nodes, so that common subexpressions are computed once."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[Any, ...], Node] = {}

    def __repr__(self) -> str:
        """List all operations, identically in every process, for use as a cache key."""
        return repr(list(self._nodes))

    def get_node(self, op: str, args: tuple[Scalar, ...] = (), payload: Any = None) -> Node:
        key = (op, args, payload)
        if key not in self._nodes:
            self._nodes[key] = Node(self, len(self._nodes), op, args, payload)
        return self._nodes[key]

    def add_variable(self) -> Node:
        return self.get_node("variable", payload=len(self._nodes))


def apply(op: str, *args: Scalar) -> Scalar:
    """Return the result of `op`, folding constants and operations on 0 and 1."""
    match op, args:
        case ("add", (0, operand) | (operand, 0)) | ("sub", (operand, 0)):
            return operand
        case ("mul", (1, operand) | (operand, 1)):
            return operand
        case ("mul", (0, _) | (_, 0)):
            return 0.0
        case ("where", (_, operand, other)) if operand == other:
            return operand
    nodes = [arg for arg in args if isinstance(arg, Node)]
    if not nodes:
        return _CONSTANT_FOLDS[op](*args)
    if op in ("add", "mul"):
        args = tuple(sorted(args, key=lambda arg: arg.index if isinstance(arg, Node) else -1))
    return nodes[0].graph.get_node(op, args)


def find_ancestors(outputs: Iterable[Scalar], stop_at: Container[Scalar] = ()) -> list[Node]:
    """Return every node that `outputs` depend on, in topological order."""
    visited: set[Node] = set()
    stack = list(outputs)
    while stack:
        node = stack.pop()
        if isinstance(node, Node) and node not in visited:
            visited.add(node)
            stack.extend(() if node in stop_at else node.args)
    return sorted(visited, key=lambda node: node.index)


def backpropagate(
    outputs: Sequence[Scalar], cotangents: Sequence[Scalar], inputs: Sequence[Node]
) -> list[Scalar]:
    """Return the cotangents of `inputs`, given those of `outputs`."""
    totals: dict[Scalar, Scalar] = dict.fromkeys(inputs, 0.0)
    nodes = find_ancestors(outputs)
    for node in nodes:
        if node.op not in ("detach", "lt", "le") and any(arg in totals for arg in node.args):
            totals[node] = 0.0

    def accumulate(targets: Iterable[Scalar], amounts: Iterable[Scalar]) -> None:
        for target, amount in zip(targets, amounts, strict=True):
            if target in totals:
                totals[target] = apply("add", totals[target], amount)

    accumulate(outputs, cotangents)
    for node in reversed(nodes):
        if node not in inputs and totals.get(node, 0.0) != 0.0:
            accumulate(node.args, _pull_back(node, totals[node]))
    return [totals[node] for node in inputs]


def _pull_back(node: Node, grad: Scalar) -> tuple[Scalar, ...]:
    def multiply(factor: Scalar) -> Scalar:
        return apply("mul", grad, factor)

    match node.op, node.args:
        case "alias", _:
            return (grad,)
        case "add", _:
            return grad, grad
        case "sub", _:
            return grad, apply("neg", grad)
        case "neg", _:
            return (apply("neg", grad),)
        case "mul", (a, b):
            return multiply(b), multiply(a)
        case "div", (_, b):
            quotient = apply("div", grad, b)
            return quotient, apply("neg", apply("mul", quotient, node))
        case "abs", (a,):
            if_not_negative = apply("where", apply("lt", 0.0, a), grad, 0.0)
            return (apply("where", apply("lt", a, 0.0), apply("neg", grad), if_not_negative),)
        case "sqrt", _:
            return (multiply(apply("div", 0.5, node)),)
        case "sin", (a,):
            return (multiply(apply("cos", a)),)
        case "cos", (a,):
            return (apply("neg", multiply(apply("sin", a))),)
        case "atan2", (y, x):
            scaled = apply("div", grad, apply("add", apply("mul", x, x), apply("mul", y, y)))
            return apply("mul", scaled, x), apply("neg", apply("mul", scaled, y))
        case "where", (condition, _, _):
            return 0.0, apply("where", condition, grad, 0.0), apply("where", condition, 0.0, grad)
    raise NotImplementedError(f"compiled formulas cannot differentiate {node.op}")
