"""A collection of grayscale renders of mesh files or of generated meshes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from ....layers.errors import InputError
from ...data.caching import compute_fingerprint, fingerprint_files, get_or_create_arrays
from ...data.meshes import Mesh, read_mesh
from ...data.meshes.reading import READER_VERSION
from ...data.parallel import map_in_threads, read_all
from ..config import VERSION
from .collection import Collection, Sample, get_class_name
from .generated import MESH_GENERATORS, MeshGenerator
from .images import MaskedImage, build_camera_grid, frame_mesh, render_mesh

_GENERATED_MESHES_PER_CLASS = 10
_Z_UP_TO_Y_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])


@dataclass(frozen=True)
class MeshSet:
    fingerprint: str
    names: Sequence[str]  # Each name has the form `<class>/<name>`.
    load: Callable[[str], Mesh]
    paths: Mapping[str, Path] = field(default_factory=dict)


@dataclass(frozen=True)
class MeshCollection(Collection):
    meshes: MeshSet
    rotations: Mapping[str, np.ndarray]

    def get_path(self, sample: Sample) -> Path | None:
        return self.meshes.paths.get(sample.object_id)

    def load_framed_mesh(self, sample: Sample) -> Mesh:
        return frame_mesh(self.meshes.load(sample.object_id), self.rotations[sample.view])

    def load_image(self, sample: Sample, size: int) -> MaskedImage:
        def render() -> dict[str, np.ndarray]:
            view = render_mesh(self.load_framed_mesh(sample), size)
            return {"grey": view.gray, "mask": view.mask}

        key = compute_fingerprint(VERSION, self.fingerprint, sample.name, size)
        arrays = get_or_create_arrays("mesh-pictures", key, render)
        return MaskedImage(arrays["grey"], arrays["mask"])


def scan_mesh_files(root: Path, files: Sequence[Path]) -> MeshSet:
    """Index `files` and read each once, so that a corrupt file is rejected before a sweep."""
    paths: dict[str, Path] = {}
    for path in files:
        name = path.relative_to(root).with_suffix("").as_posix()
        if paths.setdefault(name, path) != path:
            raise InputError(f"{paths[name]} and {path} are the same shape; remove one of them")
    key = compute_fingerprint(list(paths), fingerprint_files(files), READER_VERSION)

    def count_faces() -> dict[str, np.ndarray]:
        return {"faces": np.array([len(mesh.faces) for mesh in read_all(read_mesh, files)])}

    get_or_create_arrays("mesh-surveys", key, count_faces)
    return MeshSet(key, list(paths), lru_cache(32)(lambda name: read_mesh(paths[name])), paths)


def generate_mesh_set(generators: Mapping[str, MeshGenerator], count: int) -> MeshSet:
    """Return `count` meshes per class. Each is generated on demand, seeded by its name."""

    def generate(name: str) -> Mesh:
        return generators[get_class_name(name)](np.random.default_rng(list(name.encode())))

    names = [f"{class_name}/{index}" for class_name in generators for index in range(count)]
    return MeshSet(compute_fingerprint(VERSION, names), names, lru_cache(32)(generate))


def generate_collection() -> MeshCollection:
    meshes = generate_mesh_set(MESH_GENERATORS, _GENERATED_MESHES_PER_CLASS)
    return build_mesh_collection(meshes, rings=4, azimuths=6)


def build_mesh_collection(meshes: MeshSet, rings: int = 10, azimuths: int = 16) -> MeshCollection:
    cameras = build_camera_grid(rings, azimuths) @ _Z_UP_TO_Y_UP
    rotations = {f"{index + 1:03}": camera for index, camera in enumerate(cameras)}
    key = compute_fingerprint(meshes.fingerprint, rings, azimuths)

    def scan() -> dict[str, np.ndarray]:
        rows = map_in_threads(partial(_compute_visibility, cameras), map(meshes.load, meshes.names))
        return {"shown": np.stack(list(rows))}

    visible = get_or_create_arrays("foregrounds", compute_fingerprint(VERSION, key), scan)["shown"]
    names = np.array(list(rotations))
    views = {name: names[row].tolist() for name, row in zip(meshes.names, visible, strict=True)}
    empty = [Sample(meshes.names[row], names[column]).name for row, column in np.argwhere(~visible)]
    return MeshCollection(key, views, empty, meshes, rotations)


def _compute_visibility(cameras: np.ndarray, mesh: Mesh) -> np.ndarray:
    """Return one boolean per camera, which is false if it views a flat mesh edge-on."""
    corners = mesh.vertices[mesh.faces]
    areas = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    projected = np.array([np.abs(areas @ camera[2]).sum() for camera in cameras])
    return projected > 1e-5 * projected.max()
