"""The `self-supervised` task, and its `chamfer` loss (Chen et al., CVPR 2022)."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from torch import Tensor

from ...layers import InputError, Loss
from ...layers.geometry.spaces import Space
from ..backbones.points.neighbors import find_nearest_points, gather_points
from ..backbones.points.principal_axes import align_principal_axes
from ..core.config import LossName
from ..core.devices import disable_autocast, multiply_exactly
from ..core.keys import Role
from ..core.stages import Stage
from ..core.task import Dataset, Regressor, Score
from ..data.caching import compute_fingerprint
from ..data.shapes.clouds import load_category
from ..data.shapes.inspection import add_symmetry_counts
from ..data.shapes.symmetries import count_symmetries, load_symmetries
from .sampling import ShapePool
from .task import CloudConfig, CloudTask


class Chamfer(Loss):
    """The Chamfer distance between `canonical` and `clouds` under the inverse prediction."""

    name = "chamfer"
    needs = ("clouds", "canonical")
    takes_any_matrix = True
    baselines = ()

    def forward(
        self, space: Space, prediction: Tensor, target: Any, /, clouds: Tensor, canonical: Tensor
    ) -> Tensor:
        aligned = multiply_exactly(clouds, prediction)
        canonical_indices, aligned_indices = find_nearest_points(aligned, canonical)
        to_canonical = aligned - gather_points(canonical, canonical_indices)
        to_aligned = canonical - gather_points(aligned, aligned_indices)
        return to_canonical.square().sum(-1).mean(-1) + to_aligned.square().sum(-1).mean(-1)


class SelfSupervisedConfig(CloudConfig):
    loss: LossName = "chamfer"
    shape: Annotated[str | None, Role.TEST_SET] = None
    escape: Annotated[bool, Role.METHOD] = True


class SelfSupervisedTask(CloudTask):
    """The rotation of one shape from its point cloud, trained without labels."""

    name = "self-supervised"
    Config = SelfSupervisedConfig
    has_targets = False
    offers = ("clouds", "canonical")
    test_rotation_count = 1000

    @classmethod
    def inspect(cls, config: Any, split: str) -> Dataset:
        dataset = add_symmetry_counts(load_category(config.data, config.category)[0], config)
        name, shape_split, mask = _find_shape(config)
        symmetries = load_symmetries(config.data, config.category, config.symmetry)[shape_split]
        counts = {"train": 1} | count_symmetries({shape_split: symmetries.take(mask)})
        fingerprint = compute_fingerprint(dataset.fingerprint, name)
        return Dataset(fingerprint, dataset.category, dataset.generated, counts)

    def batches(self, stage: Stage, first_step: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the rotated and the canonical clouds. The rotations never reach the loss."""
        for clouds, rotations, *_ in super().batches(stage, first_step):
            yield clouds, multiply_exactly(clouds, rotations)

    def loss(self, model: Regressor, batch: tuple[Tensor, Tensor], score: Score) -> Tensor:
        data = dict(zip(self.offers, batch, strict=True))
        with disable_autocast(self.device):
            candidates = align_principal_axes(*batch) if self.config.escape else None
        return score(model.head, model.network(batch[0]), data=data, escape=candidates).mean()

    @cached_property
    def _pools(self) -> tuple[ShapePool, ShapePool]:
        _, split, mask = _find_shape(self.config)
        pool = ShapePool(self.config, split, mask, self.device)
        return pool, pool


def _find_shape(config: SelfSupervisedConfig) -> tuple[str, str, np.ndarray]:
    """Return the name, split and mask of `config.shape`, by default the first training shape."""
    splits = load_category(config.data, config.category)[1]
    default = str(splits["train"].names[0])
    name = config.shape or default
    for split, clouds in splits.items():
        if name in clouds.names:
            return name, split, clouds.names == name
    raise InputError(f"shape: the category has no shape {name!r}; use a name such as {default}")
