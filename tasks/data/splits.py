"""Deterministic selection of holdout sets, training subsets and batches."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Annotated

import numpy as np
from pydantic import Field

from ...layers.errors import InputError
from ...layers.names import resolve_name
from ..core.keys import Role
from .caching import compute_fingerprint

TrainShare = Annotated[float, Field(gt=0, le=1), Role.TRAINING_DATA]
HOLDOUT_FRACTION = 0.15
SPLIT_NAMES = ("train", "validation", "test")
_ALIASES = {"training": "train", "testing": "test", "val": "validation", "valid": "validation"}
_SPLIT_COLUMNS = ("subset", "set", "partition", "fold", "is_train", "is_test", "train", "test")


def select_holdout(groups: Sequence[str] | np.ndarray) -> np.ndarray:
    """Return a mask of the held-out samples. Each group, such as an object, stays in one split."""
    names, group_indices = np.unique(np.asarray(groups), return_inverse=True)
    if len(names) < 2:
        raise InputError("a search needs two training objects or sequences, to hold one out")
    order = np.random.default_rng(0).permutation(len(names))
    return np.isin(group_indices, order[: max(1, round(HOLDOUT_FRACTION * len(names)))])


def select_train_subset(groups: Sequence[str], share: float) -> np.ndarray:
    """Return a mask that keeps `share` of the groups. Each subset contains all smaller ones."""
    if share == 1:
        return np.ones(len(groups), bool)
    names = sorted(set(groups), key=compute_fingerprint)
    if not (count := round(share * len(names))):
        raise InputError(f"train_share={share:g} leaves none of the {len(names)} training objects")
    return np.isin(groups, names[:count])


@lru_cache(maxsize=2)
def get_epoch_permutation(sample_count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([0, seed, epoch]).permutation(sample_count)


def get_batch_indices(step: int, sample_count: int, batch_size: int, seed: int) -> np.ndarray:
    """Return the sample indices for `step`. Each epoch drops its last, partial batch."""
    epoch, batch_index = divmod(step, max(1, sample_count // batch_size))
    start = batch_index * batch_size
    return get_epoch_permutation(sample_count, seed, epoch)[start : start + batch_size]


def parse_split_name(name: str) -> str:
    return resolve_name("split", name, SPLIT_NAMES, _ALIASES)


def find_split_column(columns: Mapping[str, Collection[str]]) -> str | None:
    """Return the name of the column that assigns splits, given each column's distinct values."""
    if "split" in columns:
        return "split"
    known = {*SPLIT_NAMES, *_ALIASES}
    values = {name: {value.lower() for value in column} for name, column in columns.items()}
    matches = [name for name in columns if name in _SPLIT_COLUMNS or len(values[name] & known) > 1]
    if len(matches) > 1 or any(values[name] - known for name in matches):
        raise InputError(
            f"{' or '.join(matches)} may say which samples to test. If so, rename it to split and "
            "use the values train, validation and test; if not, remove it"
        )
    return next(iter(matches), None)
