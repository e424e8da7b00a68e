"""A ray-casting mesh renderer, which needs neither a display nor OpenGL."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ....layers.errors import InputError

SILHOUETTE_FRACTION = 0.9
_RAYS_PER_BATCH = 2**18
_CAMERA_DISTANCE = 2.0
# The light is off the optical axis, so that a face and its mirror image differ in shade.
_LIGHT_DIRECTION = np.array([-0.3, 0.5, 0.8124], np.float32)


class Hits(NamedTuple):
    """The first hit of each ray. A miss has infinite distance, a zero normal and face −1."""

    distance: np.ndarray  # The unit is the length of the ray's direction vector.
    normal: np.ndarray  # It has unit length and faces the ray, because winding is unreliable.
    face: np.ndarray


class Views(NamedTuple):
    """Rendered maps of shape (views, size, size), with row 0 at the top."""

    gray: np.ndarray  # The dtype is uint8, and the background is white.
    depth: np.ndarray  # The camera-space z is larger when nearer, and zero outside the mask.
    normals: np.ndarray  # The shape is (views, size, size, 3), in camera space.
    mask: np.ndarray


class Renderer:
    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        try:
            from embreex.mesh_construction import TriangleMesh
            from embreex.rtcore_scene import EmbreeScene
        except ImportError:
            raise InputError(
                "rendering needs embreex, which has no wheel for Linux on arm64. Build it from "
                "source, or run `rotbench data prepare` elsewhere and copy the cache"
            ) from None

        corners = np.asarray(vertices, np.float64)[faces]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
        self._normals = np.vstack([normals, np.zeros(3)]).astype(np.float32)
        self._vertices = np.asarray(vertices, np.float32)
        self._scene = EmbreeScene()
        TriangleMesh(self._scene, self._vertices, np.asarray(faces, np.int32))

    def cast(self, origins: np.ndarray, directions: np.ndarray) -> Hits:
        """Intersect the mesh with rays (..., 3) that are given in the mesh's coordinates."""
        origins, directions = np.broadcast_arrays(origins, directions)
        rays = [np.array(vectors, np.float32, order="C") for vectors in (origins, directions)]
        result = self._scene.run(*(vectors.reshape(-1, 3) for vectors in rays), output=1)
        face = result["primID"].reshape(origins.shape[:-1])
        normal = self._normals[face]
        normal *= np.copysign(1, -np.einsum("...i,...i", normal, rays[1]))[..., None]
        return Hits(np.where(face < 0, np.inf, result["tfar"].reshape(face.shape)), normal, face)

    def render(self, rotations: np.ndarray, size: int, crop_to_silhouette: bool = False) -> Views:
        """Render an orthographic view of [−0.5, 0.5]² for each rotation (views, 3, 3) of the mesh.

        The camera looks along −z, with x right and y up. A `normalize_to_box` mesh fits the view.
        `crop_to_silhouette` centers each silhouette and scales it to `SILHOUETTE_FRACTION`.
        """
        batches = self._render_batches(rotations, size, crop_to_silhouette)
        return Views(*map(np.concatenate, zip(*batches, strict=True)))

    def render_gray(
        self, rotations: np.ndarray, size: int, crop_to_silhouette: bool = False
    ) -> np.ndarray:
        """Return `render(...).gray` without keeping the other maps of all views in memory."""
        batches = self._render_batches(rotations, size, crop_to_silhouette)
        return np.concatenate([views.gray for views in batches])

    def _render_batches(self, rotations: np.ndarray, size: int, crop: bool) -> Iterator[Views]:
        centers = (np.arange(size, dtype=np.float32) + 0.5) / size - 0.5
        pixels = np.stack(np.broadcast_arrays(centers, -centers[:, None], _CAMERA_DISTANCE), -1)
        pixels = pixels.astype(np.float32).reshape(-1, 3)
        batch_size = max(1, _RAYS_PER_BATCH // size**2)
        for start in range(0, len(rotations), batch_size):
            batch = np.asarray(rotations[start : start + batch_size], np.float32)
            origins = np.array([self._crop_pixels(pixels, r) for r in batch]) if crop else pixels
            hits = self.cast(origins @ batch, -batch[:, None, 2])
            mask, normals = hits.face >= 0, hits.normal @ batch.mT
            gray = np.where(mask, 125 + 95 * (normals @ _LIGHT_DIRECTION), 255).astype(np.uint8)
            maps = gray, np.where(mask, _CAMERA_DISTANCE - hits.distance, 0), normals, mask
            yield Views(*(array.reshape(-1, size, size, *array.shape[2:]) for array in maps))

    def _crop_pixels(self, pixels: np.ndarray, rotation: np.ndarray) -> np.ndarray:
        projected = rotation[:2] @ self._vertices.T
        low, high = projected.min(1), projected.max(1)
        xy = pixels[:, :2] * ((high - low).max() / SILHOUETTE_FRACTION) + (low + high) / 2
        return np.hstack([xy, pixels[:, 2:]])
