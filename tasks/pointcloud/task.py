"""The base class of the point cloud tasks, whose samples are randomly rotated shapes."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ...layers import Symmetry
from ..core.capabilities import (
    SupportsConstantBaseline,
    SupportsGraphCapture,
    SupportsPrediction,
    SupportsPreviews,
)
from ..core.constant_baseline import bypass_network, evaluate_mean_label
from ..core.devices import multiply_exactly, to_device
from ..core.keys import Integer, Role, restrict_to
from ..core.metrics import Errors
from ..core.stages import Stage
from ..core.task import Dataset, Regressor, Task
from ..data.meshes.categories import get_category_name
from ..data.meshes.reading import convert_to_shape
from ..data.rotation_sampling import DISTRIBUTIONS, random_rotations
from ..data.shapes.alignment import assess_alignment
from ..data.shapes.clouds import (
    CLOUD_SIZE,
    POSE_FREE,
    load_category,
    normalize_pose_free,
    sample_cloud,
)
from ..data.shapes.inspection import ShapeConfig, add_symmetry_counts, get_shape_caveats
from ..data.shapes.symmetries import load_symmetries
from ..data.splits import TrainShare, select_holdout, select_train_subset
from ..data.validation import ValidationPolicy
from ..data.visualization import draw_cloud_prediction
from .sampling import ShapePool, subsample_points

_MAX_DRAWN_POINT_COUNT = 1024
_PREVIEW_SIZE = 96
_SAMPLES_PER_CHUNK = 1024
_EVAL_POINTS_PER_CPU_BATCH = 8192
# These prefixes of RNG seeds keep the streams independent of each other and of a trial's seed.
_TRAIN_STREAM, _EVAL_POSE_STREAM, _EVAL_POINT_STREAM = range(3)


class CloudConfig(ShapeConfig):
    points: Integer = Field(1024, ge=4, le=CLOUD_SIZE)
    sampling: Annotated[str, restrict_to("random", "farthest")] = "random"
    rotations: Annotated[str, restrict_to(*DISTRIBUTIONS), Role.TEST_SET] = "uniform-angle"
    noise: Annotated[float, Field(ge=0, le=1), Role.TEST_SET] = 0.0
    partial: Annotated[bool, Role.TEST_SET] = False

    def list_caveats(self) -> list[str]:
        return get_shape_caveats(self)


class CategoryConfig(CloudConfig):
    """The keys of a task that trains on some shapes of a category and is tested on others."""

    train_share: TrainShare = 1.0
    unaligned: ValidationPolicy = "refuse"
    repeats: ValidationPolicy = "refuse"


class CloudTask(
    Task, SupportsPrediction, SupportsPreviews, SupportsGraphCapture, SupportsConstantBaseline
):
    """A batch holds clouds, their rotations, and their `Symmetry` if any shape is symmetric."""

    inputs = "points"
    default_backbone = "pointnet-small"
    test_rotation_count = 10  # Per test shape.

    @classmethod
    def inspect(cls, config: Any, split: str) -> Dataset:
        dataset, splits = load_category(config.data, config.category)
        mask = _select_training_shapes(splits["train"].names, config, split)
        if split == "test":
            dataset = replace(dataset, counts={**dataset.counts, "train": int(mask.sum())})
        return add_symmetry_counts(dataset, config)

    @classmethod
    def render_previews(cls, config: CloudConfig, count: int) -> list[tuple[str, np.ndarray]]:
        """Return misaligned shapes first, in red. A caption names the shape and its symmetry."""
        splits = load_category(config.data, config.category)[1].values()
        symmetries = load_symmetries(config.data, config.category, config.symmetry).values()
        labels = np.concatenate([split.kinds for split in symmetries])
        names = np.concatenate([clouds.names for clouds in splits])
        points = [cloud for clouds in splits for cloud in clouds.unpack()]
        alignment = assess_alignment(config.data, config.category)
        is_flagged = alignment.is_misaligned & bool(alignment.finding)
        flagged = _select_evenly(is_flagged, count * 3 // 5)
        return [
            (f"{names[i]}\n{labels[i]}".strip(), _draw_preview(points[i], is_flagged[i]))
            for i in (*flagged, *_select_evenly(~is_flagged, count - len(flagged)))
        ]

    def batches(self, stage: Stage, first_step: int) -> Iterator[tuple[Any, ...]]:
        pool, size = self._pools[0], self.config.batch_size
        steps_per_chunk = max(1, _SAMPLES_PER_CHUNK // size)
        first_chunk, skip_count = divmod(first_step, steps_per_chunk)
        for chunk in itertools.count(first_chunk):
            rng = np.random.default_rng([_TRAIN_STREAM, self.config.seed, chunk])
            indices = rng.integers(len(pool.names), size=steps_per_chunk * size)
            rotations, views = self._sample_poses(len(indices), rng)
            clouds = multiply_exactly(pool.sample(indices, rng, views), rotations.mT)
            columns = clouds.split(size), rotations.split(size), indices.reshape(-1, size)
            for *batch, shapes in itertools.islice(zip(*columns, strict=True), skip_count, None):
                symmetry = pool.symmetries.get_batch(shapes, self.device)
                yield (*batch, symmetry) if symmetry else tuple(batch)
            skip_count = 0

    def evaluate(self, model: Regressor) -> Errors:
        pool = self._pools[1]
        indices = np.arange(len(pool.names)).repeat(self.test_rotation_count)
        pose_rng = np.random.default_rng([_EVAL_POSE_STREAM, 0, self.split != "test"])
        rotations, views = self._sample_poses(len(indices), pose_rng)
        rows = self.to_score(len(indices))
        rng = np.random.default_rng([_EVAL_POINT_STREAM, 0, 0])
        cpu_batch_size = max(1, _EVAL_POINTS_PER_CPU_BATCH // self.config.points)
        batch_size = cpu_batch_size if rotations.is_cpu else 8 * cpu_batch_size
        angles, outputs, targets = [], [], []
        for start in range(0, len(rows), _SAMPLES_PER_CHUNK):
            chunk = rows[start : start + _SAMPLES_PER_CHUNK]
            clouds = pool.sample(indices[chunk], rng, None if views is None else views[chunk])
            batches = (clouds @ rotations[chunk].mT).split(batch_size)
            outputs.append(torch.cat([model(batch) for batch in batches]).cpu().double())
            symmetry = pool.symmetries.get_batch(indices[chunk], torch.device("cpu"))
            labels = rotations[chunk].cpu().double()
            targets.append(self._find_targets(outputs[-1], labels, symmetry))
            angles.append(self.representation.space.angle(outputs[-1], targets[-1]))
        samples = [f"{pool.names[indices[row]]}/{row % self.test_rotation_count}" for row in rows]
        groups = [get_category_name(pool.names[index]) for index in indices[rows]]

        def draw(sample: int) -> np.ndarray:
            points = pool.get_stored_points(indices[rows[sample]])[:_MAX_DRAWN_POINT_COUNT]
            target, prediction = torch.cat(targets)[sample], torch.cat(outputs)[sample]
            return draw_cloud_prediction(points, target.numpy(), prediction.numpy())

        return Errors(samples, {"angle_deg": torch.cat(angles).rad2deg().numpy()}, groups, draw)

    def evaluate_constant_baseline(self, model: Any, stage: Stage) -> Errors | None:
        with bypass_network(model, model.head.dim):
            return evaluate_mean_label(self, model, stage)

    def read_input(self, source: Any) -> Tensor:
        cloud = sample_cloud(convert_to_shape(source))
        if self.config.normalisation == POSE_FREE:
            cloud = normalize_pose_free(cloud)
        elif self.config.sampling == "random":
            cloud = np.random.default_rng(0).permutation(cloud)
        return subsample_points(torch.from_numpy(cloud)[None], self.config)[0]

    def list_input_caveats(self) -> list[str]:
        return self.config.list_caveats()

    def _find_targets(self, outputs: Tensor, labels: Tensor, symmetry: Symmetry | None) -> Tensor:
        """Return the symmetry-equivalent target that is nearest to each of `outputs`."""
        return symmetry.nearest(outputs, labels) if symmetry else labels

    def _sample_poses(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor | None]:
        """Return the labels and, for partial scans, camera rotations independent of them."""
        rotations = random_rotations(self.config.rotations, count, rng, self.config.max_angle)
        views = random_rotations("haar", count, rng) if self.config.partial else None
        return to_device(rotations, self.device), views

    @cached_property
    def _pools(self) -> tuple[ShapePool, ShapePool]:
        """The training shapes and the evaluation shapes."""
        config, device = self.config, self.device
        splits = load_category(config.data, config.category)[1]
        names = splits["train"].names
        mask = _select_training_shapes(names, config, self.split)
        pool = ShapePool(config, "train", mask, device)
        if self.split == "test":
            return pool, ShapePool(config, "test", np.ones(len(splits["test"].names), bool), device)
        return pool, ShapePool(config, "train", select_holdout(names), device)


def _select_training_shapes(names: np.ndarray, config: CategoryConfig, split: str) -> np.ndarray:
    mask = ~select_holdout(names) if split == "validation" else np.ones(len(names), bool)
    mask[mask] = select_train_subset(names[mask].tolist(), config.train_share)
    return mask


def _select_evenly(mask: np.ndarray, count: int) -> np.ndarray:
    indices = np.flatnonzero(mask)
    return indices[np.linspace(0, len(indices) - 1, min(count, len(indices)), dtype=int)]


def _draw_preview(points: np.ndarray, is_red: bool) -> np.ndarray:
    """Draw `points` from the upper front right, with z up. Nearer points are darker."""
    from scipy.spatial.transform import Rotation

    rotated = Rotation.from_euler("zx", (-30, -65), degrees=True).apply(np.array(points))
    x, y, z = rotated[np.argsort(rotated[:, 2])].T
    rows, columns = (((0.5 + u) * (_PREVIEW_SIZE - 2)).astype(int) for u in (-y, x))
    image = np.full((_PREVIEW_SIZE, _PREVIEW_SIZE, 3), 255, np.uint8)
    for row_offset, column_offset in np.ndindex(2, 2):
        image[rows + row_offset, columns + column_offset] = 110 - 220 * z[:, None]
    if is_red:
        image[..., 0] = 255
    return image
