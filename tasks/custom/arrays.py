"""The `arrays` task: the user's inputs and rotations in an .npz file, with no code."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...layers import InputError
from ..backbones.mlp import initialize_lazy_layers
from ..core.capabilities import SupportsDataDiscovery, SupportsGraphCapture
from ..core.devices import to_device
from ..core.metrics import Errors
from ..core.stages import Stage
from ..core.task import Dataset
from ..data.splits import get_batch_indices
from ..data.validation import validate_label_spread, validate_no_duplicates
from .joints import JointTask
from .npz import Arrays, load_arrays

_EVAL_BATCH_SIZE = 1024
_MAX_STATISTICS_SAMPLES = 20_000


class ArraysTask(JointTask, SupportsDataDiscovery, SupportsGraphCapture):
    """Your own inputs and rotations, in one .npz file."""

    name = "arrays"
    inputs = "arrays"
    default_backbone = "mlp"

    @classmethod
    def find_categories(cls, data: Path) -> list[str | None]:
        return [None] if data.suffix.lower() == ".npz" else []

    @classmethod
    def inspect(cls, config: Any, split: str) -> Dataset:
        dataset, arrays = load_arrays(config.data)
        train_rows, test_rows = arrays.select_rows(split, config.train_share)
        if len(train_rows) < 2 or not len(test_rows):
            raise InputError(f"{config.data}: split needs at least 2 training and 1 test sample")
        groups = np.intersect1d(arrays.groups[train_rows], arrays.groups[test_rows])
        duplicates = [f"the group {name} is on both sides of the split" for name in groups]
        digests = arrays.digests[train_rows], arrays.digests[test_rows]
        _, in_train, in_test = np.intersect1d(*digests, return_indices=True)
        for train_row, test_row in zip(train_rows[in_train], test_rows[in_test], strict=True):
            duplicates.append(f"the test inputs[{test_row}] is the training inputs[{train_row}]")
        dataset = replace(dataset, counts={**dataset.counts, "train": len(train_rows)})
        dataset = validate_no_duplicates(dataset, duplicates, config.repeats)
        return validate_label_spread(dataset, arrays.rotations[train_rows], config.narrow)

    @cached_property
    def layout(self) -> dict[str, list[int]]:
        inputs, rotations = self._arrays.inputs, self._arrays.rotations
        return {"inputs": list(inputs.shape[1:]), "joints": list(rotations.shape[1:-2])}

    def build_network(self, outputs: int) -> nn.Module:
        network = nn.Sequential(_Standardize(self.layout["inputs"]), self.backbone.build(outputs))
        return initialize_lazy_layers(network, self.layout["inputs"], self.config.seed)

    def initialize_weights(self, model: Any) -> None:
        rows, _ = self._rows
        stride = math.ceil(len(rows) / _MAX_STATISTICS_SAMPLES)
        model.network.inner[0].fit(torch.from_numpy(self._arrays.inputs[rows[::stride]]).double())

    def batches(self, stage: Stage, first_step: int) -> Iterator[tuple[Tensor, Tensor]]:
        rows, _ = self._rows
        for step in itertools.count(first_step):
            indices = get_batch_indices(step, len(rows), self.config.batch_size, self.config.seed)
            yield self._build_batch(rows[indices])

    def evaluate(self, model: Any) -> Errors:
        _, rows = self._rows
        rows = rows[self.to_score(len(rows))]
        chunks = np.split(rows, range(_EVAL_BATCH_SIZE, len(rows), _EVAL_BATCH_SIZE))
        return self.compute_errors(model, rows.tolist(), map(self._build_batch, chunks))

    def read_input(self, source: Any) -> Tensor:
        inputs, shape = super().read_input(source), tuple(self.layout["inputs"])
        if (inputs.shape or (1,)) != shape:
            raise InputError(
                f"one input must have shape {shape}, not {tuple(inputs.shape)}; pass several as a "
                "list, or call the model on a batch"
            )
        return inputs.view(shape)

    def _build_batch(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        inputs, rotations = self._arrays.inputs[rows], self._arrays.rotations[rows]
        return to_device(inputs, self.device), to_device(rotations, self.device)

    @cached_property
    def _arrays(self) -> Arrays:
        return load_arrays(self.config.data)[1]

    @cached_property
    def _rows(self) -> tuple[np.ndarray, np.ndarray]:
        return self._arrays.select_rows(self.split, self.config.train_share)


class _Standardize(nn.Module):
    """Standardizes each feature with its mean and standard deviation in the training samples."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: list[int]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("deviation", torch.ones(shape))

    def fit(self, inputs: Tensor) -> None:
        self.mean.copy_(inputs.mean(0))
        # A feature that is constant up to rounding is not scaled, which would amplify that noise.
        deviation = inputs.std(0)
        self.deviation.copy_(deviation.where(deviation > 1e-5 * inputs.abs().amax(0), 1))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) / self.deviation
