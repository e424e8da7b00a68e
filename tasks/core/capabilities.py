"""Optional interfaces that a task declares by listing them as base classes beside `Task`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from ...layers import InputError
from .backbone import Backbone
from .metrics import Errors
from .stages import Stage


class SupportsPrediction:
    """Lets `predict` read the user's files. Without it, `predict` takes only prepared arrays.

    A task that only needs `read_input` may define it without this base class.

    Attributes:
        output_names: a name for each tensor that the model returns.
    """

    output_names: ClassVar[tuple[str, ...]] = ("rotation",)

    def read_input(self, source: Any) -> torch.Tensor:
        """Return one model input. By default, `source` is an array or a .npy file, unchanged."""
        if isinstance(source, str | os.PathLike):
            if Path(source).suffix.lower() != ".npy":
                raise InputError(f"{source}: this task's model reads only .npy files")
            source = np.load(source, allow_pickle=False)
        return torch.as_tensor(source, dtype=torch.float32)

    def list_input_caveats(self) -> list[str]:
        """Return the warnings that `predict` emits."""
        return []


class SupportsPreviews(ABC):
    """Lets `rotbench data check` draw a contact sheet of training samples."""

    @classmethod
    @abstractmethod
    def render_previews(cls, config: Any, count: int) -> list[tuple[str, np.ndarray]]:
        """Return up to `count` pairs of a caption and a uint8 image."""


class SupportsDataDiscovery(ABC):
    """Lets `rotbench data check` recognize this task from the layout of a path."""

    @classmethod
    @abstractmethod
    def find_categories(cls, data: Path) -> list[str | None]:
        """Return the categories at `data`, [None] if it has none, or [] for another layout."""


class SupportsGraphCapture:
    """Declares that a step runs no Python with side effects, so a CUDA graph can replay it.

    It has no effect in a trial that uses a plugin, since plugin code may have side effects.
    """


class SupportsInitialization:
    """Lets the shape or initial weights of a model depend on data or pretrained files.

    Attributes:
        layout: plain values that `build_model` derives from the data, such as a joint count.
            A saved model stores them, and is rebuilt without the data.
    """

    layout: Any = None

    def initialize_weights(self, model: Any) -> None:
        """Load pretrained weights or data statistics into a new model, before training."""


class SupportsConstantBaseline(ABC):
    """Replaces the default constant baseline, in which each head predicts its mean label."""

    @abstractmethod
    def evaluate_constant_baseline(self, model: Any, stage: Stage) -> Errors | None:
        """Return the errors of a prediction that ignores the input. `stage` is the last one."""


class SupportsExtraSplits(ABC):
    """Adds rows to the `errors` table after training."""

    @abstractmethod
    def evaluate_extra_splits(self, model: Any) -> Mapping[str, Errors]:
        """Return errors by split name. The names must differ from "test" and "validation"."""


class SelfContained:
    """Marks a task class that is pickled with its data and networks, as in `from_torch`.

    Workers do not call `inspect` again, since its fingerprint may differ between machines.

    Attributes:
        bundled_backbones: backbones that are registered together with the task.
    """

    bundled_backbones: ClassVar[tuple[type[Backbone], ...]] = ()


CAPABILITIES = (
    SupportsPrediction,
    SupportsPreviews,
    SupportsDataDiscovery,
    SupportsInitialization,
    SupportsConstantBaseline,
    SupportsExtraSplits,
)
"""The capabilities that a plugin can declare."""
