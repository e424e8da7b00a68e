"""Turns a reader's listing of labeled images into samples, whose pixels are cached on disk."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ...layers import InputError
from ..core.task import Dataset
from ..data import caching
from ..data.image_decoding import FileAccessError, detect_white_level, read_image
from ..data.parallel import map_in_threads
from ..data.splits import select_holdout, select_train_subset

_STORE_VERSION = 2  # Increment it whenever the same files would decode to different pixels.


class Entry(NamedTuple):
    """One labeled image, before it is decoded."""

    name: str
    group: str  # The object or sequence, which is never divided between splits.
    path: Path
    rotation: np.ndarray
    extra: tuple[float, ...] = ()  # A camera position or a bounding box.
    origin: str = ""  # The file and line that list the entry, for error messages.

    def describe_problem(self, cause: str) -> str:
        return ": ".join(filter(None, (self.origin, str(self.path), cause)))


@dataclass
class Listing:
    """A reader's entries by split. The other fields are passed on to `Dataset`."""

    category: str | None
    entries: dict[str, list[Entry]] = field(default_factory=lambda: defaultdict(list))
    problems: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    caveats: tuple[str, ...] = ()


class StoredImage(NamedTuple):
    pixels: np.ndarray  # uint8, (H, W) or (H, W, 3)
    geometry: tuple[float, ...] = ()  # What the task needs to know about the crop.


class ImageStore:
    """Decoded images in one cache file, read on demand so that memory use stays constant.

    `load_images` runs only on a cache miss. It yields each image, or an error message for it.
    """

    def __init__(self, key: str, load_images: Callable[[], Iterable[StoredImage | str]]) -> None:
        directory = caching.get_or_create_directory(
            "pixels", key, lambda directory: _write_store(directory, load_images())
        )
        self.geometry = np.load(directory / "geometry.npy")
        self.digests = np.load(directory / "digests.npy")
        self.errors: dict[int, str] = dict(json.loads((directory / "broken.json").read_text()))
        self._path = directory / "pixels"
        self._shapes = np.load(directory / "shapes.npy")
        self._offsets = np.concatenate([[0], self._shapes.prod(1).cumsum()])

    def read(self, rows: np.ndarray) -> list[np.ndarray]:
        images = [np.empty(shape, np.uint8) for shape in self._shapes[rows].tolist()]
        # The file is not memory-mapped, since mapped pages would count as this process's memory.
        with self._path.open("rb", buffering=0) as file:
            for image, offset in zip(images, self._offsets[rows].tolist(), strict=True):
                file.seek(offset)
                if file.readinto(image.data) != image.size:
                    raise OSError(f"the cache file {self._path} is truncated; delete its directory")
        return images


def _write_store(directory: Path, images: Iterable[StoredImage | str]) -> None:
    shapes: list[tuple[int, ...]] = []
    errors, geometry, digests = [], {}, []
    with (directory / "pixels").open("wb") as file:
        for row, image in enumerate(images):
            if isinstance(image, str):
                errors.append((row, image))
                shapes.append((0, 0, 0))
                digests.append(b"")
            else:
                file.write(content := image.pixels.tobytes())
                digests.append(hashlib.sha1(content, usedforsecurity=False).digest())
                shapes.append(np.atleast_3d(image.pixels).shape)
                if image.geometry:
                    geometry[row] = image.geometry
    np.save(directory / "shapes.npy", np.array(shapes, np.int64).reshape(-1, 3))
    np.save(directory / "digests.npy", np.array(digests, "S20"))
    table = np.zeros((len(shapes), max(map(len, geometry.values()), default=0)))
    for row, values in geometry.items():
        table[row] = values
    np.save(directory / "geometry.npy", table)
    (directory / "broken.json").write_text(json.dumps(errors))


@dataclass(frozen=True, eq=False)
class Samples:
    """The fields of N entries as arrays, and the rows of their images in `store`."""

    names: np.ndarray
    groups: np.ndarray
    rotations: np.ndarray
    extras: np.ndarray
    rows: np.ndarray
    store: ImageStore

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, selection: np.ndarray | slice) -> "Samples":
        arrays = self.names, self.groups, self.rotations, self.extras, self.rows
        names, groups, rotations, extras, rows = (array[selection] for array in arrays)
        return Samples(names, groups, rotations, extras, rows, self.store)

    @property
    def digests(self) -> np.ndarray:
        """A hash of each image's pixels."""
        return self.store.digests[self.rows]

    def read_images(self) -> list[np.ndarray]:
        """Return uint8 images, each (H, W, 1) or (H, W, 3)."""
        return self.store.read(self.rows)


