"""Rotational symmetries of an object, and the equivalent pose nearest to a prediction."""

import math
import re
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from .backends import Kernel
from .errors import InputError
from .geometry.algebra import dot, matmul, matvec, normalize
from .geometry.rotations import rotvec_to_matrix

MAX_SYMMETRY_ORDER = 360


class Symmetry(NamedTuple):
    """The rotations that leave an object's appearance unchanged, in the object's frame.

    A pose T is equivalent to T S for each S in `rotations`, and to any spin of that about `axis`.

    Attributes:
        rotations: (K, 3, 3), including the identity; or (..., K, 3, 3) with a set for each
            sample, where a smaller set repeats a rotation to fill K.
        axis: the axis of a continuous symmetry, as of a bottle: (3,), or (..., 3) with zeros for
            the samples that have none.
    """

    rotations: Tensor
    axis: Tensor | None = None

    @classmethod
    def parse(cls, text: str) -> "Symmetry":
        """Parse an axis and an order: "z:2" is a 180° rotation, and "z:inf" is any rotation."""
        letter, _, order = normalize_symmetry_name(text).partition(":")
        axis = torch.eye(3, dtype=torch.float64)["xyz".index(letter)]
        count = 1 if order == "inf" else int(order)
        angles = 2 * math.pi / count * torch.arange(count, dtype=torch.float64)
        return cls(rotvec_to_matrix(angles[:, None] * axis), axis if order == "inf" else None)

    def nearest(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Return the pose equivalent to `target` that is nearest to `prediction`, (..., 3, 3)."""
        if self.rotations.ndim < 3 or self.rotations.shape[-2:] != (3, 3):
            raise InputError(
                f"a symmetry's rotations must be (..., K, 3, 3), got {tuple(self.rotations.shape)}"
            )
        matrices = prediction.detach()[..., None, :, :], target[..., None, :, :], self.rotations
        arguments = list(torch.broadcast_tensors(*(matrix.to(target) for matrix in matrices)))
        formula, kernel = _score_pose, _DISCRETE_KERNEL
        if self.axis is not None:
            formula, kernel = _score_best_spin, _CONTINUOUS_KERNEL  # type: ignore[assignment]
            arguments.append(self.axis.to(target)[..., None, :].expand(arguments[0].shape[:-1]))
        can_use_kernel = not target.requires_grad and kernel.can_run(target)
        poses, similarity = (kernel if can_use_kernel else formula)(*arguments)
        if poses.shape[-3] == 1:
            return poses[..., 0, :, :]
        return poses.take_along_dim(similarity.argmax(-1)[..., None, None, None], -3)[..., 0, :, :]


def normalize_symmetry_name(text: object) -> str:
    """Return `text` in canonical form, such as "z:2"."""
    match = re.fullmatch(r"([xyz]) *: *(inf|[1-9]\d*)", str(text).strip().lower())
    if not match or (match[2] != "inf" and not 2 <= int(match[2]) <= MAX_SYMMETRY_ORDER):
        raise InputError(
            f"{text!r} is not an axis and an order from 2 to {MAX_SYMMETRY_ORDER}, "
            "such as z:2, or z:inf"
        )
    return f"{match[1]}:{match[2]}"


@cache
def get_cached_symmetry(text: str, device: torch.device) -> Symmetry:
    """Parse `text` and cache the result on `device`, so that no training step copies it there."""
    dtype = torch.float32 if device.type == "mps" else torch.float64
    with torch.inference_mode(False):
        rotations, axis = Symmetry.parse(text)
        axis = None if axis is None else axis.to(device, dtype)
        return Symmetry(rotations.to(device, dtype), axis)


def resolve_symmetry(value: Symmetry | str, device: torch.device) -> Symmetry:
    if not isinstance(value, (Symmetry, str)):
        raise TypeError(f'symmetry must be text such as "z:2" or a Symmetry, got {type(value)}')
    return get_cached_symmetry(value, device) if isinstance(value, str) else value


def _score_pose(prediction: Tensor, target: Tensor, rotation: Tensor) -> tuple[Tensor, Tensor]:
    pose = matmul(target, rotation)
    return pose, dot(pose.flatten(-2), prediction.flatten(-2))


def _score_best_spin(
    prediction: Tensor, target: Tensor, rotation: Tensor, axis: Tensor
) -> tuple[Tensor, Tensor]:
    """Spin the pose about `axis` by the θ that maximizes its similarity, c + a cos θ + b sin θ."""
    pose, similarity = _score_pose(prediction, target, rotation)
    axis = torch.where(dot(axis, axis)[..., None] > 0.0, normalize(axis), axis)
    rotated_axis = matvec(pose, axis)
    a = similarity - dot(rotated_axis, matvec(prediction, axis))
    b = dot(rotated_axis, torch.linalg.cross(pose.mT, prediction.mT).sum(-2))
    spin = rotvec_to_matrix(torch.atan2(b, a).detach()[..., None] * axis)
    return _score_pose(prediction, pose, spin)


_DISCRETE_KERNEL = Kernel(_score_pose, (3, 3), (3, 3), (3, 3))
_CONTINUOUS_KERNEL = Kernel(_score_best_spin, (3, 3), (3, 3), (3, 3), (3,))
