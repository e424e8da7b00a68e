"""Measures τ_converge, the inverse curvature of a loss at its minimum."""

import torch
from torch import Tensor

from ..backends.primitives import compute_vjp
from ..errors import InputError
from ..geometry.algebra import build_identity, compute_top_eigenvector, dot, matvec, normalize
from ..geometry.spaces import Space
from ..losses import LossFunction

_DESCENT_STEPS = 40
# Finite differences of gradients need no second derivative, which many losses lack.
_PROBE_RAD = 0.002


def measure_tau_converge(space: Space, fn: LossFunction, start: Tensor, validate: bool) -> Tensor:
    """Return the median τ_converge of the samples with positive curvature, or NaN if none has.

    With `validate`, raise InputError if the loss has no such τ. That synchronizes the device.
    """
    minimum = _find_minimum(space, fn, start.detach())
    tau = _compute_median_inverse(_compute_max_curvature(space, fn, minimum, _PROBE_RAD))
    if validate:
        coarse_curvature = _compute_max_curvature(space, fn, minimum, 4 * _PROBE_RAD)
        # A kink gives a ratio of 4, a quartic minimum one of 1/16.
        if not 1 / 3 < float(_compute_median_inverse(coarse_curvature) / tau) < 3:
            raise InputError(
                'tau="auto" found no stable curvature at the minimum of this loss: it is flat, '
                "not finite, or has a kink there, as an unsquared distance does. Use a squared "
                "distance, give tau a number, or set the Loss's tau_converge."
            )
    return tau


def _evaluate_with_gradient(space: Space, fn: LossFunction, point: Tensor) -> tuple[Tensor, Tensor]:
    value, pullback = compute_vjp(fn, point)
    tangent = space.to_riemannian_gradient(point, pullback(1.0))
    # The rotations of one pose may share a value.
    per_rotation = value.detach()[(..., *[None] * (tangent.ndim - 1 - value.ndim))]
    return per_rotation.expand(tangent.shape[:-1]), tangent


def _find_minimum(space: Space, fn: LossFunction, point: Tensor) -> Tensor:
    """Descend with an adaptive step in radians per sample, so the loss's scale is irrelevant."""
    value, tangent = _evaluate_with_gradient(space, fn, point)
    step_size = torch.ones_like(tangent[..., 0])
    for _ in range(_DESCENT_STEPS):
        candidate = space.rotate_by_vector(point, -step_size[..., None] * normalize(tangent))
        new_value, new_tangent = _evaluate_with_gradient(space, fn, candidate)
        is_lower = new_value < value
        point = torch.where(is_lower[(..., *[None] * len(space.shape))], candidate, point)
        value = torch.where(is_lower, new_value, value)
        tangent = torch.where(is_lower[..., None], new_tangent, tangent)
        step_size = torch.where(is_lower, (1.2 * step_size).clamp(max=1), 0.4 * step_size)
    return point


def _compute_max_curvature(space: Space, fn: LossFunction, point: Tensor, probe: float) -> Tensor:
    batch = point.shape[: -len(space.shape)]

    def compute_tangent(rotvec: Tensor) -> Tensor:
        perturbed = space.rotate_by_vector(point, rotvec.expand(*batch, 3))
        return _evaluate_with_gradient(space, fn, perturbed)[1]

    steps = probe * build_identity(3, point)
    rows = torch.stack([compute_tangent(step) - compute_tangent(-step) for step in steps], -1)
    hessian = (rows + rows.mT) / (4 * probe)
    direction = compute_top_eigenvector(hessian)
    curvature = dot(direction, matvec(hessian, direction))
    # Joints that share a value take their largest curvature: a finger's τ overshoots at the root.
    with torch.no_grad():  # Otherwise checkpointing would count the tensors that fn saves.
        rank = fn(point).ndim
    return curvature.flatten(rank).amax(-1) if rank < len(batch) else curvature


def _compute_median_inverse(curvature: Tensor) -> Tensor:
    """Use positive values only. On a GPU, `nanmedian` synchronizes or is nondeterministic."""
    ordered = torch.where(curvature > 0, 1 / curvature, torch.nan).flatten().sort().values
    middle = (ordered.isnan().logical_not().sum(0, keepdim=True) - 1).clamp(min=0) // 2
    return ordered.gather(0, middle)[0]
