"""The CPU kernels of `neighbors`. Clouds are coordinate planes (B, 3, N), so loops vectorize."""

import numba
import numpy as np

from ....layers.backends.numba.compiler import cached_njit

kernel = cached_njit(nogil=True)


@numba.njit(inline="always")
def _compute_sq_distance(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    x, y, z = a[0, i] - b[0, j], a[1, i] - b[1, j], a[2, i] - b[2, j]
    return x * x + y * y + z * z


@kernel
def sample_farthest_points(planes: np.ndarray, count: int) -> np.ndarray:
    indices = np.zeros((len(planes), count), np.int64)
    distances = np.empty(planes.shape[2], planes.dtype)
    for b in range(len(planes)):
        cloud = planes[b]
        for j in range(len(distances)):
            distances[j] = np.inf
        for step in range(1, count):
            last, farthest = np.uint64(indices[b, step - 1]), 0
            for j in range(len(distances)):
                distances[j] = min(distances[j], _compute_sq_distance(cloud, last, cloud, j))
            max_distance = distances[0]
            for j in range(len(distances)):
                if distances[j] > max_distance:
                    max_distance, farthest = distances[j], j
            indices[b, step] = farthest
    return indices


@kernel
def query_ball(centers: np.ndarray, planes: np.ndarray, sq_radius: float, count: int) -> np.ndarray:
    indices = np.zeros((len(planes), centers.shape[2], count), np.int64)
    is_inside, ball = np.empty(planes.shape[2], np.uint8), np.zeros(count, np.int64)
    for b in range(len(planes)):
        cloud_centers, cloud = centers[b], planes[b]
        for i in range(cloud_centers.shape[1]):
            for j in range(len(is_inside)):
                is_inside[j] = _compute_sq_distance(cloud_centers, i, cloud, j) <= sq_radius
            size = np.uint64(0)
            for j in range(len(is_inside)):
                # The store is unconditional, because a branch is mispredicted half of the time.
                ball[size] = j
                size += np.uint64(is_inside[j])
                if size == np.uint64(count):
                    break
            for k in range(count):
                indices[b, i, k] = ball[k if k < np.int64(size) else 0]
    return indices


@kernel
def find_nearest_points(queries: np.ndarray, planes: np.ndarray) -> np.ndarray:
    indices = np.empty((len(queries), queries.shape[2]), np.int64)
    minima = np.empty(queries.shape[2], queries.dtype)
    argmin = np.zeros(queries.shape[2], np.int32)
    for b in range(len(queries)):
        query, cloud = queries[b], planes[b]
        for i in range(len(minima)):
            minima[i] = np.inf
        for j in range(cloud.shape[1]):
            for i in range(len(minima)):
                distance = _compute_sq_distance(query, i, cloud, j)
                best, index = minima[i], argmin[i]
                minima[i] = distance if distance < best else best
                argmin[i] = np.int32(j) if distance < best else index
        for i in range(len(minima)):
            indices[b, i] = argmin[i]
    return indices
