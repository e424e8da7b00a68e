"""Loads and validates a user's Dataset reproducibly, including its random augmentation."""

import random
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate

from ...layers import InputError
from ...layers.backends.torch_private import tree_leaves
from ...layers.geometry.spaces import Rotations
from ..data.caching import compute_fingerprint
from ..plugins.object_fingerprint import ObjectHasher

BatchPlan = Callable[[int], tuple[Sequence[int], int | None]]
"""Maps a batch index to the `rows` and `seed` of `SeededLoader.load_samples`."""

_SLOW_BATCH_S = 0.002
_DEFAULT_WORKER_COUNT = 2


class SeededLoader:
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        hasher = ObjectHasher(dataset)
        self.digest = hasher.digest  # It covers the Dataset's code and attributes.
        self._generators = hasher.generators

    def load_samples(self, rows: Sequence[int], seed: int | None) -> list[Any]:
        """Seed every generator that the Dataset may use, load `rows`, and restore torch's state.

        If `seed` is None, each row is its own seed, so that test samples ignore the batch size.
        """
        if seed is None:
            return [self.load_samples([row], row)[0] for row in rows]
        state = torch.get_rng_state()
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        for offset, generator in enumerate(self._generators, 1):
            _seed_generator(generator, seed + offset)
        try:
            get_items = getattr(self.dataset, "__getitems__", None)
            return get_items(rows) if get_items else [self.dataset[row] for row in rows]
        finally:
            torch.set_rng_state(state)

    def load_batches(
        self, plan: BatchPlan, indices: Iterable[int], worker_count: int | None
    ) -> Iterator[Any]:
        """Yield batches that do not depend on `worker_count`. None picks it by the loading time."""
        batches, remaining = _BatchDataset(self, plan), iter(indices)
        if worker_count is None:
            for count, index in enumerate(remaining, 1):
                start = time.perf_counter()
                batch = batches[index]
                is_slow = time.perf_counter() - start > _SLOW_BATCH_S
                yield batch
                if count == 3:  # The first two batches are a warm-up, so only this one decides.
                    worker_count = _DEFAULT_WORKER_COUNT if is_slow else 0
                    break
        # A worker that is not forked would lack the user's classes.
        if not worker_count or sys.platform != "linux":
            yield from map(batches.__getitem__, remaining)
            return
        yield from DataLoader(
            batches,
            batch_size=None,
            sampler=remaining,
            num_workers=worker_count,
            multiprocessing_context="fork",
            generator=torch.Generator(),  # The default generator is reserved for dropout.
        )


class _BatchDataset(torch.utils.data.Dataset):
    def __init__(self, loader: SeededLoader, plan: BatchPlan) -> None:
        self._loader = loader
        self._plan = plan

    def __getitem__(self, index: int) -> Any:
        return default_collate(self._loader.load_samples(*self._plan(index)))


def _seed_generator(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    else:
        generator.seed(seed % 2**32)


class Probe(NamedTuple):
    """The samples that were read before training, with a digest of each sample's inputs."""

    rows: Sequence[int]
    digests: list[str]
    rotations: np.ndarray

    @property
    def fingerprint(self) -> str:
        return compute_fingerprint(self.digests, self.rotations.tobytes())


def probe_dataset(loader: SeededLoader, rows: Sequence[int], split: str) -> Probe:
    """Read and validate the samples `rows`. `split` names the Dataset in error messages."""
    digests: list[str] = []
    labels: list[torch.Tensor] = []
    for row in rows:
        digest, label = _probe_sample(loader, row, split)
        if labels and label.shape != labels[0].shape:
            raise InputError(
                f"{split}[{row}] has rotations of shape {tuple(label.shape)}, but "
                f"{split}[{rows[0]}] has {tuple(labels[0].shape)}; all must have the same joints"
            )
        digests.append(digest)
        labels.append(label)
    rotations = torch.stack(labels)
    is_nonzero = rotations.square().sum((-1, -2)) > 0
    if (is_invalid := (Rotations().is_off_manifold(rotations) > 0) | ~is_nonzero).any():
        row = rows[int(is_invalid.nonzero()[0, 0])]
        raise InputError(f"{split}[{row}] has a matrix that is not a rotation")
    if _probe_sample(loader, rows[0], split)[0] != digests[0]:
        raise InputError(
            f"{split}[{rows[0]}] changes even under the same seed, so runs are not reproducible. "
            "Use torch, random, np.random, or a generator that is an attribute of the Dataset."
        )
    return Probe(rows, digests, rotations.numpy())


def _probe_sample(loader: SeededLoader, row: int, split: str) -> tuple[str, torch.Tensor]:
    """Return a digest of the sample's inputs, and its rotations."""
    try:
        batch = default_collate(loader.load_samples([row], None))
    except Exception as error:
        raise InputError(f"{split}[{row}] raised {type(error).__name__}: {error}") from error
    is_pair = isinstance(batch, list | tuple) and len(batch) == 2
    if not is_pair or getattr(batch[1], "shape", ())[-2:] != (3, 3) or batch[1].ndim not in (3, 4):
        raise InputError(
            f"{split}[{row}] must be a pair: the inputs, and rotations (3, 3) or (K, 3, 3). "
            "rotbench.layers converts other formats, as wxyz_to_matrix does."
        )
    return ObjectHasher(tree_leaves(batch[0])).digest, batch[1][0].float()
