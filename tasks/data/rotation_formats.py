"""Validated conversion of stored rotations, single or batched, to rotation matrices."""

import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ...layers.errors import InputError

RotationFormat = tuple[list[str], Callable[[np.ndarray], np.ndarray]]
"""Pairs column names with a function from their values (..., columns) to matrices (..., 3, 3)."""
_EULER_COLUMN = re.compile(r"(intrinsic|extrinsic)_([xyz]{3})_1_(deg|rad)")


def detect_rotation_format(source: object, names: Collection[str]) -> RotationFormat:
    """Return the only format whose columns are all in `names`. Errors mention `source`."""
    formats: list[RotationFormat] = [
        *(([f"{q}{axis}" for axis in "wxyz"], from_quaternion) for q in ("q", "q_", "quat_")),
        *(([f"r{i}{j}" for i in digits for j in digits], from_matrix) for digits in ("012", "123")),
        ([f"rotvec_{axis}" for axis in "xyz"], _from_rotvec),
    ]
    for match in filter(None, map(_EULER_COLUMN.fullmatch, names)):
        formats.append(_build_euler_format(*match.groups()))
    matches = [(columns, convert) for columns, convert in formats if set(columns) <= set(names)]
    if len(matches) > 1:
        listing = " and ".join(f"{columns[0]} …" for columns, _ in matches)
        raise InputError(f"{source} stores each rotation in several formats ({listing}); keep one")
    if not matches:
        raise InputError(
            f"{source}: the columns {', '.join(names)} do not say which convention the rotations "
            "follow. Name them r11 … r33 (a row-major matrix); qw, qx, qy, qz (in any order); "
            "rotvec_x, rotvec_y, rotvec_z (radians); or, for Euler angles, with the frame, order, "
            "index and unit, as in intrinsic_zyx_1_deg, intrinsic_zyx_2_deg, intrinsic_zyx_3_deg."
        )
    return matches[0]


@np.errstate(over="ignore")
def from_quaternion(wxyz: Any) -> np.ndarray:
    """Convert quaternions (..., 4) within 10% of unit length. Real pose lists deviate by 5%."""
    wxyz = np.asarray(wxyz, float)
    if wxyz.shape[-1:] != (4,):
        raise InputError(f"the quaternion has {wxyz.size} numbers, not 4")
    lengths = np.sqrt((wxyz * wxyz).sum(-1))
    _reject_if(~(np.abs(lengths - 1) < 0.1), "the quaternion has length {:.3g}, not 1", lengths)
    w, x, y, z = np.moveaxis(wxyz, -1, 0) / lengths
    rows = [
        [-y * y - z * z, x * y - w * z, x * z + w * y],
        [x * y + w * z, -x * x - z * z, y * z - w * x],
        [x * z - w * y, y * z + w * x, -x * x - y * y],
    ]
    return np.eye(3) + 2 * np.moveaxis(np.array(rows), (0, 1), (-2, -1))


@np.errstate(over="ignore", invalid="ignore")
def from_matrix(entries: np.ndarray) -> np.ndarray:
    """Return the nearest rotations to rounded matrices (..., 3, 3) or (..., 9)."""
    matrices = entries.reshape(*entries.shape[:-1], 3, 3) if entries.shape[-1] == 9 else entries
    errors = np.abs(matrices.mT @ matrices - np.eye(3)).max((-1, -2))
    is_invalid = ~(errors < 0.04) | (np.linalg.det(np.nan_to_num(matrices)) < 0)
    _reject_if(is_invalid, "the matrix is scaled, sheared or mirrored; no rotation is near", errors)
    for _ in range(3):  # The Newton–Schulz iteration is much faster than a batch of SVDs.
        matrices = matrices @ (1.5 * np.eye(3) - 0.5 * matrices.mT @ matrices)
    return matrices


def _from_rotvec(rotvecs: np.ndarray) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    rotations = Rotation.from_rotvec(_validate_radians(rotvecs).reshape(-1, 3))
    return rotations.as_matrix().reshape(*rotvecs.shape, 3)


def _build_euler_format(frame: str, order: str, unit: str) -> RotationFormat:
    from scipy.spatial.transform import Rotation

    def to_matrix(angles: np.ndarray) -> np.ndarray:
        axes = order.upper() if frame == "intrinsic" else order
        radians = np.deg2rad(angles) if unit == "deg" else _validate_radians(angles)
        rotations = Rotation.from_euler(axes, radians.reshape(-1, 3))
        return rotations.as_matrix().reshape(*angles.shape, 3)

    return [f"{frame}_{order}_{index}_{unit}" for index in "123"], to_matrix


def _validate_radians(angles: np.ndarray) -> np.ndarray:
    largest = np.abs(angles).max(-1)
    _reject_if(largest > 6.3, "the angle {:g} exceeds 2π, so it is probably in degrees", largest)
    return angles


def _reject_if(is_invalid: np.ndarray, message: str, values: np.ndarray) -> None:
    """Raise InputError for the first invalid rotation, formatting `message` with its value."""
    if is_invalid.any():
        index = tuple(np.argwhere(is_invalid)[0].tolist()) if is_invalid.ndim else ()
        prefix = f"rotation {list(index)}: " if index else ""
        raise InputError(prefix + message.format(values[index]))
