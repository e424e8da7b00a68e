"""The sweep keys and data checks of every task that rotates the shapes of a category."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from ...core.config import TrialConfig
from ...core.keys import Role, restrict_to
from ...core.task import Dataset
from ..caching import compute_fingerprint, get_or_create_arrays
from ..rotation_sampling import MaxAngle
from ..validation import validate_no_duplicates
from .alignment import validate_alignment
from .clouds import POSE_FREE, POSE_FREE_RADIUS, UPRIGHT_BOX, load_category
from .symmetries import DETECTION_VERSION, SymmetryKey, count_symmetries, load_symmetries

UPRIGHT_CAVEAT = (
    "As published, each shape is centred on its upright bounding box, which gives away part of "
    "the answer. A shape whose pose is really unknown scores far worse."
)
_SIGNATURE_QUANTILES = np.linspace(0.02, 0.98, 25)
# This is well above the rounding error of a text file, and a tenth of the effect of resampling.
_DUPLICATE_TOLERANCE = 3e-4 * POSE_FREE_RADIUS


class ShapeConfig(TrialConfig):
    normalisation: Annotated[str, restrict_to(POSE_FREE, UPRIGHT_BOX), Role.TEST_SET] = POSE_FREE
    symmetry: SymmetryKey = "auto"
    max_angle: MaxAngle = 180.0


def get_shape_caveats(config: ShapeConfig) -> list[str]:
    return [UPRIGHT_CAVEAT] if config.normalisation == UPRIGHT_BOX else []


def validate_shapes(dataset: Dataset, config: Any, axis: int | None = None) -> Dataset:
    """Check for duplicate and misaligned shapes. If `axis` is given, only it must be aligned."""
    if dataset.generated:
        return dataset
    duplicates = find_duplicate_shapes(config.data, config.category)
    dataset = validate_no_duplicates(dataset, duplicates, config.repeats)
    return validate_alignment(dataset, config, axis)


def add_symmetry_counts(dataset: Dataset, config: ShapeConfig) -> Dataset:
    """With `symmetry=auto`, add the detected symmetries and the detector's version to `dataset`."""
    if config.symmetry != "auto":
        return dataset
    symmetries = load_symmetries(config.data, config.category, "auto")
    return replace(
        dataset,
        fingerprint=compute_fingerprint(dataset.fingerprint, DETECTION_VERSION),
        test_fingerprint=compute_fingerprint(dataset.test_fingerprint, DETECTION_VERSION),
        counts={**dataset.counts, **count_symmetries(symmetries)},
    )


def find_duplicate_shapes(data: str | None, category: str | None) -> list[str]:
    """Describe each test shape that copies a training shape, in any pose, unit or file format."""
    dataset, splits = load_category(data, category, POSE_FREE)

    def match_signatures() -> dict[str, np.ndarray]:
        from scipy.spatial import KDTree

        train, test = (list(map(_compute_signature, clouds.unpack())) for clouds in splits.values())
        _, indices = KDTree(train).query(test, p=np.inf, distance_upper_bound=_DUPLICATE_TOLERANCE)
        return {"originals": indices}

    originals = get_or_create_arrays("repeats", dataset.fingerprint, match_signatures)["originals"]
    train_names = splits["train"].names
    return [
        f"the test shape {name} is the training shape {train_names[index]}"
        for name, index in zip(splits["test"].names, originals, strict=True)
        if index < len(train_names)
    ]


def _compute_signature(cloud: np.ndarray) -> np.ndarray:
    radii = np.sort(np.linalg.norm(cloud, axis=1))
    return radii[(_SIGNATURE_QUANTILES * len(radii)).astype(int)]
