"""The records that training accumulates. Checkpoints store their fields by name."""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...layers import RotationLayer
from ...tasks import Errors, Score, Task
from ...tasks.core.metrics import get_score_sign

CurvePoint = tuple[int, str, str, float]
"""A step, a split, a metric name and a value."""
Evaluation = tuple[Errors, dict[str, float]]
"""The per-sample errors and the metrics that summarize them."""
_DIAGNOSED_STEPS_PER_STAGE = 50


@dataclass
class History:
    """A trial's progress. It holds only tensors and plain values, as a checkpoint requires."""

    curves: list[CurvePoint] = field(default_factory=list)
    steps: int = 0
    skipped_steps: int = 0
    """The steps of shared stages that were loaded from the cache."""
    replayed_steps: int = 0
    """The steps that ran as a CUDA graph since the trial last started."""
    train_s: float = 0.0
    """The time spent in training steps, excluding evaluation."""
    best: dict[str, Any] = field(default_factory=dict)
    """The weights and scores of the best step in `Stage.candidates` so far."""

    def skip_to(self, step: int) -> None:
        self.skipped_steps += step - self.steps
        self.steps = step

    def update_best(self, task: Task, model: nn.Module, evaluation: Evaluation) -> None:
        errors, metrics = evaluation
        score = get_score_sign(task) * metrics[task.ranked_by]
        if not self.best or score < self.best["score"]:
            self.best = {
                "score": score,
                "metrics": metrics,
                "samples": list(map(str, errors.samples)),
                "values": {name: values.tolist() for name, values in errors.values.items()},
                "model": copy.deepcopy(model.state_dict()),
            }

    def restore_best(self, model: nn.Module) -> Evaluation | None:
        """Load the best candidate into `model` and return its evaluation, if there is one."""
        if not self.best:
            return None
        model.load_state_dict(self.best["model"])
        arrays = {name: np.array(values) for name, values in self.best["values"].items()}
        return Errors(self.best["samples"], arrays), self.best["metrics"]


@dataclass
class TrainingLog:
    """Running means of the loss and diagnostics. The sums stay on the device until read."""

    sums: dict[str, Tensor] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)

    def add(self, name: str, value: Tensor) -> None:
        self.sums[name] = value.detach() + self.sums[name] if name in self.sums else value.detach()
        self.counts[name] = self.counts.get(name, 0) + 1

    def compute_mean(self, name: str) -> float:
        return float(self.sums[name]) / self.counts[name]

    def pop_means(self) -> list[tuple[str, float]]:
        means = [(name, self.compute_mean(name)) for name in self.sums]
        self.sums, self.counts = {}, {}
        return means

    def select_score(self, step: int, step_count: int) -> Score:
        """Return the `score` for `Task.loss`. At regular steps it also logs diagnostics."""
        is_diagnosed = (step + 1) % max(1, step_count // _DIAGNOSED_STEPS_PER_STAGE) == 0
        return self._score_and_diagnose if is_diagnosed else RotationLayer.loss

    def _score_and_diagnose(self, head: RotationLayer, *args: Any, **kwargs: Any) -> Tensor:
        loss = head.loss(*args, **kwargs)
        length, goal_angle, out_of_reach = head.diagnose(*args, **kwargs)
        self.add("output_length", length.mean())
        if goal_angle is not None:
            self.add("goal_angle_deg", goal_angle.mean().rad2deg())
        if out_of_reach is not None:
            self.add("goal_out_of_reach", out_of_reach.to(torch.float32).mean())
        return loss
