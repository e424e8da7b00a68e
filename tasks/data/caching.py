"""Content fingerprints, and the in-memory and on-disk caches of derived data."""

import hashlib
import os
import tempfile
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from threadpoolctl import ThreadpoolController

from ...layers.cache import get_cache_directory, get_writable_cache_directory
from .parallel import Result, map_in_threads

_MANIFEST_NAME = ".manifest"
_MAX_CHECKSUM_BYTES = 2**28
# A more recent file could change again within one tick of the file system's clock.
_MIN_FILE_AGE_NS = 3 * 10**9
_per_run_caches: list[Any] = []
_verified_entries: set[Path] = set()
_get_threadpool_controller = cache(ThreadpoolController)


def cache_per_run(max_size: int) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Return an `lru_cache` that `clear_data_cache` resets, since data may change between runs."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        _per_run_caches.append(cached_function := lru_cache(max_size)(function))
        return cached_function

    return decorate


def clear_data_cache() -> None:
    _verified_entries.clear()
    for cached_function in _per_run_caches:
        cached_function.cache_clear()


def compute_fingerprint(*values: Any) -> str:
    """Return a hash of the `repr` of `values`, which must be plain Python values."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def fingerprint_files(paths: Sequence[Path]) -> str:
    """Return a hash of the files' contents in the order of `paths`, without their names.

    The files are read again only if the size, timestamps or inode of one have changed.
    """
    metadata_hash, last_change_ns = hashlib.sha256(), 0
    for path in paths:
        stat = path.stat()
        times = stat.st_mtime_ns, stat.st_ctime_ns
        metadata_hash.update(repr((os.fspath(path), stat.st_size, stat.st_ino, times)).encode())
        last_change_ns = max(last_change_ns, *times)

    def hash_files() -> str:
        return hashlib.sha256(b"".join(map_in_threads(compute_file_digest, paths))).hexdigest()[:16]

    if time.time_ns() - last_change_ns < _MIN_FILE_AGE_NS:
        return hash_files()
    key = metadata_hash.hexdigest()[:32]
    entry = get_or_create_directory("hashes", key, lambda d: (d / "hash").write_text(hash_files()))
    return (entry / "hash").read_text()


def compute_file_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def get_or_create_directory(namespace: str, key: str, fill: Callable[[Path], object]) -> Path:
    """Return the cache entry for `key`. If it is missing or corrupt, one process calls `fill`."""
    if _verify_entry(entry := get_cache_directory(namespace) / key):
        return entry
    entry = get_writable_cache_directory(namespace) / key
    with FileLock(f"{entry}.lock"), tempfile.TemporaryDirectory(dir=entry.parent) as staging:
        if not _verify_entry(entry):
            (new_entry := Path(staging, key)).mkdir()
            # Readers use all cores themselves, and idle BLAS threads spin on a busy machine.
            with _get_threadpool_controller().limit(limits=1, user_api="blas"):
                fill(new_entry)
            (new_entry / _MANIFEST_NAME).write_text(_build_manifest(new_entry))
            with suppress(FileNotFoundError):
                entry.rename(Path(staging, "corrupt"))
            with suppress(OSError):  # If locking is unsupported, another process may have won.
                new_entry.rename(entry)
    return entry


def get_or_create_arrays(
    namespace: str, key: str, compute: Callable[[], Mapping[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """Return the result of `compute`, cached under `key` and memory-mapped copy-on-write."""

    def save_arrays(entry: Path) -> None:
        for name, array in compute().items():
            np.save(entry / f"{name}.npy", array, allow_pickle=False)

    paths = sorted(get_or_create_directory(namespace, key, save_arrays).glob("*.npy"))
    return {path.stem: np.asarray(np.load(path, mmap_mode="c")) for path in paths}


def _verify_entry(entry: Path) -> bool:
    """Return whether `entry` matches its manifest. A match is cached for the run."""
    if entry not in _verified_entries:
        with suppress(OSError):
            if (entry / _MANIFEST_NAME).read_bytes() == _build_manifest(entry).encode():
                _verified_entries.add(entry)
    return entry in _verified_entries


def _build_manifest(entry: Path) -> str:
    """List each file's size, and its checksum unless the file is too large to read quickly."""
    lines = []
    for path in filter(Path.is_file, sorted(entry.rglob("[!.]*"))):
        size = path.stat().st_size
        checksum = zlib.crc32(path.read_bytes()) if size <= _MAX_CHECKSUM_BYTES else ""
        lines.append(f"{path.relative_to(entry).as_posix()} {size} {checksum}\n")
    return "".join(lines) + "end\n"
