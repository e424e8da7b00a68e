"""Procedurally generated meshes with z up, so that a sweep needs no download."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from ...data.meshes import Mesh
from ...data.meshes.generated import generate_chair

MeshGenerator = Callable[[np.random.Generator], Mesh]
_PRIMITIVES = ("ball", "box", "rod", "cone", "ring")


@cache
def _build_primitive(name: str) -> Mesh:
    """Return a primitive of unit width whose axis is z."""
    from trimesh import creation

    mesh = {
        "ball": lambda: creation.icosphere(2, 0.5),
        "box": creation.box,
        "rod": lambda: creation.cylinder(0.5, 1, 16),
        "cone": lambda: creation.cone(0.5, 1, 16).apply_translation((0, 0, -0.5)),
        "ring": lambda: creation.torus(0.4, 0.1, 16, 8),
    }[name]()
    return Mesh(np.asarray(mesh.vertices), np.asarray(mesh.faces))


def _make_solid(
    name: str, size: ArrayLike, center: ArrayLike = 0, rotation: np.ndarray | None = None
) -> Mesh:
    """Return the primitive `name`, scaled by `size`, rotated, and translated to `center`."""
    vertices, faces = _build_primitive(name)
    return Mesh((vertices * size) @ (np.eye(3) if rotation is None else rotation) + center, faces)


def _join_meshes(*meshes: Mesh) -> Mesh:
    offsets = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes[:-1])])
    faces = [mesh.faces + offset for mesh, offset in zip(meshes, offsets, strict=True)]
    return Mesh(np.concatenate([mesh.vertices for mesh in meshes]), np.concatenate(faces))


def _generate_table(rng: np.random.Generator) -> Mesh:
    x, y, height, width = rng.uniform((0.4, 0.25, 0.5, 0.07), (0.7, 0.45, 0.8, 0.14))
    corners = [(i * (x - width), j * (y - width), -height / 2) for i in (-1, 1) for j in (-1, 1)]
    legs = (_make_solid("rod", (width, width, height), corner) for corner in corners)
    return _join_meshes(_make_solid("box", (2 * x, 2 * y, width)), *legs)


def _generate_mug(rng: np.random.Generator) -> Mesh:
    width, handle = rng.uniform((0.7, 0.6), (1.1, 0.85))
    ring = _make_solid("ring", handle, (0, width / 2, 0), np.eye(3)[[1, 2, 0]])
    return _join_meshes(_make_solid("rod", (width, width, 1)), ring)


def _generate_bottle(rng: np.random.Generator) -> Mesh:
    width, shoulder, neck = rng.uniform((0.35, 0.3, 0.12), (0.55, 0.6, 0.2))
    return _join_meshes(
        _make_solid("rod", (width, width, 1)),
        _make_solid("cone", (width, width, shoulder), (0, 0, 0.5 + shoulder / 2)),
        _make_solid("rod", (neck, neck, 0.6), (0, 0, 0.8)),
    )


def _generate_dumbbell(rng: np.random.Generator) -> Mesh:
    weight, thickness = rng.uniform((0.35, 0.08), (0.6, 0.16))
    ends = (_make_solid("ball", weight, (side / 2, 0, 0)) for side in (-1, 1))
    return _join_meshes(_make_solid("box", (1, thickness, thickness)), *ends)


MESH_GENERATORS: dict[str, MeshGenerator] = {
    "bottle": _generate_bottle,
    "chair": lambda rng: Mesh(*generate_chair(rng)),
    "dumbbell": _generate_dumbbell,
    "mug": _generate_mug,
    "table": _generate_table,
}


def generate_assembly(rng: np.random.Generator) -> Mesh:
    """Return a class-free mesh: a body with up to four smaller primitives attached at random."""
    from scipy.spatial.transform import Rotation

    body_name = rng.choice(_PRIMITIVES, p=(0.4, 0.2, 0.25, 0.1, 0.05))
    meshes = [_make_solid(body_name, rng.uniform(0.4, 1, 3))]
    for _ in range(rng.integers(5)):
        size = rng.uniform((0.1, 0.1, 0.3), (0.4, 0.4, 0.9))
        center = rng.choice(meshes[0].vertices)
        rotation = Rotation.from_quat(rng.standard_normal(4)).as_matrix()
        meshes.append(_make_solid(rng.choice(_PRIMITIVES), size, center, rotation))
    return _join_meshes(*meshes)
