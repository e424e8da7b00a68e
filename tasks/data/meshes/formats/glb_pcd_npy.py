"""GLB, PCD and NPY parsers, which wrap libraries and add the checks that those omit."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_array_header_2_0, read_magic

from .....layers.errors import InputError
from ..mesh import NO_FACES, Mesh


def parse_glb(content: bytes) -> Mesh:
    """Merge all meshes of the scene, each with the transform of its node applied."""
    import trimesh

    if int.from_bytes(content[8:12], "little") != len(content):
        raise InputError("the file is truncated or not a valid .glb file")
    if b"KHR_draco_mesh_compression" in content or b"EXT_meshopt_compression" in content:
        raise InputError("the meshes are compressed; export them without compression")
    with _convert_parser_errors(".glb"):
        scene = trimesh.load_scene(io.BytesIO(content), "glb", process=False, skip_materials=True)
        geometries: list[Any] = scene.dump()
        if meshes := [mesh for mesh in geometries if isinstance(mesh, trimesh.Trimesh)]:
            vertices, faces = [mesh.vertices for mesh in meshes], [mesh.faces for mesh in meshes]
            return Mesh(*map(np.asarray, trimesh.util.append_faces(vertices, faces)))
        return Mesh(np.concatenate([cloud.vertices for cloud in geometries]), NO_FACES)


def parse_pcd(content: bytes) -> Mesh:
    from pypcd4 import PointCloud

    with _convert_parser_errors(".pcd"):
        cloud = PointCloud.from_fileobj(io.BytesIO(content))
        points = cloud.numpy(("x", "y", "z"))
    if len(points) != cloud.metadata.points:
        raise InputError(f"the file declares {cloud.metadata.points} points but has {len(points)}")
    return Mesh(points[~np.isnan(points).any(1)], NO_FACES)  # NaN marks a ray that hit nothing.


def parse_npy(content: bytes) -> Mesh:
    file = io.BytesIO(content)
    with _convert_parser_errors(".npy"):
        read_header = read_array_header_1_0 if read_magic(file) == (1, 0) else read_array_header_2_0
        shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError("expected N×3 numbers, found pickled objects")
    if len(shape) != 2 or not 3 <= shape[1] <= min(12, shape[0]) or dtype.kind not in "fiu":
        raise InputError(f"expected N×3 numbers, found {dtype} of shape {shape}")
    if math.prod(shape) * dtype.itemsize > len(content) - file.tell():
        raise InputError("the file is truncated")
    return Mesh(np.load(io.BytesIO(content), allow_pickle=False)[:, :3], NO_FACES)


@contextmanager
def _convert_parser_errors(suffix: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The libraries raise arbitrary exceptions on corrupt input.
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"the file is truncated or not a valid {suffix} file ({cause})") from None
