"""`from_torch`, which builds a task from the user's Datasets and network."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ...layers import InputError
from ...layers.backends.torch_private import tree_map
from ..core.backbone import Backbone
from ..core.capabilities import SelfContained
from ..core.devices import to_device
from ..core.metrics import Errors
from ..core.stages import Stage
from ..core.task import Dataset, Task
from ..data.caching import cache_per_run, compute_fingerprint
from ..data.splits import HOLDOUT_FRACTION, get_batch_indices, select_holdout, select_train_subset
from ..data.validation import validate_label_spread, validate_no_duplicates
from .joints import JointTask
from .loading import Probe, SeededLoader, probe_dataset

Builder = Callable[[int], nn.Module]
_MAX_PROBED_TRAIN_SAMPLES = 2000
_RANDOM_SPLIT_CAVEAT = (
    f"A search validates on a random {HOLDOUT_FRACTION:.0%} of the training samples. If several "
    "come from one object, person or sequence, pass a validation set to from_torch."
)


def from_torch(
    name: str,
    *,
    train: Any,
    test: Any,
    network: Builder | Mapping[str, Builder],
    validation: Any = None,
    workers: int | None = None,
    **defaults: Any,
) -> type[Task]:
    """Build a task from your data and network, to pass to `run` among its `plugins`.

    Args:
        name: the value of the key `task`.
        train, test: torch Datasets with a length. A sample is a pair: the inputs, which are a
            tensor or a dict or tuple of tensors, and rotations (3, 3) or (K, 3, 3).
        network: `network(outputs)` builds an `nn.Module` from a batch of inputs to (B, outputs).
            For a dict of such functions, the dict's keys are the values of `backbone`.
        validation: the Dataset that a search scores; by default, a subset of `train`.
        workers: the number of loader processes, on Linux. By default, two if loading is slow.
        defaults: default values for keys such as `steps`, `batch_size` and `lr`.
    """
    splits = {"train": train, "test": test}
    if validation is not None:
        splits["validation"] = validation
    for split, dataset in splits.items():
        if isinstance(dataset, torch.utils.data.DataLoader):
            splits[split] = dataset = dataset.dataset
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and len(dataset)):
            raise InputError(f"{split} must be a nonempty Dataset with __len__ and __getitem__")
    if unknown_keys := defaults.keys() - TorchTask.Config.model_fields.keys():
        raise InputError(f"from_torch has no argument or key {min(unknown_keys)!r}")
    builders = network if isinstance(network, Mapping) else {f"{name}-network": network}
    if any(isinstance(build, nn.Module) or not callable(build) for build in builders.values()):
        raise InputError("network must be a function of the number of outputs, such as your class")
    backbones = tuple(_make_backbone(*pair, name, defaults) for pair in builders.items())

    class UserTask(TorchTask):
        default_backbone = backbones[0].name
        bundled_backbones = backbones
        worker_count = workers

    UserTask.name = UserTask.inputs = name
    UserTask.splits = splits
    return UserTask


def _make_backbone(name: str, builder: Builder, task_name: str, defaults: Any) -> type[Backbone]:
    class UserBackbone(Backbone):
        inputs = task_name

        def build(self, outputs: int) -> nn.Module:
            return builder(outputs)

    UserBackbone.name, UserBackbone.defaults = name, defaults
    return UserBackbone


class TorchTask(JointTask, SelfContained):
    splits: ClassVar[dict[str, Any]]  # The plugin's code fingerprint skips this attribute by name.
    worker_count: ClassVar[int | None]

    @classmethod
    def inspect(cls, config: Any, split: str) -> Dataset:
        probed_split = split if split in cls.splits else "test"
        train, test = _probe_split(cls, "train"), _probe_split(cls, probed_split)
        if train.rotations.shape[1:] != test.rotations.shape[1:]:
            raise InputError(f"train and {probed_split} have different numbers of joints")
        train_rows, _ = _select_rows(cls, split, config.train_share)
        if len(train_rows) < 2:
            raise InputError(f"train needs at least 2 samples, but has {len(train_rows)}")
        # The digest of the Dataset's code and attributes covers the samples that were not probed.
        digest = _get_loader(cls, "train").digest
        dataset = Dataset(
            compute_fingerprint(digest, train.fingerprint, test.fingerprint),
            cls.name,
            counts={"train": len(train_rows), probed_split: len(test.rows)},
            caveats=() if split == probed_split else (_RANDOM_SPLIT_CAVEAT,),
            test_fingerprint=test.fingerprint,
        )
        originals = dict(zip(train.digests, train.rows, strict=True))
        duplicates = [
            f"{probed_split}[{row}] has the inputs of train[{originals[digest]}]"
            for row, digest in zip(test.rows, test.digests, strict=True)
            if digest in originals
        ]
        dataset = validate_no_duplicates(dataset, duplicates, config.repeats)
        return validate_label_spread(dataset, train.rotations, config.narrow)

    @cached_property
    def layout(self) -> dict[str, list[int]]:
        ((_, rotations),) = _get_loader(type(self), "train").load_samples([0], 0)
        return {"joints": list(np.shape(rotations)[:-2])}

    def batches(self, stage: Stage, first_step: int) -> Iterator[Any]:
        config = self.config
        rows, _ = _select_rows(type(self), self.split, config.train_share)

        def plan_batch(step: int) -> tuple[list[int], int]:
            indices = get_batch_indices(step, len(rows), config.batch_size, config.seed)
            return rows[indices].tolist(), int(compute_fingerprint(config.seed, step)[:15], 16)

        loader, steps = _get_loader(type(self), "train"), itertools.count(first_step)
        return map(self._to_device, loader.load_batches(plan_batch, steps, self.worker_count))

    def evaluate(self, model: Any) -> Errors:
        _, eval_rows = _select_rows(type(self), self.split, self.config.train_share)
        rows, size = eval_rows[self.to_score(len(eval_rows))].tolist(), self.config.batch_size
        loader = _get_loader(type(self), self.split if self.split in self.splits else "train")
        starts = range(0, len(rows), size)
        batches = loader.load_batches(
            lambda start: (rows[start : start + size], None), starts, self.worker_count
        )
        return self.compute_errors(model, rows, map(self._to_device, batches))

    def read_input(self, source: Any) -> Any:
        """Read a .npy file, or the inputs of one sample as the Dataset returns them."""
        is_file = isinstance(source, str | os.PathLike)
        return super().read_input(source) if is_file else tree_map(torch.as_tensor, source)

    def _to_device(self, batch: Any) -> tuple[Any, Tensor]:
        def move(value: Any) -> Any:
            return to_device(value, self.device) if isinstance(value, Tensor) else value

        inputs, rotations = batch
        return inputs if self.device.type == "cpu" else tree_map(move, inputs), move(rotations)


@cache_per_run(8)
def _get_loader(task: Any, split: str) -> SeededLoader:
    return SeededLoader(task.splits[split])


@cache_per_run(8)
def _probe_split(task: Any, split: str) -> Probe:
    """Probe evenly spaced training samples, or all samples of another split."""
    size = len(task.splits[split])
    count = min(size, _MAX_PROBED_TRAIN_SAMPLES) if split == "train" else size
    rows = np.linspace(0, size - 1, count).round().astype(int).tolist()
    return probe_dataset(_get_loader(task, split), rows, split)


@cache_per_run(8)
def _select_rows(task: Any, split: str, train_share: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a trial's training rows and evaluation rows."""
    train_rows = np.arange(len(task.splits["train"]))
    if split in task.splits:
        eval_rows = np.arange(len(task.splits[split]))
    else:
        is_held_out = select_holdout(train_rows)
        train_rows, eval_rows = train_rows[~is_held_out], train_rows[is_held_out]
    return train_rows[select_train_subset(train_rows.astype(str).tolist(), train_share)], eval_rows
