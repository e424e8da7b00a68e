"""Coarse rotational registration of point clouds, by correlation of blurred voxel grids."""

import itertools
import math
from collections.abc import Sequence
from functools import cache

import numpy as np

_SIGNED_PERMUTATIONS = [
    np.eye(3, dtype=int)[list(order)] * signs
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]
CUBE_ROTATIONS = np.array([matrix for matrix in _SIGNED_PERMUTATIONS if np.linalg.det(matrix) > 0])
"""Holds the 24 rotations of a cube, starting with the identity."""
_GRID_SIZE, _BLUR_WIDTH = 12, 0.045
_POSE_FREE_SCALE = 0.75  # This scale fits a pose-free cloud into the grid.
_CANDIDATE_COUNT, _NEIGHBOR_COUNT = 16, 6
_MAX_TEMPLATE_COUNT = 200
_PRIOR_WEIGHT = 0.02  # The prior favors the rotations that many shapes need.


def register_to_neighbors(clouds: Sequence[np.ndarray], train_count: int) -> dict[str, np.ndarray]:
    """Register each pose-free cloud to the most similar ones among the first `train_count`.

    The 48 candidates are `CUBE_ROTATIONS` and the 24 alignments of the two clouds' principal axes.

    Returns:
        similar: (shapes, neighbors), the indices of the neighbors.
        distances: (shapes, neighbors, 48), from 0 to 1, after each candidate rotation.
        diagonals: (shapes, neighbors, 48, 3), the diagonal of each candidate's matrix.
    """
    frames = np.array([_compute_principal_axes(cloud) for cloud in clouds], np.float32)
    stored_grids = np.array([_voxelize(_POSE_FREE_SCALE * cloud) for cloud in clouds])
    pairs = zip(clouds, _POSE_FREE_SCALE * frames, strict=True)
    principal_grids = np.array([_voxelize(cloud @ frame) for cloud, frame in pairs])
    permutations, neighbors, distances = _get_cell_permutations(), [], []
    for index, candidates in enumerate(_find_neighbor_candidates(principal_grids, train_count)):
        stored = stored_grids[candidates] @ stored_grids[index][permutations].T
        principal = principal_grids[candidates] @ principal_grids[index][permutations].T
        similarity = np.hstack([stored, principal])
        best = (-similarity.max(1)).argsort()[:_NEIGHBOR_COUNT]
        neighbors.append(candidates[best])
        distances.append(1 - similarity[best])
    operands = frames[neighbors], CUBE_ROTATIONS, frames
    principal_diagonals = np.einsum("snia,tab,sib->snti", *operands, optimize=True)
    cube_diagonals = np.broadcast_to(CUBE_ROTATIONS.diagonal(0, 1, 2), principal_diagonals.shape)
    return {
        "similar": np.array(neighbors),
        "distances": np.array(distances),
        "diagonals": np.concatenate([cube_diagonals, principal_diagonals], 2).astype(np.float16),
    }


def find_aligning_rotations(clouds: Sequence[np.ndarray]) -> np.ndarray:
    """Return the cube rotation that brings each box-centered cloud to the majority orientation."""
    # Stretching each cloud halfway to a cube makes stubby and slender shapes overlap.
    grids = np.array([_voxelize(c * (0.33 / np.abs(c).max(0).clip(0.02)) ** 0.5) for c in clouds])
    fits = (_fit_mean_shape(grids, template) for template in grids[:: max(1, len(grids) // 8)])
    _, rotation_ids = max(fits, key=lambda fit: fit[0])
    template_ids = np.unique(np.linspace(0, len(grids) - 1, _MAX_TEMPLATE_COUNT, dtype=int))
    for _ in range(5):
        templates, votes = _rotate_grids(grids[template_ids], rotation_ids[template_ids]), []
        for inverse_permutation in _get_cell_permutations().argsort(1):
            similarity = grids @ templates[:, inverse_permutation].T
            similarity[template_ids, np.arange(len(template_ids))] = 0  # Exclude self-matches.
            votes.append(np.sort(similarity)[:, -4:].mean(1))
        log_prior = np.log(np.bincount(rotation_ids, minlength=len(CUBE_ROTATIONS)) + 0.1)
        rotation_ids = (votes + _PRIOR_WEIGHT * log_prior[:, None]).argmax(0)
    return CUBE_ROTATIONS[np.bincount(rotation_ids).argmax()].T @ CUBE_ROTATIONS[rotation_ids]


def _fit_mean_shape(grids: np.ndarray, template: np.ndarray) -> tuple[float, np.ndarray]:
    """Align `grids` to their mean. Return their mean similarity, and each one's rotation index."""
    for _ in range(5):
        rotation_ids = (grids @ template[_get_cell_permutations().argsort(1)].T).argmax(1)
        template = _rotate_grids(grids, rotation_ids).mean(0)
    return float(template @ template), rotation_ids


def _find_neighbor_candidates(principal_grids: np.ndarray, train_count: int) -> np.ndarray:
    """Compare coarse grids that are summed over their octants, and so are pose-invariant."""
    from scipy.spatial import KDTree

    coarse = principal_grids.reshape(-1, *[_GRID_SIZE // 2, 2] * 3).sum((2, 4, 6))
    for axis in (1, 2, 3):
        coarse = (coarse + np.flip(coarse, axis)).take(range(_GRID_SIZE // 4), axis)
    features, count = coarse.reshape(len(coarse), -1), min(_CANDIDATE_COUNT + 1, train_count)
    _, nearest = KDTree(features[:train_count]).query(features, range(1, count + 1))
    return np.array([row[row != index][: count - 1] for index, row in enumerate(nearest)])


def _compute_principal_axes(cloud: np.ndarray) -> np.ndarray:
    axes = np.linalg.eigh(cloud.T @ cloud).eigenvectors
    return axes * np.sign(np.linalg.det(axes))


def _voxelize(cloud: np.ndarray) -> np.ndarray:
    """Return a flat density grid of unit norm, so that a dot product is a cosine similarity."""
    centers = np.linspace(-0.36, 0.36, _GRID_SIZE, dtype=np.float32)
    points = cloud[:: math.ceil(len(cloud) / 1024)]
    x, y, z = np.exp(-np.minimum(((points.T[:, None] - centers[:, None]) / _BLUR_WIDTH) ** 2, 16))
    grid = np.sqrt(x @ (y[:, None] * z).reshape(-1, len(points)).T).ravel()
    return grid / np.linalg.norm(grid)


def _rotate_grids(grids: np.ndarray, rotation_ids: np.ndarray) -> np.ndarray:
    return np.take_along_axis(grids, _get_cell_permutations()[rotation_ids], 1)


@cache
def _get_cell_permutations() -> np.ndarray:
    """Return indices (24, cells). Indexing a grid with row i applies `CUBE_ROTATIONS[i]` to it."""
    shape, offset = [_GRID_SIZE] * 3, _GRID_SIZE - 1
    cells = 2 * np.indices(shape).reshape(3, -1) - offset
    sources = [np.ravel_multi_index((r.T @ cells + offset) // 2, shape) for r in CUBE_ROTATIONS]
    return np.array(sources, np.int16)
