"""The `pascal3d` task: the viewpoint of an object in a photo, given its bounding box."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pydantic import Field
from torch import Tensor

from ..core.devices import to_device
from ..core.keys import Role, restrict_to
from ..core.metrics import ANGLE_METRICS, make_accuracy_metric
from . import transforms
from .readers.generated import write_pascal3d
from .readers.pascal_files import add_synthetic_images, list_categories, list_photos
from .samples import Entry, ImageData, Samples, StoredImage, build_image_data
from .task import ImageTask, ObjectImageConfig

_MIRROR_SIGNS = np.outer((-1, 1, 1), (-1, 1, 1)).astype(np.float32)
"""The elementwise product of this and a rotation negates the rotation's azimuth and theta."""


class PascalConfig(ObjectImageConfig):
    classes: Annotated[str, restrict_to("own", "any"), Role.TEST_SET] = "own"
    synthetic: Annotated[str | None, Role.PATH, Role.TRAINING_DATA] = None
    synthetic_share: Annotated[float, Role.TRAINING_DATA] = Field(0.5, ge=0, lt=1)

    def list_caveats(self) -> list[str]:
        caveat = "Objects of other classes in this category's photos are kept, as published."
        return [caveat] if self.classes == "any" else []


class PascalTask(ImageTask):
    """An object's viewpoint in a photo of PASCAL3D+, given its box."""

    name = "pascal3d"
    Config = PascalConfig
    metrics = (*ANGLE_METRICS[:2], *map(make_accuracy_metric, (10, 15, 20)))
    generate = staticmethod(write_pascal3d)

    @classmethod
    def find_categories(cls, data: Path) -> list[str | None]:
        return list(list_categories(data))

    @classmethod
    def read_data(cls, path: Path, config: Any) -> ImageData:
        listing = list_photos(path, config.category, config.classes == "any")
        if config.synthetic_share:
            add_synthetic_images(listing, path, config.synthetic)

        def preprocess(image: Image.Image, entry: Entry) -> StoredImage:
            if entry.extra:  # Only photos have a box. Synthetic images are already cropped.
                return transforms.crop_with_margin(image, entry.extra, config.size)
            return transforms.resize_to_square(image, config.size)

        return build_image_data(listing, preprocess, ("box", config.size))

    def preprocess_input(self, image: Image.Image) -> np.ndarray:
        """Treat the entire image as the object's bounding box."""
        return transforms.resize_to_square(image, self.config.size).pixels

    @property
    def samples_per_step(self) -> int:
        return max(1, round(self.config.batch_size * (1 - self.config.synthetic_share)))

    def build_batch(self, samples: Samples, rng: np.random.Generator | None) -> tuple[Tensor, ...]:
        count, jitter = len(samples), transforms.MAX_BOX_JITTER
        boxes, scales = np.hsplit(samples.store.geometry[samples.rows], 2)
        jittered = boxes + scales * rng.integers(-jitter, jitter + 1, (count, 4)) if rng else boxes
        mirrored = rng.random(count) < 0.5 if rng else np.zeros(count, bool)
        rows = zip(samples.read_images(), jittered.tolist(), boxes.tolist(), mirrored, strict=True)
        crops = [transforms.crop_and_resize(*row, self.config.size) for row in rows]
        if rng is None:
            return self.stack_images(crops), to_device(samples.rotations, self.device)
        rotations = np.where(mirrored[:, None, None], _MIRROR_SIGNS, 1) * samples.rotations
        if synthetic_count := self.config.batch_size - self.samples_per_step:
            pool = self.load_data(self.config).splits["synthetic"]
            indices = rng.choice(len(pool), synthetic_count, replace=len(pool) < synthetic_count)
            crops += pool.take(indices).read_images()
            rotations = np.concatenate([rotations, pool.rotations[indices]])
        images = self.stack_images(crops)
        images[:count] = transforms.jitter_colors(images[:count], rng)
        return images, to_device(rotations, self.device)
