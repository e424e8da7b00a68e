"""The manifold gradients, which pull x towards a code of a goal rotation.

MG, PMG and RPMG are from Chen et al., "Projective Manifold Gradient Layer for Deep Rotation
Regression" (CVPR 2022), and find the goal by a step of size τ. TPMG and SPMG are rotbench's.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..errors import InputError
from ..geometry.algebra import dot, normalize
from ..keys import Key, Value
from ..losses import Loss
from ..losses.distances import L2
from ..names import resolve_name
from ..representations import Representation
from ..schedules import Schedule
from .base import Context, Gradient

# The paper's fraction of τ_converge. The layer multiplies it by the loss's τ_converge.
_AUTO_TAU_FRACTION = Schedule("stairs", 0.2, 1.0)

_TPMG_LAM_AT_180 = 0.5  # Added to λ at a 180° error, where the rest of the pull vanishes.
_TPMG_MAX_NORM = 0.14  # The gradient saturates here, so that a few hard samples do not dominate.

_SPMG_STEP_RAD = 0.02  # Small enough to be linear, and large enough for a difference in float32.
_ANTIPODAL_STEP_RAD = 3.0  # The step to SPMG's second goal, nearly opposite the prediction.
_ANTIPODAL_PULL = 0.1  # The weight of the pull to that goal.
_MAX_TAN_HALF_ANGLE = 10  # The clamp on tan(θ/2), by which that pull grows.


class _TauKey(Key):
    """The key of τ: a number, a schedule, "auto", or "gt" to take the target as the goal."""

    def parse(self, value: Any) -> Value:
        if isinstance(value, str) and value.strip().isalpha():
            return resolve_name("tau", value, ("auto", "gt"), extra_choice="a number or a schedule")
        if (parsed := super().parse(value)) == "0":
            raise InputError("0 would leave the goal at the prediction; use auto or a number > 0")
        return parsed

    @property
    def allowed(self) -> str:
        return "auto, gt, a number above 0, or a schedule"

    def parse_schedule(self, value: Value) -> Schedule | None:
        if value == "gt":
            return None
        return _AUTO_TAU_FRACTION if value == "auto" else super().parse_schedule(value)


TAU = _TauKey("tau", "auto", scheduled=True, symbol="τ")
LAM = Key("lam", 0.01, low=0, high=1, scheduled=True, symbol="λ")


class ManifoldGradient(Gradient):
    """The base of Chen et al.'s gradients, whose goal is a Riemannian gradient step of size τ."""

    def goal(self, ctx: Context, /, tau: Any, **other_keys: Any) -> Tensor:
        if isinstance(tau, str):
            return ctx.target
        space, prediction = ctx.representation.space, ctx.prediction
        tangent = space.to_riemannian_gradient(prediction, ctx.loss_gradient)
        return space.rotate_by_vector(prediction, -tau * tangent)

    def find_drop_in_conflict(self) -> str | None:
        if self.values["tau"] not in ("auto", "gt"):
            return super().find_drop_in_conflict()
        return (
            f'Cannot backpropagate through head(x) with tau="{self.values["tau"]}": this form sees '
            "neither the target nor the scale of the loss. Either train with "
            "head.loss(x, target).mean(), or build the layer with tau=0.25 and use a summed, "
            "unscaled loss such as ((head(x) - target) ** 2).sum()."
        )

    def _set_values(self, values: Mapping[str, Any]) -> None:
        super()._set_values(values)
        self.needs = type(self).needs + (("target",) if self.values["tau"] == "gt" else ())


class MG(ManifoldGradient):
    """Pulls x to the goal's canonical code."""

    name = "mg"
    label = "MG"
    keys = (TAU,)
    needs = ("canonical_code",)
    pinned: ClassVar = {"lam": 1.0}

    def backward(self, ctx: Context, /, tau: Any, lam: float) -> Tensor:
        return ctx.x - ctx.representation.canonical_code(self.goal(ctx, tau), ctx.x)


