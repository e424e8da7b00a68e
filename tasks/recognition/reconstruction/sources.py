"""The common interface of the reconstruction methods, and the cache of their derived arrays."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from ....layers.errors import InputError
from ...data.caching import compute_fingerprint, get_or_create_arrays
from ...data.meshes import Mesh
from ..config import VERSION, RecognitionConfig
from ..data.collection import Collection, Sample
from ..data.images import FILL_RATIO
from ..data.mesh_collection import MeshCollection
from .genre_files import GenReFiles
from .learned import Reconstructor
from .surface import Surface, build_textured_surface
from .volume import Volume, fill_diagonal_gaps, inflate_silhouette, voxelize_mesh


@dataclass(frozen=True)
class VolumeSource:
    collection: Collection
    key: str  # The cache key, which must change whenever the volumes can change.
    reconstruct: Callable[[Sample], Volume]


def build_untrained_source(config: RecognitionConfig, collection: Collection) -> VolumeSource:
    """Return the source for `reconstruction` = genre, inflation or oracle."""
    voxels = config.voxels

    def inflate(sample: Sample) -> Volume:
        return Volume(inflate_silhouette(collection.load_image(sample, 2 * voxels).mask))

    if config.genre_files is not None:
        files = GenReFiles(Path(config.genre_files))
        return VolumeSource(collection, files.fingerprint, files.load_volume)
    if config.reconstruction == "inflation":
        return VolumeSource(collection, f"inflation {voxels}", inflate)
    if isinstance(collection, MeshCollection):
        return VolumeSource(collection, f"oracle {voxels}", partial(_voxelize, collection, voxels))
    raise InputError(
        f"reconstruction=oracle needs meshes, but {config.data} contains photos; "
        "choose learned, genre or inflation"
    )


def build_learned_source(network: Reconstructor, collection: Collection) -> VolumeSource:
    """Return a source that runs `network`, keyed by a hash of its current weights."""

    def predict(sample: Sample) -> Volume:
        return Volume(network.predict_solid(collection.load_image(sample, 2 * network.voxels)))

    digest = hashlib.sha256()
    for tensor in network.eval().state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return VolumeSource(collection, f"{digest.hexdigest()} {network.solid_above}", predict)


def _voxelize(collection: MeshCollection, voxels: int, sample: Sample) -> Volume:
    """Return the true volume. Its cube is enlarged if the mesh is deeper than the image is wide."""
    vertices, faces = collection.load_framed_mesh(sample)
    span = max(1.0, float(np.ptp(vertices[:, 2])) / FILL_RATIO)
    return Volume(fill_diagonal_gaps(voxelize_mesh(Mesh(vertices / span, faces), voxels)), span)


@dataclass
class Reconstruction:
    """The reconstruction of one sample. Its arrays are computed on demand and cached on disk."""

    source: VolumeSource
    sample: Sample

    @property
    def is_empty(self) -> bool:
        return bool(self._load(lambda: np.array(not self._volume.solid.any()), "is empty"))

    @cached_property
    def surface(self) -> Surface:
        image = self.source.collection.load_image(self.sample, 2 * len(self._volume.solid))
        return build_textured_surface(self._volume, image)

    def load_maps(self, bandwidth: int) -> np.ndarray:
        return self._load(lambda: self.surface.compute_spherical_maps(bandwidth), "maps", bandwidth)

    def load_renders(self, cameras: np.ndarray, size: int) -> np.ndarray:
        camera_digest = hashlib.sha256(cameras.tobytes()).hexdigest()
        return self._load(lambda: self.surface.render(cameras, size), camera_digest, size)

    @cached_property
    def _volume(self) -> Volume:
        return self.source.reconstruct(self.sample)

    def _load(self, compute: Callable[[], np.ndarray], *parameters: object) -> np.ndarray:
        identity = self.source.collection.fingerprint, self.source.key, self.sample.name
        key = compute_fingerprint(VERSION, *identity, parameters)
        return get_or_create_arrays("reconstructions", key, lambda: {"made": compute()})["made"]
