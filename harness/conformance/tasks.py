"""Conformance checks for backbones and tasks, and the two-step trials that they run."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from ...layers import InputError
from ...layers.backends.torch_private import tree_leaves
from ...sweeps.identity import get_code_version
from ...sweeps.resolve import Resolver
from ...tasks import Backbone, Task, TrialConfig
from ...tasks.core.metrics import get_score_sign
from ...tasks.registry import has_custom_loss_names, supports_task
from ..training.trainer import TrainingOutcome, initialize_model, train_task
from .methods import Check


@dataclass(frozen=True)
class SmokeTrialRunner:
    resolver: Resolver
    overrides: dict[str, str]
    """The command line's KEY=VALUE settings, such as the data that a task needs."""

    def build_task(self, split: str = "test", **settings: Any) -> Task:
        trial = self.resolver.build_trial(self._resolve_config(settings), split)
        return self.resolver.registry.build_task(trial.config, torch.device("cpu"), split)

    def train(self, **settings: Any) -> TrainingOutcome:
        task = self.build_task(**settings)
        return train_task(task, get_code_version(self.resolver.registry, task.config))

    def is_reproducible(self, **settings: Any) -> bool:
        """Train twice with the first task and gradient compatible with `settings`, and compare."""
        registry, conflicts = self.resolver.registry, []
        for task, gradient in itertools.product(registry.tasks, ("rpmg", "autograd")):
            candidate = {"task": task, "gradient": gradient} | settings
            config = self._resolve_config(candidate)
            if "task" not in settings and not config.gradient:
                continue  # A task without a rotation layer would not exercise the component.
            if conflict := registry.find_conflict(config):
                conflicts.append(conflict)
                continue
            first, second = self.train(**candidate), self.train(**candidate)
            return first.status == "done" and first.history.curves == second.history.curves
        raise InputError(conflicts[0])

    def _resolve_config(self, settings: dict[str, Any]) -> TrialConfig:
        return self.resolver.resolve_config({"steps": 2} | settings | self.overrides)


def build_backbone_checks(backbone: Backbone, runner: SmokeTrialRunner) -> Iterator[Check]:
    registry = runner.resolver.registry
    tasks = [name for name, task in registry.tasks.items() if supports_task(backbone, task)]

    def initialize_weights(output_count: int) -> list[torch.Tensor]:
        torch.manual_seed(0)
        return list(backbone.build(output_count).parameters())

    def check_trunk() -> bool:
        pairs = zip(initialize_weights(4), initialize_weights(9), strict=True)
        return all(torch.equal(a, b) for a, b in pairs if a.shape == b.shape)

    yield f"some task has inputs = {backbone.inputs!r}", lambda: tasks
    yield "the trunk's initial weights do not depend on the output size", check_trunk
    if tasks:
        check = partial(runner.is_reproducible, task=tasks[0], backbone=backbone.name)
        yield f"trains on {tasks[0]} reproducibly", check


def build_task_checks(task_class: type[Task], runner: SmokeTrialRunner) -> Iterator[Check]:
    build_task = partial(runner.build_task, task=task_class.name)

    def load(first_step: int = 0, count: int = 1, **settings: Any) -> list[Any]:
        task = build_task(**settings)
        last_stage = task.stages(initialize_model(task))[-1]
        return list(itertools.islice(task.batches(last_stage, first_step), count))

    def evaluate(split: str = "test", **settings: Any) -> list[Any]:
        with torch.no_grad():
            errors = build_task(split, **settings).evaluate(initialize_model(build_task()).eval())
        return [list(errors.samples), dict(errors.values)]

    def check_error_names() -> bool:
        task, names = build_task(), evaluate()[1].keys()
        get_score_sign(task)  # It raises if `ranked_by` is not a metric.
        return {metric.error for metric in task.metrics} <= names == task.worst_errors.keys()

    def check_validation_split() -> bool:
        return not _is_equal(evaluate()[1], evaluate("validation")[1])

    def check_loss_key() -> bool:
        if build_task().config.gradient is None:
            return True
        runs = (runner.train(task=task_class.name, loss=loss) for loss in ("l2", "geodesic"))
        return not _is_equal(*(run.history.curves for run in runs))

    yield "evaluate gives the errors that metrics and worst_errors name", check_error_names
    yield "batches resume from any step", lambda: _is_equal(load(count=2)[1:], load(first_step=1))
    yield "batches change with the step", lambda: not _is_equal(*load(count=2))
    yield "batches change with the seed", lambda: not _is_equal(load(), load(seed=1))
    yield "batches ignore the method", lambda: _is_equal(load(), load(representation="6d"))
    yield "the seed does not change the test set", lambda: _is_equal(evaluate(), evaluate(seed=1))
    yield "validation is not the test set", check_validation_split
    yield "trains reproducibly", partial(runner.is_reproducible, task=task_class.name)
    uses_registered_losses = task_class.has_targets and not has_custom_loss_names(task_class)
    if uses_registered_losses and "loss" not in runner.overrides:
        yield "the key loss takes effect", check_loss_key


def _is_equal(first: Any, second: Any) -> bool:
    """Return whether two nested structures of tensors have equal leaves."""
    left, right = tree_leaves(first), tree_leaves(second)
    return len(left) == len(right) and all(map(np.array_equal, left, right))
