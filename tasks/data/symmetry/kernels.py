"""The Numba kernels of symmetry detection. Lengths are in units of the shape's RMS radius.

A `surface` (N, 4) holds points and their projections onto `SORT_AXIS`, sorted by projection. A
`motion` (3, 4) is a rotation followed by a translation. `probes` (P, 3) are the points to move.
"""

import numba
import numpy as np

from ....layers.backends.numba.compiler import cached_njit

kernel = cached_njit(nogil=True)
inline = numba.njit(inline="always")

# The axis is oblique, because a flat side perpendicular to it would be searched exhaustively.
SORT_AXIS = np.array([0.48, 0.6, 0.64])
_MAX_DISTANCE = 0.4  # Distances are clamped to this, so that no outlier dominates.
_GRID_SIZE, _CELL_SIZE, _MISS_COST = 48, 0.1, 16
# Most points slide along the surface and exert no force, so a plain ICP step is too short.
_OVERRELAXATION = 1.8


@kernel
def compute_squared_distances(
    surface: np.ndarray, probes: np.ndarray, motion: np.ndarray, cutoff: float
) -> np.ndarray:
    """Return each moved probe's smallest squared distance to `surface` that exceeds `cutoff`."""
    squared_distances = np.empty(len(probes))
    for i in range(len(probes)):
        x, y, z = _move_point(motion, probes, i)
        squared_distances[i] = _find_nearest(surface, x, y, z, cutoff)[1]
    return squared_distances


@kernel
def is_within(surface: np.ndarray, probes: np.ndarray, motion: np.ndarray, limit: float) -> bool:
    """Return whether the moved probes' mean squared distance to `surface` is at most `limit`."""
    total = 0.0
    for i in range(len(probes)):
        x, y, z = _move_point(motion, probes, i)
        total += _find_nearest(surface, x, y, z, -1.0)[1]
        if total > limit * len(probes):
            return False
    return True


@kernel
def run_icp(
    surface: np.ndarray, probes: np.ndarray, motion: np.ndarray, mobility: np.ndarray, steps: int
) -> float:
    """Refine `motion` in place by iterative closest points, and return the last mean squared error.

    `mobility` (3, 3) is the inverse of the shape's inertia tensor, or zero to fix the rotation.
    """
    error = 0.0
    for _ in range(steps):
        error = fx = fy = fz = tx = ty = tz = 0.0  # f is the net force, and t is the net torque.
        for i in range(len(probes)):
            x, y, z = _move_point(motion, probes, i)
            row, squared_distance = _find_nearest(surface, x, y, z, -1.0)
            error += squared_distance / len(probes)
            if row >= 0:
                dx, dy, dz = surface[row, 0] - x, surface[row, 1] - y, surface[row, 2] - z
                fx, fy, fz = fx + dx, fy + dy, fz + dz
                tx, ty, tz = tx + y * dz - z * dy, ty + z * dx - x * dz, tz + x * dy - y * dx
        scale = _OVERRELAXATION / len(probes)
        for i, force in enumerate((fx, fy, fz)):
            angle = scale * (mobility[i, 0] * tx + mobility[i, 1] * ty + mobility[i, 2] * tz)
            j, k, cos, sin = (i + 1) % 3, (i + 2) % 3, np.cos(angle), np.sin(angle)
            for column in range(4):
                u, v = motion[j, column], motion[k, column]
                motion[j, column], motion[k, column] = cos * u - sin * v, sin * u + cos * v
            motion[i, 3] += scale * force
    return error


@kernel
def compute_miss_rates(surface: np.ndarray, probes: np.ndarray, motions: np.ndarray) -> np.ndarray:
    """Return, for each motion, the fraction of the probes that land in no voxel near `surface`.

    A voxel next to an occupied one costs a little, which breaks ties on nearly round shapes.
    """
    costs = np.full((_GRID_SIZE, _GRID_SIZE, _GRID_SIZE), _MISS_COST, np.uint8)
    for n in range(len(surface)):
        i, j, k = _to_cell(surface[n, 0]), _to_cell(surface[n, 1]), _to_cell(surface[n, 2])
        for a in range(i - 1, i + 2):
            for b in range(j - 1, j + 2):
                for c in range(k - 1, k + 2):
                    costs[a, b, c] = min(costs[a, b, c], 1)
        costs[i, j, k] = 0
    rates = np.zeros(len(motions))
    for m in range(len(motions)):
        motion = motions[m]
        for i in range(len(probes)):
            x, y, z = _move_point(motion, probes, i)
            rates[m] += costs[_to_cell(x), _to_cell(y), _to_cell(z)] / (_MISS_COST * len(probes))
    return rates


@kernel
def _find_nearest(
    surface: np.ndarray, x: float, y: float, z: float, cutoff: float
) -> tuple[int, float]:
    """Return the nearest point's row (−1 if none is in range) and its squared distance."""
    projection = SORT_AXIS[0] * x + SORT_AXIS[1] * y + SORT_AXIS[2] * z
    start, best, best_row = np.searchsorted(surface[:, 3], projection), _MAX_DISTANCE**2, -1
    for offset in range(len(surface)):
        is_in_range = False
        for row in (start + offset, start - offset - 1):
            if 0 <= row < len(surface) and (surface[row, 3] - projection) ** 2 < best:
                dx, dy, dz = surface[row, 0] - x, surface[row, 1] - y, surface[row, 2] - z
                is_in_range, squared_distance = True, dx * dx + dy * dy + dz * dz
                if cutoff < squared_distance < best:
                    best, best_row = squared_distance, row
        if not is_in_range:
            break
    return best_row, best


@inline
def _move_point(motion: np.ndarray, points: np.ndarray, i: int) -> tuple[float, float, float]:
    x, y, z = points[i, 0], points[i, 1], points[i, 2]
    return (
        motion[0, 0] * x + motion[0, 1] * y + motion[0, 2] * z + motion[0, 3],
        motion[1, 0] * x + motion[1, 1] * y + motion[1, 2] * z + motion[1, 3],
        motion[2, 0] * x + motion[2, 1] * y + motion[2, 2] * z + motion[2, 3],
    )


@inline
def _to_cell(coordinate: float) -> int:
    return min(max(int(coordinate / _CELL_SIZE + _GRID_SIZE / 2), 1), _GRID_SIZE - 2)
