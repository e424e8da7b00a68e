"""Reads ModelNet10-SO3 (Liao et al., CVPR 2019): JPEGs in LMDB, and pickled quaternions."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ....layers import InputError
from ...data.pickles import decode_key, read_pickled_mapping
from ...data.rotation_formats import from_quaternion
from ...data.validation import resolve_category
from ..samples import Entry, ImageData, Listing, build_image_data
from ..transforms import resize_to_square

_DIRECTORIES = {"train": "train_100V.Rawjpg.lmdb", "test": "test_20V.Rawjpg.lmdb"}


def is_modelnet_so3(root: Path) -> bool:
    return any((root / name).is_dir() for name in _DIRECTORIES.values())


def list_categories(root: Path) -> list[str]:
    views = read_pickled_mapping(root / _DIRECTORIES["test"] / "viewID2quat.pkl")
    return sorted({name.rpartition("_")[0] for name in views})


def read_modelnet_so3(root: Path, category: str | None, size: int) -> ImageData:
    import lmdb

    listing = Listing(resolve_category(root, category, list_categories(root)))
    databases, key_maps = {}, {}
    with ExitStack() as stack:
        for split, name in _DIRECTORIES.items():
            directory, path = root / name, root / name / "data.mdb"
            _add_views(listing, split, path)
            try:  # With `lock=False`, LMDB writes no lock file into the data directory.
                database = stack.enter_context(lmdb.open(str(directory), readonly=True, lock=False))
            except lmdb.Error as error:
                raise InputError(f"{directory} is not a readable LMDB: {error}") from None
            _validate_file_size(database, path)
            databases[path] = database
            key_map_path = directory / "imgId2dbId.pkl"
            key_maps[path] = read_pickled_mapping(key_map_path) if key_map_path.exists() else {}

        def read_jpeg(entry: Entry) -> bytes:
            key = decode_key(key_maps[entry.path].get(entry.name, entry.name))
            with databases[entry.path].begin() as transaction:
                return transaction.get(key.encode(), b"")

        listing.counts["lmdb"] = len(databases)
        cache_key = "whole", size, [sorted(key_map.items()) for key_map in key_maps.values()]
        return build_image_data(
            listing, lambda image, entry: resize_to_square(image, size), cache_key, read_jpeg
        )


def _add_views(listing: Listing, split: str, database_path: Path) -> None:
    labels_path = database_path.with_name("viewID2quat.pkl")
    for name, quaternion in sorted(read_pickled_mapping(labels_path).items()):
        if name.rpartition("_")[0] == listing.category:
            try:
                rotation = from_quaternion(quaternion)
            except (ValueError, TypeError) as error:
                listing.problems.append(f"{labels_path}: {name}: {error}")
            else:
                shape = name.rpartition(".")[0]
                listing.entries[split].append(Entry(name, shape, database_path, rotation, (), name))


def _validate_file_size(database: Any, path: Path) -> None:
    """Reject a partial download. LMDB memory-maps the file, so a read past its end would crash."""
    if path.stat().st_size < (database.info()["last_pgno"] + 1) * database.stat()["psize"]:
        raise InputError(f"{path} is truncated; download it again")
