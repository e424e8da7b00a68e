"""All uses of torch's private API. Look here first when an upgrade breaks something."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map as tree_map


def is_eager() -> bool:
    """Return False while torch compiles, exports, traces or transforms: tensors hold no data."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


def is_batched(tensor: Tensor) -> bool:
    """Return whether vmap has wrapped `tensor`."""
    return torch._C._functorch.is_batchedtensor(tensor)


def has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def is_recomputing() -> bool:
    """Return whether non-reentrant activation checkpointing is recomputing a forward pass."""
    return torch._C._current_graph_task_id() >= 0 and has_saved_tensor_hooks()


def has_storage(tensor: Tensor) -> bool:
    """Return False for the batch of gradients that vmap passes to a backward pass."""
    return torch._C._has_storage(tensor)


def assert_async(condition: Tensor, message: str) -> None:
    """Assert `condition` without synchronizing the device, also within a compiled graph."""
    torch._assert_async(condition, message)


def list_cpu_allocations(profile: Any) -> list[int]:
    """Return the bytes of each allocation (positive) and release in `profile`, in time order."""
    events = (event for event in profile.kineto_results.events() if event.name() == "[memory]")
    return [size for _, size in sorted((event.start_ns(), event.nbytes()) for event in events)]


class UncastModule(nn.Module):
    """A module that moves with its model, but is not cast by `.half()` or `.float()`."""

    def move_to(self, device: torch.device) -> None:
        raise NotImplementedError

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        current = next(self.buffers()).device
        self.move_to(fn(torch.empty(0, dtype=torch.float32, device=current)).device)
        return self
