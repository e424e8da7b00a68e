"""Voxel volumes in the camera frame, with x to the right, y up and z towards the camera."""

import math
from dataclasses import dataclass

import numpy as np

from ...data.meshes import Mesh, Renderer


def compute_voxel_centers(voxels: int) -> np.ndarray:
    return (np.arange(voxels) + 0.5) / voxels - 0.5


@dataclass(frozen=True)
class Volume:
    solid: np.ndarray
    """The boolean occupancy, indexed by x, y and z."""
    span: float = 1.0
    """The cube's side over the image's side. Their centers coincide."""
    camera_distance: float = math.inf

    def indices_to_points(self, indices: np.ndarray) -> np.ndarray:
        """Convert voxel indices (N, 3), which may be fractional, to units of the image's side."""
        return self.span * ((indices + 0.5) / len(self.solid) - 0.5)

    def points_to_pixels(self, points: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Project `points` (N, 3) to the rows and columns of an image, clipped to its bounds."""
        xy = points[:, :2] / (1 - points[:, 2:] / self.camera_distance)
        columns, rows = np.clip(size * (0.5 + xy * (1, -1)), 0, size - 1).astype(np.intp).T
        return rows, columns

    def render_mask(self, size: int) -> np.ndarray:
        """Return the silhouette, which has gaps if a pixel is smaller than a voxel."""
        mask = np.zeros((size, size), bool)
        mask[self.points_to_pixels(self.indices_to_points(np.argwhere(self.solid)), size)] = True
        return mask


def voxelize_mesh(mesh: Mesh, voxels: int) -> np.ndarray:
    """Return the voxels of [−0.5, 0.5]³ that `mesh` intersects or occludes from all six sides.

    The mesh need not be watertight, and sheets thinner than a voxel are preserved.
    """
    # In these units a voxel's index is the integer part of its coordinates.
    vertices = voxels * (mesh.vertices + 0.5)
    renderer = Renderer(vertices, mesh.faces)
    occluded, intersected = np.ones((voxels,) * 3, bool), np.zeros((voxels,) * 3, bool)
    for axis in range(3):
        crossed = _find_ray_crossings(renderer, axis, voxels, vertices[:, axis].min() - 1)
        after, before = (np.logical_or.accumulate(crossed[::step])[::step] for step in (1, -1))
        order = np.roll(np.arange(3), axis)
        occluded &= (after & before)[1:-1].transpose(order)
        intersected |= crossed[1:-1].transpose(order)
    return occluded | intersected


def _find_ray_crossings(renderer: Renderer, axis: int, voxels: int, start: float) -> np.ndarray:
    """Return the voxels hit by rays along `axis`, with that axis first and padded by one layer."""
    crossed = np.zeros((voxels + 2, voxels, voxels), bool)
    cells = np.indices((voxels, voxels)).reshape(2, -1).T
    positions = np.full(len(cells), start)
    while len(cells):
        origins = np.roll(np.column_stack([positions, cells + 0.5]), axis, 1)
        hits = positions + renderer.cast(origins, np.eye(3)[axis]).distance
        cells, layers = cells[hits < np.inf], np.floor(hits[hits < np.inf]).clip(-1, voxels)
        crossed[layers.astype(int) + 1, *cells.T] = True
        cells, positions = cells[layers < voxels], layers[layers < voxels] + 1
    return crossed


def fill_diagonal_gaps(solid: np.ndarray) -> np.ndarray:
    """Connect voxels that share only an edge, where marching cubes would leave a hole."""
    filled = solid.copy()
    for axes in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        for step in (1, -1):
            old, new = (volume.transpose(axes)[::step] for volume in (solid, filled))
            bridge = old[:-1, :-1] & old[1:, 1:] & ~old[:-1, 1:] & ~old[1:, :-1]
            new[1:, :-1] |= bridge
            new[:-1, 1:] |= bridge
    return filled


def compute_iou(first: np.ndarray, second: np.ndarray) -> float:
    return float((first & second).sum() / max(1, (first | second).sum()))


def compute_chamfer_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the symmetric mean distance between two solids' surfaces, for a cube of side 1.

    An empty solid scores the cube's diagonal.
    """
    from scipy.ndimage import binary_erosion
    from scipy.spatial import KDTree

    if not first.any() or not second.any():
        return math.sqrt(3)
    a, b = (np.argwhere(points & ~binary_erosion(points)) for points in (first, second))
    return float(KDTree(a).query(b)[0].mean() + KDTree(b).query(a)[0].mean()) / 2 / len(first)


def inflate_silhouette(mask: np.ndarray) -> np.ndarray:
    """Return the untrained baseline: `mask` inflated to a solid of half its resolution.

    Its half thickness is √u, where Δu = −4 inside the silhouette, so that a disk becomes a ball.
    """
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    voxels = len(mask) // 2
    inside = mask[::-1].T.reshape(voxels, 2, voxels, 2).any((1, 3))
    cells, heights = np.flatnonzero(inside), np.zeros(voxels**2)
    if len(cells):
        line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (voxels, voxels))
        laplacian = sparse.kronsum(line, line, "csr")[cells][:, cells]
        heights[cells] = np.sqrt(spsolve(laplacian, np.full(len(cells), 4.0)))
    return np.abs(np.arange(voxels) - (voxels - 1) / 2) < heights.reshape(voxels, voxels, 1)
