"""The `modelnet-images` task: a shape's rotation, from ModelNet10-SO3 or from renders of meshes."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor, nn

from ...layers import Symmetry
from ..backbones.images import MobileNetV2
from ..core.keys import Integer, Role
from ..core.metrics import ANGLE_METRICS, Metric, make_accuracy_metric
from ..core.task import Dataset, Regressor
from ..data.caching import compute_fingerprint
from ..data.meshes import SPLITS, Mesh, Renderer
from ..data.meshes.categories import Category, get_category_name, open_category
from ..data.meshes.mesh import normalize_mesh
from ..data.meshes.reading import SHAPE_SUFFIXES, convert_to_shape
from ..data.meshes.rendering import SILHOUETTE_FRACTION
from ..data.parallel import read_all
from ..data.rotation_sampling import random_rotations
from ..data.shapes import inspection
from ..data.shapes.clouds import POSE_FREE
from ..data.shapes.symmetries import load_symmetries
from ..data.validation import ValidationPolicy
from .readers.modelnet_so3 import is_modelnet_so3, list_categories, read_modelnet_so3
from .samples import ImageData, ImageStore, Samples, StoredImage, TrialSamples
from .task import ImageConfig, ImageTask
from .transforms import frame_silhouette, resize_to_square

_TEST_VIEW_COUNT = 20
_RENDER_VERSION = 1  # Increment it whenever the same meshes would give different renders.


class ModelNetImagesConfig(ImageConfig, inspection.ShapeConfig):
    unaligned: ValidationPolicy = "refuse"
    # ModelNet10-SO3 ignores `views`, so it is None unless the data is meshes.
    views: Annotated[Integer, Role.TRAINING_DATA] = Field(100, ge=1, le=10_000)

    def get_ignored_keys(self) -> set[str]:
        keys = super().get_ignored_keys()
        if not (self.data and is_modelnet_so3(Path(self.data))):
            return keys | {"narrow"}
        keys |= {"views", "unaligned", "normalisation", "max_angle"}
        return keys | {"symmetry"} if self.symmetry == "auto" else keys

    def list_caveats(self) -> list[str]:
        return inspection.get_shape_caveats(self) if self.views else []


class ModelNetImagesTask(ImageTask):
    """A shape's rotation from a render of it."""

    name = "modelnet-images"
    Config = ModelNetImagesConfig
    metrics = (
        *ANGLE_METRICS[:2],
        Metric("std_deg", "Standard deviation (°)", "angle_deg", np.std),
        *map(make_accuracy_metric, (5, 10, 20, 30)),
    )

    @classmethod
    def find_categories(cls, data: Path) -> list[str | None]:
        return list(list_categories(data)) if is_modelnet_so3(data) else []

    @classmethod
    def validate_samples(cls, dataset: Dataset, samples: TrialSamples, config: Any) -> Dataset:
        """Skip renders, since their meshes were validated before rendering."""
        return dataset if config.views else super().validate_samples(dataset, samples, config)

    @classmethod
    def read_data(cls, path: Path, config: Any) -> ImageData:
        if is_modelnet_so3(path):
            return read_modelnet_so3(path, config.category, config.size)
        return _render_category(config)

    @classmethod
    def load_generated_data(cls, config: Any) -> ImageData:
        return _render_category(config)

    def build_model(self) -> nn.Module:
        model: Any = super().build_model()
        if isinstance(self.backbone, MobileNetV2):
            return Regressor(nn.Sequential(_CaffeNormalization(), model.network), model.head)
        return model

    def get_groups(self, samples: Samples) -> Sequence[str]:
        return list(map(get_category_name, samples.groups.tolist()))

    def get_symmetry(self, samples: Samples) -> Symmetry | None:
        config = self.config
        if config.symmetry != "auto":
            return super().get_symmetry(samples)
        is_test = self.split == "test" and samples.store is self.samples.evaluation.store
        split, view_count = ("test", _TEST_VIEW_COUNT) if is_test else ("train", config.views)
        symmetries = load_symmetries(config.data, config.category, "auto")[split]
        return symmetries.get_batch(samples.rows // view_count, self.device)

    def read_input(self, source: Any) -> Tensor:
        """Read an image, or render a mesh in its stored orientation."""
        if isinstance(source, str | os.PathLike):
            name, is_mesh = str(source), Path(source).suffix.lower() in SHAPE_SUFFIXES
        else:
            name, is_mesh = "the shape", hasattr(source, "faces") or isinstance(source, tuple)
        if not (is_mesh and self.config.views):
            return super().read_input(source)
        (render,) = _render_views(convert_to_shape(source), name, np.eye(3)[None], self.config)
        return self.stack_images([render[..., None]])[0]

    def preprocess_input(self, image: Image.Image) -> np.ndarray:
        if self.config.views and self.config.normalisation == POSE_FREE:
            return frame_silhouette(image, self.config.size, SILHOUETTE_FRACTION)
        return resize_to_square(image, self.config.size).pixels

    def list_input_caveats(self) -> list[str]:
        return self.config.list_caveats()


class _CaffeNormalization(nn.Module):
    """Converts RGB to the published protocol's input, which is BGR minus a mean color."""

    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        mean = torch.tensor([102.9801, 115.9465, 122.7717]) / 255
        self.register_buffer("mean", mean[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        return images.flip(1) - self.mean


def _render_category(config: Any) -> ImageData:
    """Render each mesh under fixed, uniformly random rotations."""
    category = open_category(config.data, config.category)
    dataset = inspection.validate_shapes(category.dataset, config)
    dataset = inspection.add_symmetry_counts(dataset, config)
    splits = {split: _render_split(category, split, config) for split in SPLITS}
    counts = {split: len(samples) for split, samples in splits.items()}
    for name, count in dataset.counts.items():
        counts[f"{name} shapes" if name in SPLITS else name] = count
    key = compute_fingerprint(dataset.fingerprint, _RENDER_VERSION)
    test_key = compute_fingerprint(dataset.test_fingerprint, _RENDER_VERSION)
    dataset = replace(dataset, fingerprint=key, test_fingerprint=test_key, counts=counts)
    return ImageData(dataset, splits)


def _render_split(category: Category, split: str, config: Any) -> Samples:
    readers = category.shapes[split]
    view_count = _TEST_VIEW_COUNT if split == "test" else config.views
    image_count = view_count * len(readers)
    rng = np.random.default_rng(SPLITS.index(split))  # `views` must not change the test rotations.
    rotations = random_rotations("haar", image_count, rng, config.max_angle).numpy()
    rotations_by_shape = dict(zip(readers, rotations.reshape(-1, view_count, 3, 3), strict=True))

    def render_shape(name: str) -> np.ndarray:
        return _render_views(readers[name](), name, rotations_by_shape[name], config)

    def render_images() -> Iterator[StoredImage]:
        for renders in read_all(render_shape, readers):
            yield from map(StoredImage, renders)
        category.validate_unchanged()

    settings = split, view_count, config.size, config.normalisation, config.max_angle
    key = compute_fingerprint(category.dataset.fingerprint, _RENDER_VERSION, settings)
    names = np.array([f"{name}/{view}" for name in readers for view in range(view_count)])
    groups = np.repeat(list(readers), view_count)
    extras, rows = np.empty((image_count, 0)), np.arange(image_count)
    return Samples(names, groups, rotations, extras, rows, ImageStore(key, render_images))


def _render_views(shape: Mesh, name: str, rotations: np.ndarray, config: Any) -> np.ndarray:
    renderer = Renderer(*normalize_mesh(shape, name))
    return renderer.render_gray(rotations, config.size, config.normalisation == POSE_FREE)
