"""Reading of a mesh or a point cloud, with the parser that the file's suffix selects."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ....layers.errors import InputError
from .formats import glb_pcd_npy, obj_off_stl, ply, point_table
from .mesh import Mesh, normalize_mesh, validate_shape

_PARSERS: dict[str, Callable[[bytes], Mesh]] = {
    ".off": obj_off_stl.parse_off,
    ".obj": obj_off_stl.parse_obj,
    ".ply": ply.parse_ply,
    ".stl": obj_off_stl.parse_stl,
    ".glb": glb_pcd_npy.parse_glb,
    ".pcd": glb_pcd_npy.parse_pcd,
    ".npy": glb_pcd_npy.parse_npy,
    **dict.fromkeys((".pts", ".xyz", ".csv", ".txt"), point_table.parse_point_table),
}
SHAPE_SUFFIXES = tuple(_PARSERS)
MAX_FILE_MIB = 1024
READER_VERSION = 1  # Increment it whenever a file would be read as a different shape.


def read_shape(path: str | os.PathLike[str]) -> Mesh:
    """Read a mesh or a point cloud, in the unit and pose of the file.

    Args:
        path: an .off, .obj, .ply, .stl, .glb, .pcd, .npy, .pts, .xyz, .csv or .txt file.

    Returns:
        Vertices (V, 3) in float64, and triangles (F, 3) that index them. F is 0 for a point cloud.

    Raises:
        InputError: if the file is unreadable or invalid. The message names it and the cause.
    """
    if (path := Path(path)).suffix.lower() not in SHAPE_SUFFIXES:
        raise InputError(f"{path}: a shape file must end in one of {', '.join(SHAPE_SUFFIXES)}")
    try:
        if path.stat().st_size > MAX_FILE_MIB * 2**20:
            raise InputError(f"the file exceeds the limit of {MAX_FILE_MIB:,} MiB for one shape")
        return parse_shape(path.read_bytes(), path.suffix.lower())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}. Repair or remove the file.") from None


def read_mesh(path: Path) -> Mesh:
    """Read a shape that has faces, and normalize it to its bounding box."""
    return normalize_mesh(read_shape(path), str(path))


def parse_shape(content: bytes, suffix: str) -> Mesh:
    with np.errstate(all="ignore"):  # `validate_shape` rejects values that overflowed.
        return validate_shape(*_PARSERS[suffix](content))


def convert_to_shape(source: Any) -> Mesh:
    """Convert a path, points (N, 3), a tuple of vertices and triangles, or a trimesh object."""
    if isinstance(source, str | os.PathLike):
        return read_shape(source)
    if hasattr(source, "vertices"):
        source = source.vertices, getattr(source, "faces", ())
    vertices, faces = map(np.asarray, source if isinstance(source, tuple) else (source, ()))
    if vertices.shape[1:] != (3,) or (len(faces) and faces.shape[1:] != (3,)):
        raise InputError(f"expected points (N, 3) and any triangles (F, 3), got {vertices.shape}")
    return validate_shape(vertices, faces)
