"""Detection of the rotations, about any axis, that map a point cloud onto itself.

The point spacing adds to the mean squared distance between two samplings of a surface. Subtracting
it leaves the distance between the surfaces at any density. Angles are in revolutions.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from . import kernels

TOLERANCE = 0.02  # Surfaces match up to this RMS distance, relative to the shape's RMS radius.
MIN_POINT_COUNT = 500  # With half as many points, one airplane in 25 is a false positive.
# In a sparse cloud, a 180° rotation is an approximate symmetry if its mean clamped distance is
# within `_SPARSE_TOLERANCE` times that of a resampling.
_MAX_SPARSE_POINT_COUNT, _SPARSE_TOLERANCE, _SPARSE_CLAMP = 2048, 1.33, 0.2
_SAMPLING_NOISE = 0.25  # This fraction of the squared spacing is three standard errors.
_PROBE_COUNT = 512
_MAX_ORDER = 12
_CONTINUITY_ANGLES = (0.5, 0.25, 0.382, 0.146, 0.309, 0.073)  # No finite order has all of these.
_PRIME_ANGLES = (1 / 2, 1 / 3, 2 / 5, 3 / 7, 5 / 11)  # Each order up to `_MAX_ORDER` has one.
_SCREENED_AXIS_COUNT, _CANDIDATES_PER_ANGLE, _MAX_MISS_RATE = 400, 2, 0.28
_SAME_AXIS_COSINE = math.cos(math.radians(15))
_MAX_COSET_COUNT = 30
# Each ICP round has a probe count, a step count, and a multiple of the error limit to stay under.
_TRANSLATION_ROUNDS = ((48, 3, 4), (128, 3, 2), (_PROBE_COUNT, 1, 1.3))
_RIGID_ROUNDS = ((48, 4, 4), (128, 8, 2), (256, 8, 1.4), (_PROBE_COUNT, 4, 1.2))
_ZERO_MOBILITY = np.zeros((3, 3))


class DetectedSymmetry(NamedTuple):
    rotations: np.ndarray  # The shape is (K, 3, 3), and the identity is first.
    axis: np.ndarray  # It is zero unless the symmetry is continuous.
    kind: str  # An example is "order 2". It is empty for an asymmetric shape.
    is_approximate: bool = False


class _Axis(NamedTuple):
    order: float
    direction: np.ndarray


_NO_SYMMETRY = DetectedSymmetry(np.eye(3)[None], np.zeros(3), "")


def detect_symmetry(points: np.ndarray) -> DetectedSymmetry:
    """Return the rotational symmetry of `points` (N, 3), which must be in random order."""
    if len(points) < MIN_POINT_COUNT:
        return _NO_SYMMETRY
    matcher, axes = _SelfMatcher(points), list[_Axis]()
    for direction, angle, fix_rotation in matcher.propose_candidates():
        if all(abs(direction @ known.direction) < _SAME_AXIS_COSINE for known in axes):
            motion = matcher.fit_symmetry(_make_rotations(direction, angle)[0], fix_rotation)
            if motion is not None and (axis := matcher.find_axis(motion)):
                axes.append(axis)
    if not axes:
        return matcher.detect_approximate_symmetry()
    main = max(axes, key=lambda axis: axis.order)
    is_continuous = math.isinf(main.order)
    count = 1 if is_continuous else int(main.order)
    subgroup = _make_rotations(main.direction, np.arange(count) / count)
    cosets = _find_cosets(matcher, main, axes)
    kind = "continuous" if is_continuous else f"order {count}"
    kind = {1: kind, 2: f"{kind} and a flip"}.get(len(cosets), "about many axes")
    rotations = (cosets[:, None] @ subgroup).reshape(-1, 3, 3)
    return DetectedSymmetry(rotations, main.direction * is_continuous, kind)


def _find_cosets(matcher: "_SelfMatcher", main: _Axis, axes: list[_Axis]) -> np.ndarray:
    """Return one symmetry for each direction that the `main` axis can be mapped to."""
    generators = []
    for order, direction in axes:
        if abs(cosine := direction @ main.direction) < 0.15:  # Make it exactly perpendicular.
            direction = (direction - cosine * main.direction) / math.sqrt(1 - cosine**2)
        generators.append(_make_rotations(direction, 1 / min(order, _MAX_ORDER))[0])
    cosets = [np.eye(3)]
    for coset in cosets:  # This is a breadth-first search, so the list grows during the loop.
        for product in (generator @ coset for generator in generators):
            cosines = np.array(cosets) @ main.direction @ (product @ main.direction)
            if cosines.max() > _SAME_AXIS_COSINE or len(cosets) == _MAX_COSET_COUNT:
                continue
            motion = matcher.fit_symmetry(product, fix_rotation=_is_flip(product, main))
            if motion is not None:
                cosets.append(motion[:, :3])
    if len(cosets) == 1 and main.order > 2 and (flip := matcher.find_flip(main)) is not None:
        cosets.append(flip)
    return np.array(cosets)


class _SelfMatcher:
    """Tests and refines rigid motions (3, 4) that may map a point cloud onto itself."""

    def __init__(self, points: np.ndarray) -> None:
        points = points - points.mean(0, dtype=np.float64)
        moments = points.T @ points / len(points)
        points, moments = points / math.sqrt(moments.trace()), moments / moments.trace()
        projections = points @ kernels.SORT_AXIS
        self._surface = np.column_stack([points, projections])[projections.argsort()]
        self._probes = np.ascontiguousarray(points[:_PROBE_COUNT])
        # The coordinate axes come first, so that a shape that is modeled along one gets it exactly.
        self._likely_axes = np.vstack([np.eye(3)[::-1], np.linalg.eigh(moments).eigenvectors.T])
        self._mobility = np.linalg.inv(1.01 * np.eye(3) - moments)
        # Random points are as far from each other as from a second sampling, and their squared
        # spacings have a deviation equal to their mean. For evenly spread points, both are smaller.
        squares = kernels.compute_squared_distances(self._surface, self._probes, np.eye(3, 4), 0.0)
        self._squared_spacing = np.clip(1.25 * squares.std(), squares.mean() / 4, squares.mean())
        self._max_error = self._squared_spacing * (1 + _SAMPLING_NOISE) + TOLERANCE**2

    def propose_candidates(self) -> Iterator[tuple[np.ndarray, float, bool]]:
        """Yield each axis and angle that roughly fits, and whether to fix it during refinement."""
        axes = self._likely_axes
        miss_rates = self._compute_miss_rates(_make_motions(axes, _PRIME_ANGLES), len(axes))
        for index, (direction, rates) in enumerate(zip(axes, miss_rates.T, strict=True)):
            if rates.min() < _MAX_MISS_RATE:
                yield direction, _PRIME_ANGLES[rates.argmin()], index < 3
        # Principal axes are unreliable if moments are nearly equal, so screen a hemisphere too.
        directions, motions = _get_screening_motions()
        miss_rates = self._compute_miss_rates(motions, len(directions))
        for angle, rates in zip(_PRIME_ANGLES, miss_rates, strict=False):
            for _ in range(_CANDIDATES_PER_ANGLE):
                if rates.min() < _MAX_MISS_RATE:
                    yield (direction := directions[rates.argmin()]), angle, False
                    rates[np.abs(directions @ direction) > _SAME_AXIS_COSINE] = 1

    def fit_symmetry(self, rotation: np.ndarray, fix_rotation: bool) -> np.ndarray | None:
        """Return the motion near `rotation` that maps the shape onto itself, if there is one."""
        motion, error = self._refine_motion(rotation, fix_rotation)
        if fix_rotation and self._max_error - 1.5 * TOLERANCE**2 < error < math.inf:
            # The error may be close to the limit because the true axis is slightly different.
            free_motion, free_error = self._refine_motion(rotation, fix_rotation=False)
            motion = free_motion if free_error < error - TOLERANCE**2 / 2 else motion
        return motion if error < math.inf and self._is_symmetry(motion) else None

    def detect_approximate_symmetry(self) -> DetectedSymmetry:
        """Find a 180° rotation that fails only on a sparsely sampled detail, such as a drawer."""
        if len(self._surface) > _MAX_SPARSE_POINT_COUNT:
            return _NO_SYMMETRY
        motions = _make_motions(self._likely_axes, (1 / 2,))
        limit = _SPARSE_TOLERANCE * math.sqrt(self._squared_spacing * math.pi / 4)
        miss_rates = self._compute_miss_rates(motions, len(motions))[0]
        for motion in motions[miss_rates < 2 * _MAX_MISS_RATE]:
            kernels.run_icp(self._surface, self._probes[:128], motion, _ZERO_MOBILITY, 6)
            squares = kernels.compute_squared_distances(self._surface, self._probes, motion, -1.0)
            if np.sqrt(squares).clip(max=_SPARSE_CLAMP).mean() < limit:
                rotations = np.array([np.eye(3), motion[:, :3]])
                return DetectedSymmetry(rotations, np.zeros(3), "order 2", is_approximate=True)
        return _NO_SYMMETRY

    def find_flip(self, main: _Axis) -> np.ndarray | None:
        """Return a 180° symmetry that reverses the `main` axis, if there is one."""
        normal = np.cross(main.direction, np.eye(3)[np.abs(main.direction).argmin()])
        count = 1 if math.isinf(main.order) else max(4, 24 // int(main.order))
        spins = _make_rotations(main.direction, np.arange(count) / count / (2 * main.order))
        motions = _make_motions(spins @ normal / np.linalg.norm(normal), (1 / 2,))
        probes = self._probes[:64]
        errors = [kernels.run_icp(self._surface, probes, m, _ZERO_MOBILITY, 1) for m in motions]
        if min(errors) < 4 * self._max_error:
            for fix_rotation in (True, False):
                motion = self.fit_symmetry(motions[np.argmin(errors), :, :3], fix_rotation)
                if motion is not None and _is_flip(motion[:, :3], main):
                    return motion[:, :3]
        return None

    def find_axis(self, motion: np.ndarray) -> _Axis | None:
        """Return the axis of the symmetry `motion`, with the highest order that holds about it."""
        rotvec, translation = Rotation.from_matrix(motion[:, :3]).as_rotvec(), motion[:, 3]
        radians = np.linalg.norm(rotvec)
        direction = rotvec / radians
        center = (translation + np.cross(direction, translation) / math.tan(radians / 2)) / 2

        @cache
        def is_symmetric_at(angle: float) -> bool:
            rotation = _make_rotations(direction, float(angle))[0]
            return self._is_symmetry(np.column_stack([rotation, center - rotation @ center]))

        if all(map(is_symmetric_at, _CONTINUITY_ANGLES)):
            return _Axis(math.inf, direction)
        for order in range(_MAX_ORDER, 1, -1):
            if all(is_symmetric_at(Fraction(step, order)) for step in range(order // 2, 0, -1)):
                return _Axis(order, direction)
        return None

    def _refine_motion(self, rotation: np.ndarray, fix_rotation: bool) -> tuple[np.ndarray, float]:
        """Run coarse-to-fine ICP. The returned error is infinite if a round exceeds its limit."""
        motion = np.column_stack([rotation, np.zeros(3)])
        mobility = _ZERO_MOBILITY if fix_rotation else self._mobility
        for count, steps, slack in _TRANSLATION_ROUNDS if fix_rotation else _RIGID_ROUNDS:
            error = kernels.run_icp(self._surface, self._probes[:count], motion, mobility, steps)
            if error > slack * self._max_error:
                return motion, math.inf
        return motion, error

    def _is_symmetry(self, motion: np.ndarray) -> bool:
        return kernels.is_within(self._surface, self._probes, motion, self._max_error)

    def _compute_miss_rates(self, motions: np.ndarray, axis_count: int) -> np.ndarray:
        rates = kernels.compute_miss_rates(self._surface, self._probes[:48], motions)
        return rates.reshape(-1, axis_count)


def _is_flip(rotation: np.ndarray, axis: _Axis) -> bool:
    return axis.direction @ rotation @ axis.direction < -_SAME_AXIS_COSINE


def _make_rotations(direction: np.ndarray, angles: Any) -> np.ndarray:
    return Rotation.from_rotvec(2 * np.pi * np.outer(angles, direction)).as_matrix()


def _make_motions(directions: np.ndarray, angles: tuple[float, ...]) -> np.ndarray:
    """Return the motions (angles × directions, 3, 4), all with zero translation."""
    rotvecs = 2 * np.pi * np.multiply.outer(angles, directions).reshape(-1, 3)
    return np.pad(Rotation.from_rotvec(rotvecs).as_matrix(), ((0, 0), (0, 0), (0, 1)))


@cache
def _get_screening_motions() -> tuple[np.ndarray, np.ndarray]:
    """Return axes on a Fibonacci hemisphere, and their motions by the three commonest angles."""
    heights = (np.arange(_SCREENED_AXIS_COUNT) + 0.5) / _SCREENED_AXIS_COUNT
    xy = np.sqrt(1 - heights**2) * np.exp(1j * np.pi * (3 - 5**0.5) * np.arange(len(heights)))
    directions = np.column_stack([xy.real, xy.imag, heights])
    return directions, _make_motions(directions, _PRIME_ANGLES[:3])
