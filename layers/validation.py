"""Validates raw outputs and targets, and casts them to working precision."""

from typing import Self

import torch
from torch import Tensor

from .errors import InputError
from .geometry.rotations import wxyz_to_matrix
from .geometry.spaces import Space
from .representations import Representation


class InvalidTargetError(InputError):
    """A target is not a rotation, or not a unit vector for a layer that predicts directions."""

    @classmethod
    def from_targets(cls, space: Space, targets: Tensor) -> Self:
        example = targets.detach()[space.is_off_manifold(targets) > 0][0].cpu().double()
        return cls(
            f"the targets must be {space.name}, and {example.round(decimals=3).tolist()} is not "
            "one; check for a scale factor, a reflection or a wrong reshape"
        )


def validate_output(x: Tensor, representation: Representation) -> Tensor:
    """Return x in float32 or float64. Raise InputError if its last dimension is not `dim`."""
    if x.shape[-1:] != (representation.dim,):
        raise InputError(
            f"{representation.name} expects outputs of shape (..., {representation.dim}), "
            f"got {tuple(x.shape)}"
        )
    return x if x.dtype in (torch.float32, torch.float64) else x.float()


def validate_target(target: Tensor, order: str | None, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return `target` with the dtype and batch shape of x. `shape` is that of one prediction."""
    if not isinstance(target, Tensor):
        raise TypeError(f"target must be a tensor, got {type(target)}; pass a function as fn=")
    if target.device != x.device:
        raise InputError(f"x is on {x.device}, but target is on {target.device}")
    if target.dtype != x.dtype:
        target = target.to(x.dtype)
    if order is not None:
        if order not in ("wxyz", "xyzw") or target.shape[-1:] != (4,) or shape != (3, 3):
            raise InputError(
                'order must be "wxyz" or "xyzw", with quaternion targets (..., 4); '
                f"got {order!r} and {tuple(target.shape)}"
            )
        target = wxyz_to_matrix(target if order == "wxyz" else target.roll(1, -1))
    expected = (*x.shape[:-1], *shape)
    if target.shape == expected:
        return target
    sizes = zip(reversed(target.shape), reversed(expected), strict=False)
    can_expand = target.ndim <= len(expected) and all(actual in (1, size) for actual, size in sizes)
    if not can_expand or target.shape[-len(shape) :] != shape:
        hint = '; for quaternions pass order="wxyz" or "xyzw"' if target.shape[-1:] == (4,) else ""
        raise InputError(f"expected targets of shape {expected}, got {tuple(target.shape)}{hint}")
    return target.expand(expected)
