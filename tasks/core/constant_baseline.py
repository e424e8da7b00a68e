"""The constant baseline: a model that ignores its input and predicts the mean label."""

import copy
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ...layers import RotationLayer
from ...layers.backends.torch_private import tree_leaves
from ...layers.registry import DIRECTION, REPRESENTATIONS
from ...layers.validation import validate_target
from .metrics import Errors
from .stages import Stage
from .task import Task

_LABEL_COUNT = 256


def evaluate_mean_label(task: Task, model: nn.Module, stage: Stage) -> Errors | None:
    """Return the errors when each head predicts its mean target, or the identity without labels.

    Return None if `task.evaluate` calls no head.
    """
    targets = _collect_targets(task, model, stage)
    called_heads = []

    def replace_output(head: Any, inputs: Any, output: Tensor) -> Tensor:
        called_heads.append(head)
        return _compute_chordal_mean(targets[head], head, output).expand_as(output)

    with ExitStack() as hooks, torch.no_grad():
        for head in (module for module in model.modules() if isinstance(module, RotationLayer)):
            hooks.enter_context(head.register_forward_hook(replace_output))
        errors = task.evaluate(model.eval())
    return errors if called_heads else None


@contextmanager
def bypass_network(model: Any, *shape: int) -> Iterator[None]:
    """Replace a `Regressor`'s network by one that cheaply returns zeros (B, *shape)."""
    network, model.network = model.network, _ZeroNetwork(shape)
    try:
        yield
    finally:
        model.network = network


class _ZeroNetwork(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self._shape = shape

    def forward(self, inputs: Any) -> Tensor:
        first_tensor = next(leaf for leaf in tree_leaves(inputs) if isinstance(leaf, Tensor))
        return torch.zeros(len(first_tensor), *self._shape, device=first_tensor.device)


def _collect_targets(task: Task, model: nn.Module, stage: Stage) -> dict[Any, list[Tensor]]:
    """Return, by head, the targets that `task.loss` passes for the first `_LABEL_COUNT` samples."""
    targets, state = defaultdict(list), copy.deepcopy(model.state_dict())

    def record_target(head: RotationLayer, x: Tensor, target: Any = None, **options: Any) -> Tensor:
        if target is not None:
            shape = head.representation.space.shape
            targets[head].append(validate_target(target, options.get("order"), x.float(), shape))
        return x[..., 0]

    batch_count = math.ceil(_LABEL_COUNT / task.config.batch_size)
    for batch in itertools.islice(task.batches(stage, 0), batch_count):
        task.loss(model.train(), batch, record_target)
    model.load_state_dict(state)  # The forward passes updated BatchNorm's statistics.
    return targets


def _compute_chordal_mean(targets: list[Tensor], head: RotationLayer, output: Tensor) -> Tensor:
    """Return the chordal mean over samples, per joint if `output` has several."""
    shape = head.representation.space.shape
    mean = torch.cat(targets).mean(0).to(output) if targets else output.new_zeros(shape)
    if mean.shape != output.shape[1:]:
        mean = mean.reshape(-1, *shape).mean(0)
    if shape == DIRECTION.space.shape:
        return DIRECTION.decode(mean)
    return REPRESENTATIONS["9d"].decode((mean + 1e-6 * torch.eye(3).to(mean)).flatten(-2))
