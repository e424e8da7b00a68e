"""The base class of tasks whose samples have one rotation, or one for each of K joints."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...layers import Symmetry, geodesic_angle
from ...layers.symmetry import get_cached_symmetry
from ..core.capabilities import SupportsConstantBaseline, SupportsInitialization, SupportsPrediction
from ..core.config import TrialConfig
from ..core.constant_baseline import bypass_network, evaluate_mean_label
from ..core.metrics import ANGLE_METRICS, Errors, make_accuracy_metric
from ..core.stages import Stage
from ..core.task import Regressor, Score, Task
from ..data.shapes.symmetries import ExplicitSymmetryKey
from ..data.splits import TrainShare
from ..data.validation import ValidationPolicy


class JointConfig(TrialConfig):
    symmetry: ExplicitSymmetryKey = "none"
    train_share: TrainShare = 1.0
    repeats: ValidationPolicy = "refuse"
    narrow: ValidationPolicy = "refuse"


class JointTask(Task, SupportsPrediction, SupportsInitialization, SupportsConstantBaseline):
    """A batch is inputs and rotations (B, *joints, 3, 3), where `layout["joints"]` is [] or [K]."""

    Config = JointConfig
    metrics = (*ANGLE_METRICS[:2], *map(make_accuracy_metric, (5, 10, 30)))

    def build_network(self, outputs: int) -> nn.Module:
        return self.backbone.build(outputs)

    def build_model(self) -> Regressor:
        head = self.build_head()
        shape = (*self.layout["joints"], head.dim)
        return Regressor(_ReshapeOutput(self.build_network(math.prod(shape)), shape), head)

    def loss(self, model: Regressor, batch: Any, score: Score) -> Tensor:
        return super().loss(model, (*batch, self._symmetry), score)

    def evaluate_constant_baseline(self, model: Any, stage: Stage) -> Errors | None:
        with bypass_network(model, *self.layout["joints"], model.head.dim):
            return evaluate_mean_label(self, model, stage)

    def compute_errors(self, model: Any, rows: Sequence[int], batches: Iterable[Any]) -> Errors:
        """Score `batches`, which hold the samples `rows`. Each joint has its own error group."""
        angles = []
        for inputs, targets in batches:
            predictions, targets = model(inputs).double(), targets.double()
            if self._symmetry:
                targets = self._symmetry.nearest(predictions, targets)
            angles.append(geodesic_angle(predictions, targets).flatten())
        values = {"angle_deg": torch.cat(angles).rad2deg().cpu().numpy()}
        if not self.layout["joints"]:
            return Errors(list(map(str, rows)), values)
        (joint_count,) = self.layout["joints"]
        groups = [f"joint {joint:0{len(str(joint_count - 1))}}" for joint in range(joint_count)]
        names = [f"{row}/{joint}" for row in rows for joint in range(joint_count)]
        return Errors(names, values, groups * len(rows))

    @property
    def _symmetry(self) -> Symmetry | None:
        name = self.config.symmetry
        return None if name == "none" else get_cached_symmetry(name, self.device)


class _ReshapeOutput(nn.Module):
    def __init__(self, inner: nn.Module, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.inner = inner
        self._shape = shape

    def forward(self, inputs: Any) -> Tensor:
        outputs = self.inner(inputs)
        return outputs.reshape(len(outputs), *self._shape)
