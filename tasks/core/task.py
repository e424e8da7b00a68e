"""The interface between a task and the trainer."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ...layers import RotationLayer
from .backbone import Backbone
from .config import TrialConfig
from .metrics import ANGLE_METRICS, Errors, Metric
from .stages import Recipe, Stage


@dataclass(frozen=True)
class Dataset:
    """The description of the data that `Task.inspect` returns. It is stored with each trial.

    Args:
        fingerprint: a hash of the content of all the data, never of a path.
        category: the name of the data in tables.
        generated: whether the data is synthetic, which the tables then state.
        counts: the samples used and dropped, such as {"train": 889, "dropped: small": 12}.
        caveats: sentences that a reader of the scores must see.
        problems: a message for each invalid sample that was dropped, with its file.
        test_fingerprint: a hash of the test samples alone, so that trials which train on other
            data are still ranked together. It defaults to `fingerprint`.
    """

    fingerprint: str
    category: str | None = None
    generated: bool = False
    counts: Mapping[str, int] = field(default_factory=dict)
    caveats: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    test_fingerprint: str | None = None

    @property
    def summary(self) -> str:
        return ", ".join(f"{name} {count}" for name, count in self.counts.items())


Score = Callable[..., Tensor]
"""`score(head, x, ...)` is `head.loss(x, ...)`, and lets the trainer log diagnostics."""


class Task(ABC):
    """One trial's data, model and loss. Define `inspect`, `batches` and `evaluate`.

    Optional features, such as prediction from files, are separate base classes named `Supports…`.

    Attributes:
        name: the value of the key `task`.
        version: incremented when a built-in task's numbers change. A plugin's source is hashed.
        inputs: the input type of its backbones, such as "points".
        default_backbone: the name of the backbone to use if the sweep names none.
        Config: its keys, as a subclass of `TrialConfig`.
        metrics: summaries of the errors that `evaluate` gives. `ranked_by` names one.
        worst_errors: the errors assigned to a non-finite prediction or a diverged trial.
        has_targets: whether training has labels.
        offers: the names in the `data` that `loss` passes on, for losses that need them.
        config, backbone, device: the settings, the backbone and the device of this trial.
        split: "test", or "validation" in a search. The task must then hold out that split from
            its training data by object or sequence, train on the remainder, and use no test data.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    inputs: ClassVar[str]
    default_backbone: ClassVar[str]
    Config: ClassVar[type[TrialConfig]] = TrialConfig
    metrics: ClassVar[tuple[Metric, ...]] = ANGLE_METRICS
    ranked_by: ClassVar[str] = "median_deg"
    worst_errors: ClassVar[Mapping[str, float]] = {"angle_deg": 180.0}
    has_targets: ClassVar[bool] = True
    offers: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, config: Any, backbone: Backbone, head: RotationLayer, device: torch.device, split: str
    ) -> None:
        self.config, self.backbone, self.device, self.split = config, backbone, device, split
        self.representation, self._head = head.representation, head
        self.curve_limit: int | None = None

    @classmethod
    @abstractmethod
    def inspect(cls, config: Any, split: str) -> Dataset:
        """Validate the data and fill its caches. Raise InputError naming any invalid file.

        It may read only the keys that have a `Role` other than METHOD.
        """

    @abstractmethod
    def batches(self, stage: Stage, first_step: int) -> Iterator[Any]:
        """Yield batches on the device, each a function of only the seed, stage and step."""

    @abstractmethod
    def evaluate(self, model: Any) -> Errors:
        """Return the per-sample errors on `split`."""

    def to_score(self, count: int) -> np.ndarray:
        """Return the indices that `evaluate` must score: all `count`, or a subset for a curve."""
        return np.linspace(0, count - 1, min(count, self.curve_limit or count)).round().astype(int)

    def loss(self, model: Any, batch: Any, score: Score) -> Tensor:
        """Return the scalar to minimize.

        By default a batch is inputs, their rotations (B, 3, 3), and optionally their `Symmetry`.
        """
        inputs, targets, symmetry = (*batch, None)[:3]
        return score(model.head, model.network(inputs), targets, symmetry=symmetry).mean()

    def build_model(self) -> nn.Module:
        """Return all that is trained and saved. The trainer advances its heads' schedules."""
        head = self.build_head()
        return Regressor(self.backbone.build(head.dim), head)

    def build_head(self) -> RotationLayer:
        """Return a new layer with the trial's representation, gradient and loss."""
        return copy.deepcopy(self._head)

    def stages(self, model: nn.Module) -> list[Stage]:
        """Return the training stages. The default is one stage with the trial's `Recipe`."""
        return [Recipe.of(self.config).stage("train", self.config.steps, model.parameters())]


class Regressor(nn.Module):
    """The default model. Calling it on a batch of inputs gives rotations (B, 3, 3).

    Args:
        network: maps inputs to raw outputs (B, head.dim).
        head: the layer that decodes those outputs and computes their loss.
    """

    def __init__(self, network: nn.Module, head: RotationLayer) -> None:
        super().__init__()
        self.network = network
        self.head = head

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.network(inputs))
