"""ModelNet40 as PointNet released it (Qi et al., CVPR 2017): all categories in a few HDF5 files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ....layers.errors import InputError
from ..caching import cache_per_run
from ..tables import read_text
from .mesh import NO_FACES, Mesh, validate_shape
from .reading import MAX_FILE_MIB


def list_hdf5_files(root: Path, split: str = "") -> list[Path]:
    return sorted(path for path in root.glob("[!.]*.h5") if split in path.stem.lower())


def list_hdf5_categories(root: Path) -> list[str]:
    """Return the category names in label order, or an empty list if `root` has no HDF5 files."""
    return read_text(root / "shape_names.txt").split() if list_hdf5_files(root) else []


def list_hdf5_shapes(root: Path, category: str, split: str) -> dict[str, Callable[[], Mesh]]:
    """Map the name of each shape in `split` to a function that reads it."""
    label = list_hdf5_categories(root).index(category)
    readers: dict[str, Callable[[], Mesh]] = {
        f"{path.stem}~{row:04}": partial(_read_shape, path, row)
        for path in list_hdf5_files(root, split)
        for row in np.flatnonzero(_read_array(path, "label").ravel() == label).tolist()
    }
    if not readers:
        raise InputError(f"no *{split}*.h5 file in {root} has the category {category}")
    return readers


def _read_shape(path: Path, row: int) -> Mesh:
    clouds, labels = _read_array(path, "data"), _read_array(path, "label")
    try:
        if clouds.ndim != 3 or clouds.shape[2] < 3 or len(clouds) != labels.size:
            raise InputError(f"data must be (N, points, 3) for N labels, not {clouds.shape}")
        return validate_shape(clouds[row, :, :3], NO_FACES)
    except ValueError as error:
        raise InputError(f"{path}, shape {row}: {error}") from None


@cache_per_run(4)
def _read_array(path: Path, name: str) -> Any:
    import h5py

    try:
        with h5py.File(path, locking=False) as file:
            if file[name].nbytes > MAX_FILE_MIB * 2**20:
                raise ValueError(f"it exceeds the limit of {MAX_FILE_MIB:,} MiB")
            return file[name][()]
    except (OSError, KeyError, ValueError, AttributeError) as error:
        raise InputError(f"{path} has no readable array {name!r}: {error}") from None
