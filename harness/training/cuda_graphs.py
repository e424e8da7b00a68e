"""Replays a whole training step as a CUDA graph, which replaces hundreds of launches by one."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ...layers.backends.torch_private import tree_leaves, tree_map
from ...layers.errors import SlowFallbackWarning
from ...sweeps.identity import CodeVersion
from ...tasks import Stage, Task
from ...tasks.core.capabilities import SupportsGraphCapture

_WARM_UP_STEPS = 3
"""These eager steps build the kernels and the optimizer's state, which a capture cannot do."""
_MAX_GRAPH_COUNT = 16


class CudaGraphBackend:
    """The CUDA calls that graph replay needs. Tests replace them to run without a GPU."""

    @cached_property
    def _stream(self) -> Any:
        return torch.cuda.Stream()

    def supports_device(self, device: torch.device) -> bool:
        return device.type == "cuda"

    @contextmanager
    def use_capture_stream(self) -> Iterator[None]:
        """Run the block on the stream that will capture, as torch requires of warm-up steps."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.current_stream().wait_stream(self._stream)

    def capture(self, step: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """Capture `step` without running it. Return its replay function and output tensor."""
        graph = torch.cuda.CUDAGraph()
        # "thread_local" lets other threads keep loading batches.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            result = step()
        return graph.replay, result


def can_use_cuda_graphs(task: Task, stage: Stage, code_version: CodeVersion) -> bool:
    """Return True if every component of the stage's step can be captured."""
    return (
        not code_version.has_plugins  # A plugin may keep counters or draw random numbers in Python.
        and task.backbone.supports_graph_capture
        and isinstance(task, SupportsGraphCapture)
        and stage.follows_recipe
        and not task.config.compile
        and CudaGraphBackend().supports_device(task.device)
    )


class CudaGraphStep:
    """Calls `step(batch)` for the first few batches of each shape, and then replays it.

    Every value that changes between steps, including the learning rate, must be a device tensor.
    """

    def __init__(self, step: Callable[[Any], Tensor], stage: Stage, device: torch.device) -> None:
        self._step, self._groups = step, stage.optimizer.param_groups
        self._backend = CudaGraphBackend()
        self._step_counts: Counter[str] = Counter()
        self._graphs: dict[str, tuple[Callable[[], None], Any, Tensor]] = {}
        self._is_disabled = os.environ.get("ROTBENCH_CUDA_GRAPHS") == "0"
        self.replay_count = 0
        for group in self._groups:
            group["lr"] = torch.full((), group["lr"], device=device)

    def __call__(self, batch: Any) -> Tensor:
        shapes = repr(tree_map(lambda leaf: getattr(leaf, "shape", leaf), batch))
        if shapes not in self._graphs:
            if self._is_disabled or len(self._graphs) == _MAX_GRAPH_COUNT:
                return self._step(batch)
            self._step_counts[shapes] += 1
            if self._step_counts[shapes] <= _WARM_UP_STEPS:
                with self._backend.use_capture_stream():
                    return self._step(batch)
            if not self._capture(shapes, batch):
                return self._step(batch)
        replay, inputs, loss = self._graphs[shapes]
        for static_input, value in zip(tree_leaves(inputs), tree_leaves(batch), strict=True):
            if isinstance(static_input, Tensor):
                static_input.copy_(value)
        replay()
        self.replay_count += 1
        return loss.clone()

    def _capture(self, shapes: str, batch: Any) -> bool:
        inputs = tree_map(lambda leaf: leaf.clone() if isinstance(leaf, Tensor) else leaf, batch)
        self._set_capturable(True)
        try:
            replay, loss = self._backend.capture(lambda: self._step(inputs))
            self._graphs[shapes] = replay, inputs, loss
        except RuntimeError as error:
            message = f"rotbench falls back to slower eager steps: {error}"
            warnings.warn(message, SlowFallbackWarning, stacklevel=1)
            self._is_disabled = True
        self._set_capturable(False)
        return not self._is_disabled

    def _set_capturable(self, is_capturable: bool) -> None:
        """Set the flag that Adam requires during a capture. It does not change the fused step."""
        for group in self._groups:
            if "capturable" in group:
                group["capturable"] = is_capturable
