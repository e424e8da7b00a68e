"""The `images` task: the user's images, labeled in a CSV file."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ...layers import InputError
from ...layers.names import resolve_name
from ..core.metrics import ANGLE_METRICS, make_accuracy_metric
from ..data.image_decoding import remove_transparency
from .readers.generated import write_labeled_images
from .readers.label_table import find_label_tables, read_label_table
from .samples import Entry, ImageData, Samples, StoredImage, build_image_data
from .task import ImageTask, ObjectImageConfig


class CustomImagesTask(ImageTask):
    """Your own images, with their rotations in a CSV file."""

    name = "images"
    Config = ObjectImageConfig
    metrics = (*ANGLE_METRICS[:2], *map(make_accuracy_metric, (5, 10, 30)))
    generate = staticmethod(write_labeled_images)
    generator_version = 2

    @classmethod
    def find_categories(cls, data: Path) -> list[str | None]:
        return list(find_label_tables(data))

    @classmethod
    def read_data(cls, path: Path, config: Any) -> ImageData:
        tables = find_label_tables(path)
        if not tables or (len(tables) > 1 and config.category is None):
            raise InputError(f"data: {path} has {len(tables)} CSV files; set it to the label file")
        name = resolve_name(f"category in {path}:", config.category or next(iter(tables)), tables)

        def preprocess(image: Image.Image, entry: Entry) -> StoredImage:
            return StoredImage(_pad_to_square(image, config.size))

        return build_image_data(read_label_table(tables[name]), preprocess, ("padded", config.size))

    @classmethod
    def find_duplicates(cls, train: Samples, test: Samples) -> list[str]:
        groups = np.intersect1d(train.groups, test.groups).tolist()
        leaks = [f"the object or sequence {name} is on both sides of the split" for name in groups]
        return leaks + super().find_duplicates(train, test)

    def preprocess_input(self, image: Image.Image) -> np.ndarray:
        return _pad_to_square(image, self.config.size)


def _pad_to_square(image: Image.Image, size: int) -> np.ndarray:
    if (orientation := image.getexif().get(ExifTags.Base.Orientation, 1)) > 1:
        raise InputError(
            f"an EXIF tag sets orientation {orientation}, so the label could refer to the stored "
            "or the displayed image; apply or strip the tag"
        )
    return np.asarray(ImageOps.pad(remove_transparency(image), (size, size), color="white"))
