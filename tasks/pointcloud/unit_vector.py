"""The `unit-vector` task, which regresses a direction instead of a rotation."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any

from pydantic import model_validator
from torch import Tensor
from torch.nn.functional import pad

from ...layers import Symmetry
from ...layers.registry import DIRECTION
from ..core.keys import Role, restrict_to
from ..core.metrics import Errors
from ..core.task import Dataset, Regressor, Score
from ..data.caching import compute_fingerprint
from ..data.meshes.categories import open_category
from ..data.shapes.inspection import validate_shapes
from .task import CategoryConfig, CloudTask


class UnitVectorConfig(CategoryConfig):
    fixed_representation = DIRECTION
    up: Annotated[str, restrict_to("x", "y", "z"), Role.TEST_SET] | None = None

    @model_validator(mode="before")
    @classmethod
    def _set_default_category(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values if values.get("data") else {"category": "bottle-like"} | values


class UnitVectorTask(CloudTask):
    """The direction of a shape's up axis from its rotated point cloud."""

    name = "unit-vector"
    Config = UnitVectorConfig
    output_names = ("direction",)

    @classmethod
    def inspect(cls, config: Any, split: str) -> Dataset:
        axis = _resolve_up_axis(config)
        dataset = validate_shapes(super().inspect(config, split), config, axis)
        fingerprint = compute_fingerprint(dataset.fingerprint, axis)
        test_fingerprint = compute_fingerprint(dataset.test_fingerprint, axis)
        return replace(dataset, fingerprint=fingerprint, test_fingerprint=test_fingerprint)

    def loss(self, model: Regressor, batch: tuple[Any, ...], score: Score) -> Tensor:
        clouds, rotations = batch[:2]
        symmetry = batch[2] if len(batch) > 2 else None
        x = model.network(clouds)
        return score(model.head, x, self._find_targets(x.detach(), rotations, symmetry)).mean()

    def evaluate(self, model: Regressor) -> Errors:
        return replace(super().evaluate(model), draw=None)  # A direction defines no pose to draw.

    def _find_targets(self, outputs: Tensor, labels: Tensor, symmetry: Symmetry | None) -> Tensor:
        if symmetry:  # The other two columns are zero, so only the up axis is matched.
            matrices = pad(outputs[..., None], (self._up_axis, 2 - self._up_axis))
            labels = symmetry.nearest(matrices, labels)
        return labels[..., self._up_axis]

    @cached_property
    def _up_axis(self) -> int:
        return _resolve_up_axis(self.config)


def _resolve_up_axis(config: UnitVectorConfig) -> int:
    return "xyz".index(config.up or open_category(config.data, config.category).up)
