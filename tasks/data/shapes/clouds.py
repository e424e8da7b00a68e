"""A category's point clouds, sampled once and cached under the fingerprint of its files."""

from dataclasses import dataclass

import numpy as np

from ...core.task import Dataset
from ..caching import cache_per_run, get_or_create_arrays
from ..meshes import SPLITS
from ..meshes.categories import Category, open_category
from ..meshes.mesh import Mesh, normalize_to_box

CLOUD_SIZE = 4096
POSE_FREE, UPRIGHT_BOX = "pose-free", "upright-box"
POSE_FREE_RADIUS = 0.3  # At this RMS radius, a chair is about 1 across.


@dataclass(frozen=True, eq=False)
class Clouds:
    """Point clouds padded to (shapes, N, 3). Cloud i repeats its `counts[i]` points to fill N."""

    names: np.ndarray
    points: np.ndarray
    counts: np.ndarray

    def unpack(self) -> list[np.ndarray]:
        """Return each cloud without its padding."""
        return [cloud[:count] for cloud, count in zip(self.points, self.counts, strict=True)]


@cache_per_run(8)  # Trials must train on the same data that was fingerprinted.
def load_category(
    data: str | None, category: str | None, normalization: str = UPRIGHT_BOX
) -> tuple[Dataset, dict[str, Clouds]]:
    """Return the description of a category, and the clouds of each of its splits."""
    if normalization == POSE_FREE:
        dataset, upright = load_category(data, category)
        return dataset, {split: _load_pose_free(dataset, split, upright[split]) for split in SPLITS}
    source = open_category(data, category)
    return source.dataset, {split: _load_upright(source, split) for split in SPLITS}


def sample_cloud(shape: Mesh) -> np.ndarray:
    """Sample up to `CLOUD_SIZE` points (N, 3) uniformly, and normalize them to their box."""
    points, faces = shape
    rng = np.random.default_rng(0)
    if len(faces):
        origins = points[faces[:, 0]]
        edges = points[faces[:, 1:]] - origins[:, None]
        areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
        face_indices = rng.choice(len(faces), CLOUD_SIZE, p=areas / areas.sum())
        barycentric = rng.dirichlet((1, 1, 1), CLOUD_SIZE)[:, :2]
        points = origins[face_indices] + np.einsum("ne,nex->nx", barycentric, edges[face_indices])
    elif len(points) > CLOUD_SIZE:
        points = points[rng.choice(len(points), CLOUD_SIZE, replace=False)]
    return normalize_to_box(points)


def normalize_pose_free(cloud: np.ndarray) -> np.ndarray:
    """Normalize the centroid, scale and point order, so that none reveals the stored pose."""
    centered = cloud - cloud.mean(0, dtype=np.float64)
    squared_radii = np.square(centered).sum(1)
    order = squared_radii.argsort()[np.random.default_rng(0).permutation(len(cloud))]
    return (centered[order] * (POSE_FREE_RADIUS / np.sqrt(squared_radii.mean()))).astype(np.float32)


def _load_upright(source: Category, split: str) -> Clouds:
    def sample() -> dict[str, np.ndarray]:
        return _pack_clouds(list(source.shapes[split]), source.read(split, sample_cloud))

    return Clouds(**get_or_create_arrays("clouds", f"{source.dataset.fingerprint}-{split}", sample))


def _load_pose_free(dataset: Dataset, split: str, upright: Clouds) -> Clouds:
    def normalize() -> dict[str, np.ndarray]:
        return _pack_clouds(upright.names.tolist(), [*map(normalize_pose_free, upright.unpack())])

    key = f"{dataset.fingerprint}-{split}-{POSE_FREE}"
    return Clouds(**get_or_create_arrays("clouds", key, normalize))


def _pack_clouds(names: list[str], clouds: list[np.ndarray]) -> dict[str, np.ndarray]:
    counts = np.array([len(cloud) for cloud in clouds])
    padded = np.stack([np.resize(cloud, (counts.max(), 3)) for cloud in clouds])
    return {"names": np.array(names), "points": padded, "counts": counts}