class TrialSamples(NamedTuple):
    train: Samples
    evaluation: Samples


class ImageData(NamedTuple):
    dataset: Dataset
    splits: dict[str, Samples]
    white_level: float = 0  # The maximum of `detect_white_level` over the images.
    object_model: Any = None  # For `bop`, the object that the images show.

    def select_samples(self, split: str, train_share: float) -> TrialSamples:
        """Return a trial's samples. If the data lacks `split`, it is held out from training."""
        train, evaluation = self.splits["train"], self.splits.get(split)
        if evaluation is None:
            is_held_out = select_holdout(train.groups.tolist())
            train, evaluation = train.take(~is_held_out), train.take(is_held_out)
        if train_share < 1:
            train = train.take(select_train_subset(train.groups.tolist(), train_share))
            if len(train) < 2:
                raise InputError(f"train_share={train_share:g} leaves one training image; raise it")
        return TrialSamples(train, evaluation)


GetSource = Callable[[Entry], Path | bytes]


def build_image_data(
    listing: Listing,
    preprocess: Callable[[Image.Image, Entry], StoredImage],
    preprocess_key: object,
    get_source: GetSource = lambda entry: entry.path,
) -> ImageData:
    """Decode and cache the images. Missing and corrupt ones go to `Dataset.problems` instead.

    `preprocess_key` is part of the cache key, so it must identify what `preprocess` does.
    """
    problems, available = list(listing.problems), []
    for split, entries in sorted(listing.entries.items(), reverse=True):
        exists = {path: path.is_file() for path in dict.fromkeys(entry.path for entry in entries)}
        missing = [entry for entry in entries if not exists[entry.path]]
        problems += [entry.describe_problem("the file is missing") for entry in missing]
        if entries := [entry for entry in entries if exists[entry.path]]:
            files_key = caching.fingerprint_files([path for path in exists if exists[path]])
            available.append((split, entries, files_key))
    levels = [_load_white_level(entries, key, get_source) for _, entries, key in available]
    white_level = max(levels, default=0)

    def decode(entry: Entry) -> StoredImage | str:
        try:
            return preprocess(read_image(get_source(entry), "it", white_level), entry)
        except FileAccessError:  # It may be transient, so it must not be cached.
            raise
        except ValueError as error:
            return str(error)

    splits, fingerprints = {}, {}
    for split, entries, files_key in available:
        records = [(entry.name, entry.group, entry.rotation, entry.extra) for entry in entries]
        names, groups, rotations, extras = map(np.array, zip(*records, strict=True))
        # The labels are rounded, since sines differ in their last bit between machines.
        labels = [np.rint(1e4 * array).astype(np.int64).tobytes() for array in (rotations, extras)]
        content: list[object] = [files_key, names.tobytes(), groups.tobytes(), labels]
        if white_level:
            content.append(white_level)
        fingerprints[split] = caching.compute_fingerprint(*content)
        store_key = caching.compute_fingerprint(_STORE_VERSION, fingerprints[split], preprocess_key)
        store = ImageStore(store_key, partial(map_in_threads, decode, entries))
        problems += [entries[row].describe_problem(cause) for row, cause in store.errors.items()]
        rows = np.arange(len(entries))
        samples = Samples(names, groups, rotations.astype(np.float32), extras, rows, store)
        splits[split] = samples.take(~np.isin(rows, list(store.errors)))
    counts = {split: len(samples) for split, samples in splits.items()} | dict(listing.counts)
    if problems:
        counts["dropped: broken"] = len(problems)
    dataset = Dataset(
        caching.compute_fingerprint(fingerprints),
        listing.category,
        counts=counts,
        caveats=listing.caveats,
        problems=tuple(problems),
        test_fingerprint=fingerprints.get("test"),
    )
    return ImageData(dataset, splits, white_level)


def _load_white_level(entries: list[Entry], files_key: str, get_source: GetSource) -> float:
    def scan_images() -> dict[str, np.ndarray]:
        levels = map_in_threads(lambda entry: detect_white_level(get_source(entry)), entries)
        return {"white": np.array([max(levels)], float)}

    key = caching.compute_fingerprint(files_key, [entry.name for entry in entries])
    return float(caching.get_or_create_arrays("white-levels", key, scan_images)["white"][0])
