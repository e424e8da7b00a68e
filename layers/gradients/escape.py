"""Escapes the local minima of a loss without labels.

A shape matches itself fairly well after some 180° rotation. A network that converges there gets no
gradient towards the global minimum, so the loss is also evaluated at a few candidate rotations.
"""

import math

import torch
from torch import Tensor

from ..errors import InputError
from ..geometry.algebra import compute_norm, dot, normalize
from .base import Context

_MIN_RELATIVE_IMPROVEMENT = 0.2
_MAX_TRACE = 1 + 2 * math.cos(math.radians(30))  # Within 30°, the method's gradient suffices.


def apply_minimum_escape(
    ctx: Context, poses: Tensor, value: Tensor, gradient: Tensor, tau: object
) -> Tensor:
    """Return `gradient`, or a pull to the best of `poses` where that is far and clearly better.

    `value` is the loss at the prediction. `tau`, if it is a tensor, scales a loss to a gradient.
    """
    x, representation, prediction = ctx.x, ctx.representation, ctx.prediction
    if poses.ndim < 3 or poses.shape[-2:] != (3, 3) or prediction.shape != (*value.shape, 3, 3):
        raise InputError(
            "escape needs poses (..., K, 3, 3) and a loss with one value per rotation; "
            f"got poses {tuple(poses.shape)} and a loss {tuple(value.shape)}"
        )
    with torch.no_grad():
        best = prediction
        best_value = value - _MIN_RELATIVE_IMPROVEMENT * value.abs()
        for pose in poses.to(x).unbind(-3):
            pose_value = ctx.loss(pose.expand_as(prediction))
            is_lower = pose_value < best_value
            best = torch.where(is_lower[..., None, None], pose, best)
            best_value = torch.where(is_lower, pose_value, best_value)
        has_code = representation.defines("canonical_code")
        code = representation.canonical_code(best, x) if has_code else representation.encode(best)
        # Keep the scale of the method's gradient: a larger one would slow Adam for many steps.
        scale = tau if isinstance(tau, Tensor) else 1
        norm = compute_norm(gradient) + (value - best_value) * scale
        is_far = dot(best.flatten(-2), prediction.flatten(-2)) < _MAX_TRACE
        return torch.where(is_far[..., None], normalize(x - code) * norm[..., None], gradient)
