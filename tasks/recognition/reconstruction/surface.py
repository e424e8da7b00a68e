"""A textured surface: its extraction from a volume, its renders and its spherical maps."""

from functools import cached_property

import numpy as np

from ...data.meshes import Renderer
from ..data.images import MaskedImage
from ..spherical.transforms import build_sphere_grid
from .volume import Volume, compute_voxel_centers

_RADIUS = 0.99
_WHITE = 255
_DEPTH_TOLERANCE_VOXELS = 2


class Surface:
    """A mesh with one intensity per vertex, centered on its centroid inside the unit sphere."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray, gray: np.ndarray) -> None:
        a, b, c = vertices[faces.T]
        areas = np.linalg.norm(np.cross(b - a, c - a), axis=1)
        centered = vertices - areas @ (a + b + c) / (3 * areas.sum())
        self.vertices = centered * _RADIUS / np.linalg.norm(centered, axis=1).max()
        self.faces, self.gray = faces, gray
        # A ray that misses has the face index −1, which selects the appended white.
        self._face_gray = np.append(gray[faces].mean(1).round(), _WHITE).astype(np.uint8)

    @cached_property
    def _renderer(self) -> Renderer:
        return Renderer(self.vertices, self.faces)

    def rotate(self, rotation: np.ndarray) -> "Surface":
        return Surface(self.vertices @ rotation.T, self.faces, self.gray)

    def render(self, cameras: np.ndarray, size: int) -> np.ndarray:
        """Return uint8 images (views, size, size), unlit because the texture includes shading."""
        offsets = 2 * compute_voxel_centers(size)
        pixels = np.stack(np.broadcast_arrays(offsets, -offsets[:, None], 1.0), -1).reshape(-1, 3)
        casts = (self._renderer.cast(pixels @ camera, -camera[2]) for camera in cameras)
        return np.stack([self._face_gray[hits.face] for hits in casts]).reshape(-1, size, size)

    def compute_spherical_maps(self, bandwidth: int) -> np.ndarray:
        """Return maps of shape (7, β, α), from a ray cast inwards from each grid point p.

        The channels are the distance, n·p and |n×p| at the first hit (1, 0 and 0 for a miss), the
        same three on the convex hull, and the intensity at the hit, from 0 to 1 for white.
        """
        from scipy.spatial import ConvexHull

        points = build_sphere_grid(bandwidth)
        # QJ joggles the input, so that a flat shape has a hull too.
        hull = Renderer(self.vertices, ConvexHull(self.vertices, qhull_options="QJ").simplices)
        casts = [renderer.cast(points, -points) for renderer in (self._renderer, hull)]
        maps = []
        for hits in casts:
            maps.append(np.where(hits.face < 0, 1, hits.distance))
            maps.append((hits.normal * points).sum(-1))
            maps.append(np.linalg.norm(np.cross(hits.normal, points), axis=-1))
        return np.stack([*maps, self._face_gray[casts[0].face] / 255]).astype(np.float32)


def build_textured_surface(volume: Volume, image: MaskedImage) -> Surface:
    """Project `image` onto the visible vertices. Occluded ones copy the nearest visible vertex."""
    from scipy.ndimage import binary_erosion
    from scipy.spatial import KDTree

    indices, faces = _extract_isosurface(volume.solid)
    points = volume.indices_to_points(indices)
    pixels = volume.points_to_pixels(points, len(image.mask))
    in_front = _run_depth_test(volume, points)
    # Prefer the eroded mask: boundary pixels blend with the background and would lighten the back.
    masks = (binary_erosion(image.mask)[pixels], image.mask[pixels], True)
    visible = next(in_front & mask for mask in masks if (in_front & mask).any())
    gray = image.gray[pixels]
    tree = KDTree(points[visible], leafsize=64, balanced_tree=False)
    gray[~visible] = gray[visible][tree.query(points[~visible])[1]]
    return Surface(points, faces, gray)


def _extract_isosurface(solid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.ndimage import uniform_filter
    from skimage.measure import marching_cubes

    padded = np.pad(solid, 1)
    blurred = uniform_filter(padded.astype(np.float32), 3)
    # Blurring reduces aliasing. Clamping each voxel to its side of the level preserves thin parts.
    field = np.where(padded, np.maximum(blurred, 0.6), np.minimum(blurred, 0.4))
    vertices, faces, *_ = marching_cubes(field, 0.5)
    return vertices - 1, faces


def _run_depth_test(volume: Volume, points: np.ndarray) -> np.ndarray:
    """Return which `points` are unoccluded. The z-buffer has voxel-sized cells, to avoid gaps."""
    voxel_size = volume.span / len(volume.solid)
    size = max(1, int(1 / voxel_size))
    cells, nearest = volume.points_to_pixels(points, size), np.full((size, size), -np.inf)
    np.maximum.at(nearest, cells, points[:, 2])
    return points[:, 2] >= nearest[cells] - _DEPTH_TOLERANCE_VOXELS * voxel_size