class RPMG(ManifoldGradient):
    """Pulls x to the nearest of the goal's codes, and by λ on to the canonical one."""

    name = "rpmg"
    label = "RPMG"
    needs = ("canonical_code", "nearest_code")
    keys: ClassVar[tuple[Key, ...]] = (TAU, LAM)
    baselines: ClassVar[tuple[str, ...]] = ("autograd", "inf")

    def backward(self, ctx: Context, /, tau: Any, lam: Any) -> Tensor:
        x, goal = ctx.x, self.goal(ctx, tau)
        canonical = ctx.representation.canonical_code(goal, x)
        nearest = ctx.representation.nearest_code(goal, x)
        return x - nearest + lam * (nearest - canonical)


class PMG(RPMG):
    """Pulls x to the nearest of the goal's codes alone, which shortens it at every step."""

    name = "pmg"
    label = "PMG"
    keys = (TAU,)
    baselines = ("autograd",)
    pinned: ClassVar = {"lam": 0.0}


class TPMG(Gradient):
    """Pulls x to the nearest of the target's codes, and on to the canonical one if it is far."""

    name = "tpmg"
    label = "TPMG"
    needs = ("canonical_code", "nearest_code", "target")
    baselines = ("autograd", "inf", "rpmg")
    keys = (Key("lam", 0.1, low=0, high=1, scheduled=True, symbol="λ"),)

    def goal(self, ctx: Context, /, **keys: Any) -> Tensor:
        return ctx.target

    def backward(self, ctx: Context, /, lam: Any) -> Tensor:
        x, representation = ctx.x, ctx.representation
        nearest = representation.nearest_code(ctx.target, x)
        error = representation.space.flatten(ctx.prediction - ctx.target)
        lam = lam + _TPMG_LAM_AT_180 / 8 * dot(error, error)[..., None]  # |error|² is 8 at 180°.
        pull = x - nearest + lam * (nearest - representation.canonical_code(ctx.target, x))
        return pull / (1 + dot(pull, pull) * _TPMG_MAX_NORM**-2).sqrt()[..., None]

    def conflict(self, representation: Representation, loss: Loss) -> str | None:
        if type(loss) is L2:
            return None
        return f"tpmg pulls to the target whatever the loss, so for {loss.name} use spmg"


class SPMG(Gradient):
    """RPMG in the limit of a small τ, so that it scales with the loss as a true gradient does."""

    name = "spmg"
    label = "SPMG"
    needs = ("canonical_code", "nearest_code")
    baselines = ("autograd", "inf", "rpmg")
    keys = (Key("kappa", 0.1, low=0, scheduled=True, symbol="κ"),)

    def backward(self, ctx: Context, /, kappa: Any) -> Tensor:
        x, representation, prediction = ctx.x, ctx.representation, ctx.prediction
        space, loss_gradient = representation.space, ctx.loss_gradient
        tangent = space.to_riemannian_gradient(prediction, loss_gradient)
        axis = normalize(tangent)
        norm = dot(tangent, axis)[..., None]

        goal = space.rotate_about_axis(prediction, axis, -_SPMG_STEP_RAD)
        lateral = (x - representation.nearest_code(goal, x)) * (1 / _SPMG_STEP_RAD)
        radial = x - representation.canonical_code(prediction, x)

        # The Riemannian gradient vanishes near 180°, but the Euclidean one still shows the error.
        weight = space.compute_antipodal_weight(prediction, loss_gradient, axis)[..., None]
        weight = torch.where(weight > 0.0, weight, 0.0)
        max_weight = _MAX_TAN_HALF_ANGLE * norm
        weight = torch.where(weight > max_weight, max_weight, weight)
        antipode = space.rotate_about_axis(prediction, axis, -_ANTIPODAL_STEP_RAD)
        antipodal = x - representation.canonical_code(antipode, x)
        return norm * (lateral + kappa * radial) + _ANTIPODAL_PULL * weight * antipodal
