"""The `relocalization` task: a camera's position and orientation in a known scene."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor, nn

from ...layers import InputError, RotationLayer, geodesic_angle
from ...layers.gradients.manifold import ManifoldGradient
from ..backbones.images import PoseLstm
from ..core.backbone import Backbone
from ..core.constant_baseline import bypass_network, evaluate_mean_label
from ..core.devices import to_device
from ..core.keys import Role, restrict_to
from ..core.metrics import ANGLE_METRICS, Errors, Metric
from ..core.stages import Recipe, Stage
from ..core.task import Regressor, Score
from ..data.image_decoding import remove_transparency
from .readers.generated import write_scene
from .readers.pose_files import find_scenes, read_scene
from .samples import Entry, ImageData, Samples, StoredImage, build_image_data
from .task import ImageConfig, ImageTask

_PAPER_BETAS = {"KingsCollege": 500, "OldHospital": 1500, "ShopFacade": 100, "StMarysChurch": 250}
_DEFAULT_BETA = 10
_AUXILIARY_HEAD_WEIGHT = 0.3


class RelocalizationConfig(ImageConfig):
    beta: Annotated[float, Field(gt=0)] | None = None
    weighting: Annotated[str, restrict_to("matched", "published")] = "matched"
    checkpoint: Annotated[str, restrict_to("last", "best-test")] = "last"
    eps: float = Field(1e-8, gt=0)
    weight_decay: float = Field(0.0, ge=0)
    weights: Annotated[str | None, Role.PATH, Role.TRAINING_DATA] = None

    def validate_settings(self, backbone: Backbone) -> None:
        super().validate_settings(backbone)
        if self.weights and not isinstance(backbone, PoseLstm):
            raise InputError(f"weights: only backbone=poselstm reads it, not {backbone.name}")

    def get_ignored_keys(self) -> set[str]:
        return super().get_ignored_keys() | ({"eps"} if self.optimizer == "sgd" else set())

    def list_caveats(self) -> list[str]:
        caveats = []
        if self.weighting == "published":
            caveats.append(
                "As published, the manifold gradients' rotation loss is summed and the other "
                "methods' is averaged, so their loss weights differ."
            )
        if self.checkpoint == "best-test":
            caveats.append("The checkpoint was chosen on test data.")
        return caveats


class PoseRegressor(Regressor):
    """Predicts positions relative to `origin`, since map coordinates exceed float32's precision."""

    origin: Tensor

    def __init__(self, network: nn.Module, head: RotationLayer) -> None:
        super().__init__(network, head)
        self.register_buffer("origin", torch.zeros(3, dtype=torch.float64))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """Return world-to-camera rotations (B, 3, 3) and camera centers (B, 3) in meters."""
        poses = self.network(inputs)
        return self.head(poses[..., 3:]), poses[..., :3] + self.origin


class RelocalizationTask(ImageTask):
    """A camera's position and orientation in a known scene."""

    name = "relocalization"
    Config = RelocalizationConfig
    version = 2
    output_names = ("rotation", "position")
    is_y_down = True
    metrics = (
        *ANGLE_METRICS[:2],
        Metric("median_m", "Median position error (m)", "position_m", np.median),
    )
    worst_errors = {"angle_deg": 180.0, "position_m": 1000.0}  # noqa: RUF012
    generate = staticmethod(write_scene)

    @classmethod
    def find_categories(cls, data: Path) -> list[str | None]:
        return list(find_scenes(data))

    @classmethod
    def read_data(cls, path: Path, config: Any) -> ImageData:
        def preprocess(image: Image.Image, entry: Entry) -> StoredImage:
            return StoredImage(_resize_for_crop(image, config.size))

        listing = read_scene(path, config.category)
        return build_image_data(listing, preprocess, ("scaled", config.size))

    def preprocess_input(self, image: Image.Image) -> np.ndarray:
        return _crop_frames([_resize_for_crop(image, self.config.size)], self.config.size, None)[0]

    def build_model(self) -> nn.Module:
        head = self.build_head()
        model = PoseRegressor(self.backbone.build(3 + head.dim), head)
        return model.to(memory_format=torch.channels_last)

    def initialize_weights(self, model: Any) -> None:
        super().initialize_weights(model)
        model.origin.copy_(torch.from_numpy(self.samples.train.extras.mean(0)))

    def build_recipe(self) -> Recipe:
        return Recipe.of(self.config, eps=self.config.eps)

    def stages(self, model: nn.Module) -> list[Stage]:
        (stage,) = super().stages(model)
        if self.config.checkpoint == "last":
            return [stage]
        every_fifth_epoch = range(stage.steps, 0, -5 * self.steps_per_epoch)
        return [replace(stage, candidates=every_fifth_epoch[:11])]

    def build_batch(self, samples: Samples, rng: np.random.Generator | None) -> tuple[Tensor, ...]:
        images = self.stack_images(_crop_frames(samples.read_images(), self.config.size, rng))
        rotations = to_device(samples.rotations, self.device)
        return images, rotations, to_device(samples.extras, self.device)

    def loss(self, model: PoseRegressor, batch: tuple[Tensor, ...], score: Score) -> Tensor:
        images, rotations, centers = batch
        # Axis 1 is the backbone's output heads: any auxiliary ones, then the main one.
        poses = model.network(images).float().view(len(images), -1, 3 + model.head.dim)
        targets = rotations[:, None].expand(-1, poses.shape[1], 3, 3)
        rotation_loss = score(model.head, poses[..., 3:], targets)
        position_errors = poses[..., :3] - (centers - model.origin).float()[:, None]
        is_manifold = isinstance(model.head.gradient, ManifoldGradient)
        is_summed = is_manifold and self.config.weighting == "published"
        rotation_loss = rotation_loss.sum(0) if is_summed else rotation_loss.mean(0) / 9
        beta = self.config.beta or _PAPER_BETAS.get(self.config.category, _DEFAULT_BETA)
        head_losses = position_errors.square().mean((0, 2)) + beta * rotation_loss
        return _AUXILIARY_HEAD_WEIGHT * head_losses[:-1].sum() + head_losses[-1]

    def compute_errors(self, model: Any, batch: tuple[Tensor, ...]) -> dict[str, Tensor]:
        rotations, centers = model(batch[0])
        angles = geodesic_angle(rotations.double(), batch[1]).rad2deg()
        return {"angle_deg": angles, "position_m": (centers - batch[2]).norm(dim=1)}

    def evaluate_constant_baseline(self, model: Any, stage: Stage) -> Errors | None:
        with bypass_network(model, 3 + model.head.dim):  # The position is then `model.origin`.
            return evaluate_mean_label(self, model, stage)


def _resize_for_crop(image: Image.Image, size: int) -> np.ndarray:
    short_side = round(size * 256 / 224)
    width, height = (round(side * short_side / min(image.size)) for side in image.size)
    return np.asarray(remove_transparency(image).resize((width, height), Image.Resampling.BICUBIC))


def _crop_frames(frames: list[Any], size: int, rng: np.random.Generator | None) -> list[np.ndarray]:
    """Return a random square crop of each frame, or the center crop if `rng` is None."""
    margins = np.array([frame.shape[:2] for frame in frames]) - size
    corners = rng.integers(margins) if rng else (margins + 1) // 2
    return [
        frame[top : top + size, left : left + size]
        for frame, (top, left) in zip(frames, corners.tolist(), strict=True)
    ]
