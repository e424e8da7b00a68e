"""Locates the cache directory. This module does not import torch."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import platformdirs


def get_cache_directory(name: str) -> Path:
    root = os.environ.get("ROTBENCH_CACHE") or platformdirs.user_cache_dir("rotbench")
    return Path(root).absolute() / name


def get_writable_cache_directory(name: str) -> Path:
    """Create the cache's subdirectory `name`, or a per-process one if the cache is read-only."""
    directory = get_cache_directory(name)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        directory = _get_temporary_cache_root() / name
        directory.mkdir(exist_ok=True)
    return directory


@cache
def _get_temporary_cache_root() -> Path:
    directory = tempfile.mkdtemp(prefix="rotbench-cache-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
