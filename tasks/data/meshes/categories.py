"""The shapes of a category, from the user's files or from a generator."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ....layers.errors import InputError
from ...core.task import Dataset
from ..caching import compute_fingerprint, fingerprint_files
from ..parallel import Result, read_all
from ..validation import InvalidDataError, resolve_category
from .directories import SPLITS, find_category_directory, find_shapes, list_category_directories
from .generated import GENERATORS
from .hdf5 import list_hdf5_categories, list_hdf5_files, list_hdf5_shapes
from .mesh import MESH_SUFFIXES, Mesh
from .reading import READER_VERSION, read_shape

_GENERATED_COUNTS = {"train": 600, "test": 100}
_VERSION = 2  # Increment it whenever the same files or generator give other clouds or renders.
_ShapeReaders = dict[str, dict[str, Callable[[], Mesh]]]


@dataclass(frozen=True)
class Category:
    """A listing of shapes, which are read on demand."""

    dataset: Dataset
    shapes: _ShapeReaders  # `shapes[split][name]()` reads one shape.
    source: tuple[str | None, str | None] = (None, None)  # These were passed to `open_category`.
    up: str = "z"
    files: dict[tuple[str, str], Path] = field(default_factory=dict)  # A key is (split, name).

    def validate_unchanged(self) -> None:
        """Raise InputError if the files changed. Call it between reading and caching them."""
        data, category = self.source
        if data and open_category(data, category).dataset != self.dataset:
            raise InputError(f"{data} changed while it was being read; run the command again")

    def read(self, split: str, transform: Callable[[Mesh], Result]) -> list[Result]:
        """Return `transform(shape)` for each shape. InvalidDataError lists all invalid shapes."""

        def read_one(reader: Callable[[], Mesh]) -> tuple[bool, Result]:
            shape = reader()
            return len(shape.faces) > 0, transform(shape)

        readers = self.shapes[split]
        has_faces, results = zip(*read_all(read_one, readers.values()), strict=True)
        # An OBJ file that is truncated within its vertices parses as a valid point cloud.
        paths = [self.files.get((split, name), Path()) for name in readers]
        mesh_indices = [i for i, path in enumerate(paths) if path.suffix.lower() in MESH_SUFFIXES]
        faceless = [paths[i] for i in mesh_indices if not has_faces[i]]
        if 0 < len(faceless) <= len(mesh_indices) / 2:
            cause = "has no faces, unlike most meshes in its split, and may be truncated"
            remedy = "Repair it, or save its points as .npy or .xyz."
            raise InvalidDataError([f"{path} {cause}. {remedy}" for path in faceless])
        self.validate_unchanged()
        return list(results)


def list_categories(root: Path) -> list[str]:
    return list_hdf5_categories(root) or list_category_directories(root)


def open_category(data: str | None, category: str | None) -> Category:
    """List and fingerprint the shapes without parsing them. "chair+table" merges two categories."""
    names: list[Any] = [category]
    if category and data and (Path(data).name == category or Path(data, category).is_dir()):
        pass  # A directory may be named "all" or contain "+".
    elif category and category.lower() == "all":
        names = (list_categories(Path(data)) if data else list(GENERATORS)) or names
    elif category:
        names = [name.strip() for name in category.split("+")]
    members = (_open_stored(Path(data), name) if data else _open_generated(name) for name in names)
    by_name = {str(member.dataset.category): member for member in members}
    return replace(_merge_categories(dict(sorted(by_name.items()))), source=(data, category))


def get_category_name(shape_name: str) -> str:
    """Return the category prefix of `shape_name`, which is empty unless categories were merged."""
    return shape_name.rpartition("/")[0]


def _merge_categories(members: dict[str, Category]) -> Category:
    first = next(iter(members.values()))
    if len(members) == 1:
        return first
    shapes: _ShapeReaders = {split: {} for split in SPLITS}
    files: dict[tuple[str, str], Path] = {}
    for prefix, member in members.items():
        for split, readers in member.shapes.items():
            shapes[split] |= {f"{prefix}/{name}": reader for name, reader in readers.items()}
        files |= {(split, f"{prefix}/{name}"): path for (split, name), path in member.files.items()}
    name, datasets = "+".join(members), [member.dataset for member in members.values()]
    merged = Dataset(
        compute_fingerprint(name, [dataset.fingerprint for dataset in datasets]),
        name,
        generated=first.dataset.generated,
        counts={split: len(shapes[split]) for split in SPLITS},
        caveats=tuple(caveat for dataset in datasets for caveat in dataset.caveats),
        test_fingerprint=compute_fingerprint(name, [d.test_fingerprint for d in datasets]),
    )
    return Category(merged, shapes, up=first.up, files=files)


def _open_generated(category: str | None) -> Category:
    name = category or next(iter(GENERATORS))
    if name not in GENERATORS:
        raise InputError(
            f"category {category!r} needs data=<a ModelNet directory>; without data, omit "
            f"category or choose generated shapes: {', '.join(GENERATORS)}"
        )
    shapes: _ShapeReaders = {
        split: {f"{split}_{i:04}": partial(_generate_shape, name, split, i) for i in range(count)}
        for split, count in _GENERATED_COUNTS.items()
    }
    key = compute_fingerprint(_VERSION, name)
    return Category(Dataset(key, name, True, _GENERATED_COUNTS, test_fingerprint=key), shapes)


def _open_stored(root: Path, category: str | None) -> Category:
    if categories := list_hdf5_categories(root):
        return _open_hdf5(root, resolve_category(root, category, categories))
    directory = find_category_directory(root, category)
    splits, up, caveats = find_shapes(directory)
    files = {(split, name): path for split in SPLITS for name, path in splits[split].items()}
    names = [[name + path.suffix for name, path in splits[split].items()] for split in SPLITS]
    version = _VERSION + READER_VERSION
    key = compute_fingerprint(version, names, fingerprint_files(list(files.values())))
    test_key = compute_fingerprint(version, names[1], fingerprint_files([*splits["test"].values()]))
    counts = {split: len(splits[split]) for split in SPLITS}
    dataset = Dataset(key, directory.name, False, counts, caveats, test_fingerprint=test_key)
    shapes: _ShapeReaders = {split: {} for split in SPLITS}
    for (split, name), path in files.items():
        shapes[split][name] = partial(read_shape, path)
    return Category(dataset, shapes, up=up, files=files)


def _open_hdf5(root: Path, name: str) -> Category:
    shapes = {split: list_hdf5_shapes(root, name, split) for split in SPLITS}
    hashes = {split: fingerprint_files(list_hdf5_files(root, split)) for split in SPLITS}
    keys = [compute_fingerprint(_VERSION, list(shapes[split]), hashes[split]) for split in SPLITS]
    counts = {split: len(shapes[split]) for split in SPLITS}
    dataset = Dataset(compute_fingerprint(keys), name, counts=counts, test_fingerprint=keys[1])
    return Category(dataset, shapes, up="y")


def _generate_shape(category: str, split: str, index: int) -> Mesh:
    return GENERATORS[category](np.random.default_rng([SPLITS.index(split), index]))
