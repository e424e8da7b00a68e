"""The symmetry of each shape of a category, detected from its geometry or set by the user."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import AfterValidator, BeforeValidator

from ....layers.symmetry import Symmetry, normalize_symmetry_name
from ...core.devices import to_device
from ...core.keys import Role
from ..caching import cache_per_run, get_or_create_arrays
from ..meshes.categories import get_category_name
from ..parallel import map_in_threads
from .clouds import POSE_FREE, Clouds, load_category

DETECTION_VERSION = 2  # Increment it whenever the same shapes would get other symmetries.
_APPROXIMATE_KIND = "roughly order 2"


def _parse_symmetry_key(value: Any) -> str:
    name = str(value).strip().lower()
    try:
        return name if name in ("auto", "none") else normalize_symmetry_name(value)
    except ValueError as error:
        raise ValueError(f"{error}; nor is it auto or none") from None


SymmetryKey = Annotated[str, BeforeValidator(_parse_symmetry_key), Role.TEST_SET]
ExplicitSymmetryKey = Annotated[SymmetryKey, AfterValidator(lambda s: s.replace("auto", "none"))]
"""Treats "auto" as "none", for a task that has no geometry to detect a symmetry in."""


@dataclass(frozen=True, eq=False)
class Symmetries:
    """The fields of `DetectedSymmetry`, with one row per shape."""

    rotations: np.ndarray  # In (shapes, K, 3, 3), row i repeats its `counts[i]` rotations.
    counts: np.ndarray
    axes: np.ndarray
    kinds: np.ndarray

    def take(self, indices: np.ndarray) -> "Symmetries":
        return Symmetries(*(column[indices] for column in vars(self).values()))

    def discard(self, mask: np.ndarray) -> "Symmetries":
        """Return a copy in which the shapes in `mask` have no symmetry."""
        rotations, counts, axes, kinds = (column.copy() for column in vars(self).values())
        rotations[mask], counts[mask], axes[mask], kinds[mask] = np.eye(3), 1, 0, ""
        return Symmetries(rotations, counts, axes, kinds)

    def get_batch(self, indices: np.ndarray, device: torch.device) -> Symmetry | None:
        """Return the symmetry of the shapes at `indices`, or None if none of them has one."""
        count, axes = self.counts[indices].max(), self.axes[indices]
        if count == 1 and not axes.any():
            return None
        rotations = to_device(self.rotations[indices, :count], device)
        return Symmetry(rotations, to_device(axes, device) if axes.any() else None)


@cache_per_run(8)
def load_symmetries(data: str | None, category: str | None, symmetry: str) -> dict[str, Symmetries]:
    """Return the symmetries of each split, for the given value of the sweep key `symmetry`."""
    dataset, splits = load_category(data, category, POSE_FREE)
    if symmetry != "auto":
        return {split: _broadcast_symmetry(symmetry, len(splits[split].names)) for split in splits}
    detected, categories = {}, {}
    for split, clouds in splits.items():
        detected[split] = _detect_all(f"{dataset.fingerprint}-{split}-{DETECTION_VERSION}", clouds)
        categories[split] = np.array([get_category_name(name) for name in clouds.names])
    # A sparse chair can pass for approximately symmetric, so an approximate symmetry is kept only
    # in a category where at least half of the training shapes have a strict one.
    is_strict = ~np.isin(detected["train"].kinds, ["", _APPROXIMATE_KIND])
    train_categories = categories["train"]
    trusted = [c for c in set(train_categories) if is_strict[train_categories == c].mean() >= 0.5]
    for split, symmetries in detected.items():
        is_approximate = symmetries.kinds == _APPROXIMATE_KIND
        detected[split] = symmetries.discard(is_approximate & ~np.isin(categories[split], trusted))
    return detected


def count_symmetries(splits: dict[str, Symmetries]) -> dict[str, int]:
    """Count the shapes with each kind of symmetry, most frequent first, for `Dataset.counts`."""
    counts = Counter(kind for split in splits.values() for kind in split.kinds.tolist() if kind)
    return {f"symmetry {kind}": count for kind, count in counts.most_common()}


def _detect_all(cache_key: str, clouds: Clouds) -> Symmetries:
    def detect() -> dict[str, np.ndarray]:
        from ..symmetry.detection import detect_symmetry  # A cache hit avoids importing Numba.

        results = list(map_in_threads(detect_symmetry, clouds.unpack()))
        counts = np.array([len(result.rotations) for result in results])
        padded = [np.resize(result.rotations, (counts.max(), 3, 3)) for result in results]
        axes = np.array([result.axis for result in results], np.float32)
        kinds = np.array([_APPROXIMATE_KIND if r.is_approximate else r.kind for r in results])
        return vars(Symmetries(np.array(padded, np.float32), counts, axes, kinds))

    return Symmetries(**get_or_create_arrays("symmetries", cache_key, detect))


def _broadcast_symmetry(name: str, shape_count: int) -> Symmetries:
    rotations, axis = Symmetry(torch.eye(3)[None]) if name == "none" else Symmetry.parse(name)
    axis_array = np.zeros(3, np.float32) if axis is None else axis.float().numpy()
    row = (rotations.float().numpy(), len(rotations), axis_array, "")
    return Symmetries(*(np.broadcast_to(value, (shape_count, *np.shape(value))) for value in row))
