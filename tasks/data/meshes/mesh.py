"""The `Mesh` type, with its triangulation, validation and normalization."""

from typing import NamedTuple

import mapbox_earcut
import numpy as np

from ....layers.errors import InputError

MAX_CORNERS = 10_000
MESH_SUFFIXES = (".off", ".obj", ".ply", ".stl", ".glb")
NO_FACES = np.empty((0, 3), np.int64)


class Mesh(NamedTuple):
    """Vertices (V, 3) and triangles (F, 3) that index them. A point cloud has no triangles."""

    vertices: np.ndarray
    faces: np.ndarray


def concatenate_ranges(starts: np.ndarray, counts: np.ndarray, step: int = 1) -> np.ndarray:
    """Concatenate `start + step * arange(count)` over all pairs of `starts` and `counts`."""
    offsets = counts.cumsum() - counts
    return np.repeat(starts - step * offsets, counts) + step * np.arange(counts.sum())


def triangulate(vertices: np.ndarray, corners: np.ndarray, counts: np.ndarray) -> Mesh:
    """Triangulate polygons, given their concatenated vertex indices and their corner counts."""
    if not len(counts):
        return Mesh(vertices, NO_FACES)
    if not 3 <= counts.min() <= counts.max() <= MAX_CORNERS:
        raise InputError(f"a face must have 3 to {MAX_CORNERS:,} corners")
    if not 0 <= corners.min() <= corners.max() < len(vertices) or (corners % 1).any():
        raise InputError(f"face indices must refer to the {len(vertices)} vertices")
    corners = corners.astype(np.int64)
    if counts.max() == 3:
        return Mesh(vertices, corners.reshape(-1, 3))
    if not np.isfinite(vertices).all():
        raise InputError("some coordinates are not finite")
    starts, polygon_ids = counts.cumsum() - counts, np.arange(len(counts)).repeat(counts - 2)
    second_corners = concatenate_ranges(starts + 1, counts - 2)
    fans = corners[np.stack([starts[polygon_ids], second_corners, second_corners + 1], 1)]
    # A fan is valid unless one of its triangles is flipped, which needs a concave polygon.
    fan_normals = _compute_area_normals(vertices, fans)
    normals = np.add.reduceat(fan_normals, starts - 2 * np.arange(len(counts)))
    concave = np.unique(polygon_ids[np.einsum("ij,ij->i", fan_normals, normals[polygon_ids]) < 0])
    ears = [_clip_ears(vertices, corners[starts[i] :][: counts[i]], normals[i]) for i in concave]
    return Mesh(vertices, np.concatenate([fans[~np.isin(polygon_ids, concave)], *ears]))


def validate_shape(vertices: np.ndarray, faces: np.ndarray) -> Mesh:
    """Return a float64 `Mesh`, or raise InputError if it is invalid or degenerate."""
    vertices = vertices.astype(np.float64)
    if not (np.abs(vertices) < 1e30).all():
        raise InputError("some coordinates are not finite")
    if not len(faces):
        if len(vertices) < 4 or not np.ptp(vertices, axis=0).any():
            raise InputError("a point cloud needs at least four points that are not all equal")
        return Mesh(vertices, NO_FACES)
    if faces.min() < 0 or faces.max() >= len(vertices):
        raise InputError(f"face indices must refer to the {len(vertices)} vertices")
    # The first faces almost always have area, so the others are rarely examined.
    if not any(_compute_area_normals(vertices, subset).any() for subset in (faces[:100], faces)):
        raise InputError("the mesh has no surface area")
    return Mesh(vertices, np.asarray(faces, np.int64))


def normalize_mesh(shape: Mesh, name: str) -> Mesh:
    """Drop unused vertices and apply `normalize_to_box`. Errors refer to `shape` as `name`."""
    if not len(shape.faces):
        suffixes = ", ".join(MESH_SUFFIXES)
        raise InputError(f"{name} is a point cloud, and rendering needs a mesh ({suffixes})")
    used, faces = np.unique(shape.faces, return_inverse=True)
    return Mesh(normalize_to_box(shape.vertices[used]), faces.reshape(-1, 3))


def normalize_to_box(points: np.ndarray) -> np.ndarray:
    """Center `points` (N, 3) on their bounding box, and divide them by its diagonal."""
    low, high = points.min(0), points.max(0)
    return ((points - (low + high) / 2) / np.linalg.norm(high - low)).astype(np.float32)


def _compute_area_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    return np.cross(*(vertices[faces[:, i]] - vertices[faces[:, 0]] for i in (1, 2)))


def _clip_ears(vertices: np.ndarray, ring: np.ndarray, normal: np.ndarray) -> np.ndarray:
    planar = np.delete(vertices[ring], np.abs(normal).argmax(), 1).astype(np.float64, order="C")
    indices = mapbox_earcut.triangulate_float64(planar, np.array([len(ring)], np.uint32))
    return ring[indices].reshape(-1, 3)
