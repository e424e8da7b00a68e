"""The supervised `pointcloud` task, and its `flow` loss (Chen et al., CVPR 2022)."""

from pathlib import Path
from typing import Any

from torch import Tensor

from ...layers import Loss
from ...layers.geometry.spaces import Space
from ..core.capabilities import SupportsDataDiscovery
from ..core.devices import multiply_exactly
from ..core.task import Dataset, Regressor, Score
from ..data.meshes.categories import list_categories
from ..data.shapes.inspection import validate_shapes
from .task import CategoryConfig, CloudTask


class Flow(Loss):
    """The mean over points and coordinates of (RX − TX)², where `clouds` is TX."""

    name = "flow"
    needs = ("target", "clouds")
    takes_any_matrix = True

    def forward(
        self, space: Space, prediction: Tensor, target: Tensor, /, clouds: Tensor
    ) -> Tensor:
        gram = multiply_exactly(clouds.mT, clouds)
        moments = multiply_exactly(multiply_exactly(target.mT, gram), target) / (3 * clouds.size(1))
        difference = prediction - target
        return (multiply_exactly(difference, moments) * difference).sum((1, 2))


class PointCloudTask(CloudTask, SupportsDataDiscovery):
    """The rotation of a shape from its point cloud."""

    name = "pointcloud"
    Config = CategoryConfig
    offers = ("clouds",)

    @classmethod
    def find_categories(cls, data: Path) -> list[str | None]:
        return list(list_categories(data))

    @classmethod
    def inspect(cls, config: CategoryConfig, split: str) -> Dataset:
        return validate_shapes(super().inspect(config, split), config)

    def loss(self, model: Regressor, batch: tuple[Any, ...], score: Score) -> Tensor:
        clouds, rotations, symmetry = (*batch, None)[:3]
        x = model.network(clouds)
        return score(model.head, x, rotations, data={"clouds": clouds}, symmetry=symmetry).mean()
