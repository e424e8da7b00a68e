"""A collection of photos in the directory layout of MIRO or ETH-80."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ....layers.errors import InputError
from ...data.caching import compute_fingerprint, fingerprint_files, get_or_create_arrays
from ...data.image_decoding import detect_white_level
from ...data.parallel import read_all
from ..config import VERSION
from .collection import Collection, Sample
from .images import MaskedImage, frame_image, read_masked_image

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")
_LAYOUTS = (
    re.compile(r"(?P<class>[^/]+)/(?P<object>[^/]+_\d+)_\d+"),
    re.compile(r"(?P<class>[^/]+)/(?P<object>[^/]+)/(?P=object)-\d+-\d+"),
)


@dataclass(frozen=True)
class PhotoCollection(Collection):
    paths: Mapping[Sample, Path]
    white_level: float

    def get_path(self, sample: Sample) -> Path:
        return self.paths[sample]

    def load_image(self, sample: Sample, size: int) -> MaskedImage:
        return frame_image(read_masked_image(self.paths[sample], self.white_level), size)


def contains_photos(root: Path) -> bool:
    paths = itertools.chain(root.glob("*/*.png"), root.glob("*/*/*.png"))
    return any(_parse_object_id(root, path) for path in itertools.islice(paths, 10))


def build_photo_collection(root: Path, files: Sequence[Path]) -> PhotoCollection:
    paths: dict[Sample, Path] = {}
    for path in files:
        if not (object_id := _parse_object_id(root, path)):
            raise InputError(
                f"{path} matches neither <class>/<class>_<object>_<view>.png (MIRO) nor "
                f"<class>/<object>/<object>-<polar>-<azimuth>.png (ETH-80) under {root}; "
                "rename or remove it"
            )
        if (first := paths.setdefault(Sample(object_id, path.stem), path)) != path:
            raise InputError(f"{first} and {path} are the same view; remove one of them")
    key = compute_fingerprint([sample.name for sample in paths], fingerprint_files(files))

    def scan() -> dict[str, np.ndarray]:
        level = max(read_all(detect_white_level, files))
        images = read_all(lambda path: read_masked_image(path, level), files)
        has_foreground = np.array([image.mask.any() for image in images])
        return {"shown": has_foreground, "white": np.array([level], float)}

    arrays = get_or_create_arrays("photo-surveys", compute_fingerprint(VERSION, key), scan)
    has_foreground, white_level = arrays["shown"], float(arrays["white"][0])
    key = compute_fingerprint(key, white_level) if white_level else key
    views: dict[str, list[str]] = {sample.object_id: [] for sample in paths}
    for sample in itertools.compress(paths, has_foreground):
        views[sample.object_id].append(sample.view)
    empty_samples = [sample.name for sample in itertools.compress(paths, ~has_foreground)]
    return PhotoCollection(key, views, empty_samples, paths, white_level)


def _parse_object_id(root: Path, path: Path) -> str | None:
    for layout in _LAYOUTS:
        if match := layout.fullmatch(path.relative_to(root).with_suffix("").as_posix()):
            return f"{match['class']}/{match['object']}"
    return None
