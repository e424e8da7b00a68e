"""Procedural meshes, which let a sweep run without a download."""

import itertools

import numpy as np

from .mesh import Mesh

_BOX_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_BOX_QUADS = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
_BOX_FACES = np.array([face for a, b, c, d in _BOX_QUADS for face in ((a, b, c), (a, c, d))])
_Vector = tuple[float, ...]


def generate_chair(rng: np.random.Generator) -> Mesh:
    """Return a chair with z up that faces −y, like those of ModelNet."""
    width, depth, height, back, seat, bar = rng.uniform(
        (0.4, 0.38, 0.35, 0.35, 0.03, 0.025), (0.65, 0.58, 0.52, 0.7, 0.12, 0.06)
    )
    x, y = (width - bar) / 2, (depth - bar) / 2
    recline, splay = rng.uniform(0, (0.3, 0.15))
    boxes = [_make_box((0, 0, height), (width, depth, seat))]

    if rng.random() < 0.75:  # The chair has four legs, or else a pedestal.
        for side, end in itertools.product((-1, 1), repeat=2):
            center, shear = (side * x, end * y, height / 2), (-side * splay, -end * splay)
            boxes.append(_make_box(center, (bar, bar, height), shear, height))
    else:
        boxes.append(_make_box((0, 0, height / 2), (1.5 * bar, 1.5 * bar, height)))
        boxes += [_make_box((0, 0, 0), size) for size in ((width, bar, bar), (bar, depth, bar))]

    panel, shear = back * (1 if rng.random() < 0.5 else rng.uniform(0.2, 0.5)), (0, recline)
    boxes.append(_make_box((0, y, height + back - panel / 2), (width, bar, panel), shear, height))
    for slat_x in np.linspace(-x, x, rng.integers(2, 6)) if panel < back else ():
        boxes.append(_make_box((slat_x, y, height + back / 2), (bar, bar, back), shear, height))

    # Some chairs have a single armrest, so that they lack even mirror symmetry.
    arm = rng.uniform(0.15, 0.25)
    for side in ((), (), (-1, 1), (1,))[rng.integers(4)]:
        boxes.append(_make_box((side * x, 0, height + arm), (1.5 * bar, depth, bar)))
        boxes.append(_make_box((side * x, -y, height + arm / 2), (bar, bar, arm)))
    return _merge_boxes(boxes)


def generate_bottle(rng: np.random.Generator) -> Mesh:
    """Return a bottle that is a surface of revolution about z."""
    body, neck, shoulder, taper, waist = rng.uniform(
        (0.12, 0.03, 0.45, 0.08, 0.8), (0.25, 0.07, 0.7, 0.25, 1.05)
    )
    radii = np.array([0, body, waist * body, body, neck, neck, 0])
    heights = np.array([0, 0, shoulder / 2, shoulder, shoulder + taper, 1, 1])
    side_count = 24
    rings = np.exp(2j * np.pi * np.arange(side_count) / side_count) * radii[:, None]
    vertices = np.stack(np.broadcast_arrays(rings.real, rings.imag, heights[:, None]), -1)
    current = np.arange(len(radii) * side_count).reshape(-1, side_count)
    previous = np.roll(current, 1, axis=1)
    faces = [(current[:-1], previous[:-1], current[1:]), (previous[:-1], previous[1:], current[1:])]
    return Mesh(vertices.reshape(-1, 3), np.moveaxis(np.array(faces), 1, -1).reshape(-1, 3))


def generate_room(rng: np.random.Generator) -> Mesh:
    """Return a 6 × 6 × 3 m room whose floor is centered on the origin, with boxes at its walls."""
    boxes = [_make_box((0, 0, 1.5), (6, 6, 3))]
    for angle in np.linspace(0, 2 * np.pi, 24, endpoint=False):
        center = (2.7 * np.cos(angle), 2.7 * np.sin(angle), rng.uniform(0.3, 2.7))
        boxes.append(_make_box(center, tuple(rng.uniform(0.4, 1.1, 3))))
    return _merge_boxes(boxes)


def _make_box(
    center: _Vector, size: _Vector, shear: _Vector = (0, 0), pivot_height: float = 0
) -> np.ndarray:
    vertices = _BOX_CORNERS * size + center
    vertices[:, :2] += (vertices[:, 2:] - pivot_height) * shear
    return vertices


def _merge_boxes(boxes: list[np.ndarray]) -> Mesh:
    faces = [_BOX_FACES + 8 * index for index in range(len(boxes))]
    return Mesh(np.concatenate(boxes), np.concatenate(faces))


GENERATORS = {"chair-like": generate_chair, "bottle-like": generate_bottle}
