"""What formulas need beyond arithmetic: a loop, a derivative, constants and full precision."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from .torch_private import has_saved_tensor_hooks, is_eager, tree_map


def iterate_until(
    step: Callable[[Tensor], Tensor],
    rescale: Callable[[Tensor], Tensor],
    is_last: Callable[[Tensor], Tensor],
    state: Tensor,
    max_steps: int,
) -> Tensor:
    """Iterate `rescale(step(state))`, which must be stationary after `is_last(state)` holds.

    Only Numba stops early: a GPU takes all `max_steps`, since a check would synchronize it.
    On tensors, where each operation is a launch, only every fifth step is rescaled.
    """
    if not isinstance(state, Tensor):
        from .tracer.symbolic import record_loop  # Lazy, because the tracer needs NumPy.

        return record_loop(lambda value: (rescale(step(value)), is_last(value)), state, max_steps)
    for remaining in reversed(range(max_steps)):
        state = step(state) if remaining % 5 else rescale(step(state))
    return state


def compute_vjp(
    function: Callable[[Tensor], Tensor], point: Tensor
) -> tuple[Tensor, Callable[[Tensor | float], Tensor]]:
    """Return `function(point)`, and its pullback, which maps a cotangent to that of `point`."""
    if not isinstance(point, Tensor):
        from .tracer.symbolic import record_vjp

        return record_vjp(function, point)
    if not is_eager():
        value, pullback = torch.func.vjp(function, point)[:2]
        return value, lambda grad: pullback(grad * torch.ones_like(value))[0]
    # torch.func would reject the old-style autograd Functions that users' losses often hold.
    with _force_autograd():
        leaf = point if point.requires_grad else point.detach().clone().requires_grad_()
        value = function(leaf)
    return value, lambda grad: torch.autograd.grad(
        value,
        leaf,
        grad * torch.ones_like(value),
        retain_graph=True,
        create_graph=point.requires_grad and torch.is_grad_enabled(),
    )[0]


def get_device_constant(build: Callable[[], Tensor], like: Tensor) -> Tensor:
    """Return `build()` with the device and dtype of `like`. Eager calls copy it there once."""
    if is_eager() and type(like) is Tensor:
        return _build_once(build, like.device, like.dtype)
    return build().to(like, non_blocking=True)


@cache
def _build_once(build: Callable[[], Tensor], device: torch.device, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False), torch.device("cpu"):
        return build().to(device, dtype)


@contextmanager
def _force_autograd() -> Iterator[None]:
    """Record a graph that can be differentiated immediately, whatever the caller's grad mode."""
    with ExitStack() as modes:
        if torch.is_inference_mode_enabled():
            modes.enter_context(torch.inference_mode(False))
            modes.enter_context(_CopyInferenceTensors())
        if has_saved_tensor_hooks():  # Activation checkpointing would drop the saved tensors.
            modes.enter_context(saved_tensors_hooks(Tensor.detach, lambda tensor: tensor))
        modes.enter_context(torch.enable_grad())
        yield


class _CopyInferenceTensors(torch.overrides.TorchFunctionMode):
    """Clones inference tensors, which autograd rejects and a user's loss may capture."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def copy(value: Any) -> Any:
            return value.clone() if isinstance(value, Tensor) and value.is_inference() else value

        return func(*tree_map(copy, args), **tree_map(copy, kwargs or {}))


def disable_autocast(x: Tensor) -> torch.autocast:
    return torch.autocast(x.device.type.replace("meta", "cpu"), enabled=False)
