"""Discovery of a category's files in the directory layouts of ModelNet and ShapeNet."""

import os
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from ....layers.errors import InputError
from ..splits import HOLDOUT_FRACTION, select_holdout
from ..tables import read_text
from ..validation import resolve_category
from .reading import SHAPE_SUFFIXES

SPLITS = ("train", "test")
_SHAPENET_FILES = ("models/model_normalized.obj", "model.obj")  # These are ShapeNetCore v2 and v1.
_HIDDEN_PREFIXES = (".", "__MACOSX")
_IGNORED_FILE = re.compile(
    r"^(readme|licen[sc]e|thumbs\.db|desktop\.ini|model-labelled-turns)|"
    r"\.(annot|mtl|md|json|png|jpe?g|bmp|tga|tiff?|binvox)$",
    re.IGNORECASE,
)


class ShapeFiles(NamedTuple):
    splits: dict[str, dict[str, Path]]  # Each split maps sorted shape names to files.
    up: str
    caveats: tuple[str, ...]


def find_category_directory(root: Path, category: str | None) -> Path:
    if not root.is_dir():
        siblings = _list_subdirectories(root.parent) if root.parent.is_dir() else []
        matches = get_close_matches(root.name, siblings, 1)
        hint = f" Did you mean {matches[0]}?" if matches else ""
        raise InputError(f"data: no directory at {root}.{hint}")
    if _is_category(root):
        if category is not None:
            resolve_category(root, category, [root.name])
        return root
    if not (categories := _list_subdirectories(root)):
        raise InputError(
            f"data: {root} has neither <category>/train and /test, nor two or more shapes "
            f"({', '.join(SHAPE_SUFFIXES)}; the last two count only within train and test)"
        )
    return root / resolve_category(root, category, categories)


def list_category_directories(root: Path) -> list[str]:
    if not root.is_dir():
        return []
    paths = [root] if _is_category(root) else [root / name for name in _list_subdirectories(root)]
    return [path.name for path in paths if _is_category(path) or _read_split_list(path, "train")]


def find_shapes(directory: Path) -> ShapeFiles:
    """List the files of a category by split, with a caveat for each assumption or skipped file."""
    up, caveats = "z", []
    if any(paths := [_find_split_directory(directory, split) for split in SPLITS]):
        train, test = (_name_shapes(p, _list_shape_files(p)) if p else {} for p in paths)
    elif train := _read_split_list(directory, "train"):
        up, test = "y", _read_split_list(directory, "test")
    else:
        if shapes := dict(_iterate_shapenet_models(directory)):
            up = "y"
        else:
            shapes = _name_shapes(directory, _list_unsplit_files(directory))
        train, test = _split_shapes(shapes)
        caveats.append(
            f"{directory.name} has no train and test directories, so the test set is a fixed "
            f"{HOLDOUT_FRACTION:.0%} of its shapes."
        )
    splits = {"train": dict(sorted(train.items())), "test": dict(sorted(test.items()))}
    for split in SPLITS:
        if not splits[split]:
            remedy = f"put {', '.join(SHAPE_SUFFIXES)} files in {directory / split}"
            raise InputError(f"category {directory.name!r} has no {split} shapes: {remedy}")
    if skipped := sorted(set(_walk_data_files(directory)) - {*train.values(), *test.values()}):
        examples = ", ".join(path.relative_to(directory).as_posix() for path in skipped[:3])
        caveats.append(
            f"Skipped {len(skipped)} file(s) of {directory.name}, such as {examples}: they are "
            "in no split, or in an unsupported format."
        )
    return ShapeFiles(splits, up, tuple(caveats))


def _split_shapes(shapes: dict[str, Path]) -> tuple[dict[str, Path], dict[str, Path]]:
    """Return the training and test shapes. Both are empty if there are too few to split."""
    if len(shapes) < 2:
        return {}, {}
    names = sorted(shapes, key=lambda name: shapes[name].parts)
    test = {name: shapes[name] for name in compress(names, select_holdout(names))}
    return {name: shapes[name] for name in names if name not in test}, test


def _is_category(directory: Path) -> bool:
    if _find_split_directory(directory, "train") or any(_iterate_shapenet_models(directory)):
        return True
    is_nested = any(any(_walk_data_files(directory / n)) for n in _list_subdirectories(directory))
    if is_nested or any(directory.parent.glob("modelnet*_train.txt")):
        return False
    return len({path.stem for path in _list_unsplit_files(directory)}) > 1


def _iterate_shapenet_models(directory: Path) -> Iterator[tuple[str, Path]]:
    for name in _list_subdirectories(directory):
        candidates = (directory / name / file for file in _SHAPENET_FILES)
        if path := next(filter(Path.is_file, candidates), None):
            yield name, path


def _find_split_directory(directory: Path, split: str) -> Path | None:
    by_name = {name.lower(): directory / name for name in _list_subdirectories(directory)}
    return by_name.get(split) or by_name.get(f"{split}_pc")


def _read_split_list(directory: Path, split: str) -> dict[str, Path]:
    """Return the shapes that a text file assigns to `split`, as in modelnet40_normal_resampled."""
    list_paths, shapes = sorted(directory.parent.glob(f"modelnet*_{split}.txt")), {}
    available = _name_shapes(directory, _list_shape_files(directory)) if list_paths else {}
    for list_path in list_paths:
        for name in read_text(list_path).split():
            if name.rpartition("_")[0] == directory.name:
                if name not in available:
                    raise InputError(f"{list_path} lists {name}, which is missing from {directory}")
                shapes[name] = available[name]
    return shapes


def _name_shapes(directory: Path, paths: Iterable[Path]) -> dict[str, Path]:
    """Name each file by its relative path, joined with "~" because "/" marks a category prefix."""
    shapes: dict[str, Path] = {}
    for path in paths:
        name = "~".join([*path.parts[len(directory.parts) : -1], path.stem])
        if shapes.setdefault(name, path) != path:
            raise InputError(f"{shapes[name]} and {path} are the same shape; keep one of them")
    return shapes


def _list_subdirectories(directory: Path) -> list[str]:
    entries = os.scandir(directory)
    return sorted(e.name for e in entries if e.is_dir() and not e.name.startswith(_HIDDEN_PREFIXES))


def _list_shape_files(directory: Path) -> list[Path]:
    return sorted(p for p in _walk_data_files(directory) if p.suffix.lower() in SHAPE_SUFFIXES)


def _list_unsplit_files(directory: Path) -> list[Path]:
    """List the shape files except .txt and .csv, which outside a split could hold anything."""
    return [p for p in _list_shape_files(directory) if p.suffix.lower() not in (".txt", ".csv")]


def _walk_data_files(directory: Path) -> Iterator[Path]:
    """Yield every file under `directory` that is neither hidden nor known to be auxiliary."""
    visited = set()
    for parent, children, names in os.walk(directory, followlinks=True):
        visited.add(os.path.realpath(parent))
        visible = (name for name in children if not name.startswith(_HIDDEN_PREFIXES))
        children[:] = [name for name in visible if str(Path(parent, name).resolve()) not in visited]
        for name in names:
            if not name.startswith(_HIDDEN_PREFIXES) and not _IGNORED_FILE.search(name):
                yield Path(parent, name)
