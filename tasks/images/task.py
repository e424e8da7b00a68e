"""The base class of the image tasks. A batch is RGB images in [0, 1] and their labels."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor, nn

from ...layers import InputError, Symmetry, geodesic_angle
from ...layers.symmetry import get_cached_symmetry
from ..core import capabilities
from ..core.backbone import Backbone
from ..core.config import DecayName, TrialConfig
from ..core.constant_baseline import bypass_network, evaluate_mean_label
from ..core.devices import to_device
from ..core.keys import DATA_ROLES, Integer, Role, get_keys_with_role, restrict_to
from ..core.metrics import Errors
from ..core.stages import Recipe, Stage
from ..core.task import Dataset, Regressor, Task
from ..data import validation
from ..data.caching import cache_per_run, compute_fingerprint, get_or_create_directory
from ..data.image_decoding import convert_to_image
from ..data.parallel import map_in_threads
from ..data.shapes.symmetries import ExplicitSymmetryKey
from ..data.splits import TrainShare, get_epoch_permutation
from ..data.visualization import draw_image_prediction
from .samples import ImageData, Samples, TrialSamples

OPENCV_TO_RENDERER = np.diag([1.0, -1, -1])
"""OpenCV's camera has y down and looks along z; the renderer's has y up and looks along −z."""
_PIXELS_PER_CHUNK = 2**19
_AUGMENTATION_STREAM = 1  # `get_epoch_permutation` uses random stream 0.


class ImageConfig(TrialConfig):
    size: Annotated[Integer, Role.READING] = Field(224, ge=16, le=1024)
    epochs: Annotated[Integer, Field(ge=1, le=10**6)] | None = None
    decay: DecayName = "tenths"
    pretrained: bool = False
    broken: Annotated[str, restrict_to("refuse", "drop"), Role.READING] = "refuse"
    repeats: validation.ValidationPolicy = "refuse"
    narrow: validation.ValidationPolicy = "refuse"
    train_share: TrainShare = 1.0

    def validate_settings(self, backbone: Backbone) -> None:
        if self.pretrained and type(backbone).load_pretrained is Backbone.load_pretrained:
            raise InputError(
                f"{backbone.name} has no pretrained weights; try backbone=timm/resnet18.a1_in1k"
            )
        _validate_input_size(backbone, self.size)

    def get_ignored_keys(self) -> set[str]:
        return {"steps"} if self.epochs else set()


class ObjectImageConfig(ImageConfig):
    symmetry: ExplicitSymmetryKey = "none"


class ImageTask(
    Task,
    capabilities.SupportsPrediction,
    capabilities.SupportsPreviews,
    capabilities.SupportsDataDiscovery,
    capabilities.SupportsGraphCapture,
    capabilities.SupportsInitialization,
    capabilities.SupportsConstantBaseline,
):
    inputs = "images"
    default_backbone = "cnn-small"
    generate: ClassVar["staticmethod[[Path], None]"]
    """Writes a small data set in the format of `read_data`, for sweeps without `data`."""
    generator_version: ClassVar[int] = 1
    is_y_down: ClassVar[bool] = False
    """True if the labels are in OpenCV's camera frame. Only visualizations depend on it."""

    @classmethod
    @abstractmethod
    def read_data(cls, path: Path, config: Any) -> ImageData:
        """Read the train and test splits, and the validation split if the data has one."""

    @classmethod
    def load_data(cls, config: Any) -> ImageData:
        """Return the data, cached per run so that training uses what `inspect` hashed."""
        keys = get_keys_with_role(cls, *DATA_ROLES)
        return _load_cached_data(cls, tuple((key, getattr(config, key)) for key in keys))

    @classmethod
    def load_generated_data(cls, config: Any) -> ImageData:
        key = compute_fingerprint(cls.name, cls.generator_version)
        data = cls.read_data(get_or_create_directory("generated", key, cls.generate), config)
        digest = compute_fingerprint(key, dict(data.dataset.counts))
        dataset = replace(data.dataset, fingerprint=digest, test_fingerprint=key, generated=True)
        return data._replace(dataset=dataset)

    @classmethod
    def inspect(cls, config: Any, split: str) -> Dataset:
        data = cls.load_data(config)
        dataset, problems = data.dataset, data.dataset.problems
        if problems and config.broken != "drop":
            remedy = "Repair the data, or skip these samples with broken=drop."
            raise InputError(f"{validation.format_problems(problems)}\n{remedy}")
        for name, min_count in (("train", 2), ("test", 1)):
            if len(data.splits.get(name, ())) < min_count:
                message = f"{config.data} has too few {name} images; the minimum is {min_count}"
                raise validation.InvalidDataError([message, *problems])
        samples = data.select_samples(split, config.train_share)
        if split == "test":
            dataset = replace(dataset, counts={**dataset.counts, "train": len(samples.train)})
        if problems:
            dropped = f"Dropped {len(problems)} broken sample(s) of {dataset.category}"
            caveat = f"{dropped}; {len(data.splits['test'])} are left to test."
            dataset = validation.add_caveat(dataset, caveat)
        return dataset if dataset.generated else cls.validate_samples(dataset, samples, config)

    @classmethod
    def validate_samples(cls, dataset: Dataset, samples: TrialSamples, config: Any) -> Dataset:
        """Reject data on which a model would score well without learning, or add a caveat."""
        dataset = validation.validate_no_duplicates(
            dataset, cls.find_duplicates(*samples), config.repeats
        )
        return validation.validate_label_spread(dataset, samples.train.rotations, config.narrow)

    @classmethod
    def find_duplicates(cls, train: Samples, test: Samples) -> list[str]:
        originals = dict(zip(train.digests.tolist(), train.names.tolist(), strict=True))
        return [
            f"the test image {name} is the training image {originals[digest]}"
            for name, digest in zip(test.names.tolist(), test.digests.tolist(), strict=True)
            if digest in originals
        ]

    @classmethod
    def render_previews(cls, config: Any, count: int) -> list[tuple[str, np.ndarray]]:
        train = cls.load_data(config).splits["train"]
        samples = train.take(np.unique(np.linspace(0, len(train) - 1, count, dtype=int)))
        return list(zip(samples.names.tolist(), samples.read_images(), strict=True))

    @cached_property
    def samples(self) -> TrialSamples:
        return self.load_data(self.config).select_samples(self.split, self.config.train_share)

    @cached_property
    def layout(self) -> Any:
        """A saved model needs the white level to scale images of over 8 bits as in training."""
        return {"white": self.load_data(self.config).white_level}

    @property
    def samples_per_step(self) -> int:
        return self.config.batch_size

    @property
    def steps_per_epoch(self) -> int:
        """A single leftover sample joins the previous batch, since BatchNorm needs two."""
        return max(1, math.ceil((len(self.samples.train) - 1) / self.samples_per_step))

    def build_model(self) -> nn.Module:
        return super().build_model().to(memory_format=torch.channels_last)

    def initialize_weights(self, model: Regressor) -> None:
        if self.config.pretrained:
            self.backbone.load_pretrained(model.network, self.config)

    def stages(self, model: nn.Module) -> list[Stage]:
        step_count = self.config.steps or self.config.epochs * self.steps_per_epoch
        return [self.build_recipe().stage("train", step_count, model.parameters())]

    def build_recipe(self) -> Recipe:
        return Recipe.of(self.config)

    def batches(self, stage: Stage, first_step: int) -> Iterator[Any]:
        steps = itertools.count(first_step)
        if self.device.type != "cpu":
            return map_in_threads(self._build_train_batch, steps, torch.get_num_threads())
        # Small batches are built several at a time, while the loading code is in the CPU cache.
        count = max(1, _PIXELS_PER_CHUNK // (self.config.batch_size * self.config.size**2))
        batches = map(self._build_train_batch, steps)
        chunks = (list(itertools.islice(batches, count)) for _ in itertools.count())
        return itertools.chain.from_iterable(chunks)

    def build_batch(self, samples: Samples, rng: np.random.Generator | None) -> tuple[Tensor, ...]:
        """Return images, rotations and any other labels. `rng=None` disables augmentation."""
        return self.stack_images(samples.read_images()), to_device(samples.rotations, self.device)

    def stack_images(self, images: list[np.ndarray]) -> Tensor:
        """Convert uint8 images (H, W, 1 or 3) to (B, 3, H, W) in [0, 1], stored channels last."""
        channels = max(image.shape[2] for image in images)
        images = [image if image.shape[2] == channels else image.repeat(3, 2) for image in images]
        batch = to_device(np.stack(images), self.device).float().div_(255)
        return (batch if channels == 3 else torch.cat([batch] * 3, 3)).permute(0, 3, 1, 2)

    def get_symmetry(self, samples: Samples) -> Symmetry | None:
        name = getattr(self.config, "symmetry", None)
        return None if name in (None, "none") else get_cached_symmetry(name, self.device)

    def get_groups(self, samples: Samples) -> Sequence[str]:
        """Return the value of `Errors.groups`."""
        return ()

    def evaluate(self, model: Any) -> Errors:
        samples = self.samples.evaluation.take(self.to_score(len(self.samples.evaluation)))
        batch_size = max(1, _PIXELS_PER_CHUNK // self.config.size**2)
        if self.device.type != "cpu":
            batch_size *= 8
        errors = []
        for start in range(0, len(samples), batch_size):
            chunk = samples.take(slice(start, start + batch_size))
            errors.append(self.compute_errors(model, self._build_batch_with_symmetry(chunk, None)))
        values = {key: torch.cat([row[key] for row in errors]).cpu().numpy() for key in errors[0]}

        def draw(index: int) -> np.ndarray:
            return self._draw_prediction(model, samples.take(slice(index, index + 1)))

        return Errors(samples.names.tolist(), values, self.get_groups(samples), draw)

    def compute_errors(self, model: Any, batch: tuple[Any, ...]) -> dict[str, Tensor]:
        images, targets, *symmetry = batch
        predictions = model(images).double()
        if symmetry:
            targets = symmetry[0].nearest(predictions, targets.double())
        return {"angle_deg": geodesic_angle(predictions, targets).rad2deg()}

    def evaluate_constant_baseline(self, model: Any, stage: Stage) -> Errors | None:
        with bypass_network(model, model.head.dim):
            return evaluate_mean_label(self, model, stage)

    def read_input(self, source: Any) -> Tensor:
        image = convert_to_image(source, self.layout and self.layout["white"])
        return self.stack_images([np.atleast_3d(self.preprocess_input(image))])[0]

    @abstractmethod
    def preprocess_input(self, image: Image.Image) -> np.ndarray:
        """Return the pixels of a user's image, cropped and resized like a test image."""

    def _draw_prediction(self, model: Any, sample: Samples) -> np.ndarray:
        """Draw the prediction and the target, among equivalent ones, that defines its error."""
        images, target, *_ = self.build_batch(sample, None)
        prediction = (model(images)[0] if len(self.output_names) > 1 else model(images)).double()
        if symmetry := self.get_symmetry(sample):
            target = symmetry.nearest(prediction, target.double())
        pixels = images[0].permute(1, 2, 0).mul(255).round().byte().cpu().numpy()
        to_view = OPENCV_TO_RENDERER if self.is_y_down else np.eye(3)
        rotations = (to_view @ rotation[0].cpu().numpy() for rotation in (target, prediction))
        return draw_image_prediction(pixels, *rotations)

    def _build_train_batch(self, step: int) -> tuple[Any, ...]:
        samples, seed, size = self.samples.train, self.config.seed, self.samples_per_step
        epoch, index = divmod(step, self.steps_per_epoch)
        end = None if index + 1 == self.steps_per_epoch else (index + 1) * size
        indices = get_epoch_permutation(len(samples), seed, epoch)[index * size : end]
        rng = np.random.default_rng([_AUGMENTATION_STREAM, seed, step])
        return self._build_batch_with_symmetry(samples.take(indices), rng)

    def _build_batch_with_symmetry(
        self, samples: Samples, rng: np.random.Generator | None
    ) -> tuple[Any, ...]:
        batch, symmetry = self.build_batch(samples, rng), self.get_symmetry(samples)
        return (*batch, symmetry) if symmetry else batch


@cache
def _validate_input_size(backbone: Backbone, size: int) -> None:
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        try:
            network = backbone.build(4)
        except Exception:  # `size` is not the cause, and the trial will report the error.
            return
        try:
            network(torch.zeros(2, 3, size, size))
        except Exception as error:  # The exception type depends on the network.
            default_size = getattr(network, "default_size", backbone.defaults.get("size", 224))
            raise InputError(
                f"size: {backbone.name} fails on images of {size} pixels "
                f"({type(error).__name__}: {str(error)[:200]}); its default size is {default_size}"
            ) from None


@cache_per_run(8)
def _load_cached_data(task: type[ImageTask], settings: tuple[tuple[str, Any], ...]) -> ImageData:
    config = task.Config.model_construct(**dict(settings))
    if config.data is None:
        return task.load_generated_data(config)
    if not Path(config.data).exists():
        raise InputError(f"data: {config.data} does not exist")
    return task.read_data(Path(config.data), config)
