"""Checks that tasks run before training: for invalid samples, data leakage and constant labels."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np

from ...layers.errors import InputError
from ...layers.names import resolve_name
from ..core.keys import Role, restrict_to
from ..core.task import Dataset

ValidationPolicy = Annotated[str, restrict_to("refuse", "allow"), Role.READING]
"""Selects whether a failed check stops the sweep or becomes a caveat."""
_MAX_LISTED_PROBLEMS = 10
_MIN_SPREAD_DEG = 5


class InvalidDataError(InputError):
    """Reports all `problems` of a data set at once, so that they can be fixed in one pass."""

    def __init__(self, problems: Sequence[str]) -> None:
        super().__init__(format_problems(problems))
        self.problems = tuple(problems)


def format_problems(problems: Sequence[str]) -> str:
    lines = list(problems[:_MAX_LISTED_PROBLEMS])
    if omitted_count := len(problems) - len(lines):
        lines.append(f"… and {omitted_count} more, which `rotbench data check` lists.")
    return "\n".join(lines)


def resolve_category(root: Path, name: str | None, available: Collection[str]) -> str:
    """Return the category that `name` refers to. It may be None if only one is `available`."""
    if name is None and len(available) != 1:
        raise InputError(f"category: {root} has several; choose from {', '.join(available)}")
    return resolve_name(f"category in {root}:", name or next(iter(available)), available)


def add_caveat(dataset: Dataset, caveat: str) -> Dataset:
    return replace(dataset, caveats=(*dataset.caveats, caveat))


def validate_no_duplicates(dataset: Dataset, duplicates: Sequence[str], policy: str) -> Dataset:
    """Apply `policy` to `duplicates`, each of which names a test sample and its training copy."""
    if not duplicates:
        return dataset
    finding = f"{len(duplicates)} test sample(s) of {dataset.category} duplicate training samples."
    if policy != "allow":
        remedy = "Remove them from one split, or set repeats=allow."
        raise InvalidDataError([f"{finding} {remedy}", *duplicates])
    return add_caveat(dataset, f"{finding} This inflates the scores. For example, {duplicates[0]}.")


def validate_label_spread(dataset: Dataset, rotations: np.ndarray, policy: str) -> Dataset:
    """Apply `policy` if `rotations` (N, ..., 3, 3) are nearly constant in every joint."""
    from scipy.spatial.transform import Rotation

    subsample = rotations[:: math.ceil(len(rotations) / 5000)]
    joints = map(Rotation.from_matrix, subsample.reshape(len(subsample), -1, 3, 3).swapaxes(0, 1))
    deviations = ((joint.mean().inv() * joint).magnitude() for joint in joints)
    spread_deg = np.rad2deg(max(np.quantile(angles, 0.9) for angles in deviations))
    if spread_deg > _MIN_SPREAD_DEG:
        return dataset
    finding = (
        f"The training labels of {dataset.category} barely vary: 90% are within "
        f"{spread_deg:.1f}° of their mean."
    )
    if policy != "allow":
        cause = "Radians in a column of degrees have this effect."
        raise InputError(f"{finding} {cause} If the labels are correct, set narrow=allow.")
    return add_caveat(dataset, finding)
