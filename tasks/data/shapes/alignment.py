"""Detection of shapes whose stored orientation differs from the rest of their category.

A rotation label is relative to the stored shape, so such shapes contradict the others' labels.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ....layers.errors import InputError
from ...core.task import Dataset
from ..caching import get_or_create_arrays
from ..validation import add_caveat
from .clouds import POSE_FREE, Clouds, load_category
from .registration import CUBE_ROTATIONS, find_aligning_rotations, register_to_neighbors

_MAX_CONFLICT_FRACTION = 0.15
# In smaller groups, even the nearest neighbors may be too dissimilar for a reliable result.
_MIN_SHAPE_COUNT, _MIN_TEST_SHAPE_COUNT = 30, 10
_ALIGNED_COSINE = np.cos(np.deg2rad(30))
_MATCH_MARGIN = 0.08  # Sampling noise does not explain a larger difference in grid distance.
_CLUSTER_DISTANCE = 0.1
_VERSION = 3


class AlignmentResult(NamedTuple):
    finding: str  # It is empty if the category is aligned.
    is_misaligned: np.ndarray  # Each training shape, then each test shape, has one entry.


def validate_alignment(dataset: Dataset, config: Any, axis: int | None = None) -> Dataset:
    """Apply the policy `config.unaligned`. If `axis` is given, only it must be aligned."""
    finding, is_misaligned = assess_alignment(config.data, config.category, axis)
    if not finding:
        return dataset
    finding = f"The shapes of {dataset.category} are not aligned: {finding}."
    if len(is_misaligned) < _MIN_SHAPE_COUNT:
        finding += " With so few shapes this may be chance; see `rotbench data check`."
    elif config.unaligned != "allow":
        remedy = "Make an aligned copy with `rotbench data align`"
        if assess_aligned_copy(config.data, config.category, axis)[1].finding:
            remedy = "Rotate or remove the shapes that `rotbench data check` marks"
        raise InputError(f"{finding} {remedy}, or set unaligned=allow.")
    return add_caveat(dataset, finding)


def assess_alignment(
    data: str | None, category: str | None, axis: int | None = None
) -> AlignmentResult:
    """Find the shapes that match most of their neighbors only after a rotation."""
    dataset, splits = load_category(data, category, POSE_FREE)
    clouds, train_count = _unpack_splits(splits), len(splits["train"].names)
    key = f"{dataset.fingerprint}-{_VERSION}"
    register = partial(register_to_neighbors, clouds, train_count)
    return _assess_pairs(get_or_create_arrays("headings", key, register), train_count, axis)


def assess_aligned_copy(
    data: str | None, category: str | None, axis: int | None = None
) -> tuple[np.ndarray, AlignmentResult]:
    """Return the rotation that `data align` applies to each shape, and the resulting alignment."""
    rotations = find_aligning_rotations(_unpack_splits(load_category(data, category)[1]))
    _, splits = load_category(data, category, POSE_FREE)
    clouds, train_count = _unpack_splits(splits), len(splits["train"].names)
    rotated = [cloud @ r.T for cloud, r in zip(clouds, rotations.astype(np.float32), strict=True)]
    return rotations, _assess_pairs(register_to_neighbors(rotated, train_count), train_count, axis)


def _unpack_splits(splits: dict[str, Clouds]) -> list[np.ndarray]:
    return splits["train"].unpack() + splits["test"].unpack()


def _assess_pairs(pairs: dict[str, Any], train_count: int, axis: int | None) -> AlignmentResult:
    neighbors, distances = pairs["similar"], pairs["distances"]
    if not neighbors.size:
        return AlignmentResult("", np.zeros(len(neighbors), bool))
    conflict_fractions = _find_conflicts(distances, pairs["diagonals"], axis).mean(1)
    indices, cluster_ids = np.arange(len(neighbors)), _cluster_shapes(neighbors, distances)
    groups = {"its shapes": indices}
    if len(indices) - train_count >= _MIN_TEST_SHAPE_COUNT:
        groups["its test shapes"] = indices[train_count:]
    for cluster_id in np.flatnonzero(np.bincount(cluster_ids) >= _MIN_SHAPE_COUNT):
        members = indices[cluster_ids == cluster_id]
        groups[f"a cluster of {len(members)} shapes"] = members
    findings = (
        f"{fraction:.0%} of the matches between {name} and similar training shapes need a "
        "rotation, so their labels contradict each other"
        for name, members in groups.items()
        if (fraction := conflict_fractions[members].mean()) > _MAX_CONFLICT_FRACTION
    )
    return AlignmentResult(next(findings, ""), conflict_fractions >= 0.5)


def _find_conflicts(distances: np.ndarray, diagonals: np.ndarray, axis: int | None) -> np.ndarray:
    """Return a mask (shapes, neighbors) of the pairs that clearly match only after a rotation."""
    cosines = (diagonals.sum(-1) - 1) / 2 if axis is None else diagonals[..., axis]
    best = distances.min(-1, keepdims=True)
    is_match = distances < np.maximum(2 * best, best + _MATCH_MARGIN)
    # Any box matches some other box on its side. Those matching rotations share no axis, so their
    # mean is zero, whereas the mean for a table or a bottle has norm 1.
    matches = is_match.reshape(*best.shape[:2], 2, len(CUBE_ROTATIONS))
    means = matches @ CUBE_ROTATIONS.reshape(-1, 9) / matches.sum(-1, keepdims=True).clip(1)
    is_distinct = (np.linalg.norm(means, axis=-1) > 0.9) | ~matches.any(-1)
    return is_distinct.all(-1) & ~(is_match & (cosines > _ALIGNED_COSINE)).any(-1)


def _cluster_shapes(neighbors: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return each shape's single-linkage cluster, which separates airplanes from chairs."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    is_close = distances.min(-1) < _CLUSTER_DISTANCE
    edges = np.ones(is_close.sum()), (is_close.nonzero()[0], neighbors[is_close])
    return connected_components(coo_array(edges, [len(neighbors)] * 2), directed=False)[1]
