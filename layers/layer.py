"""The layers that decode a network's raw outputs and backpropagate a chosen gradient."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .autograd_functions import KernelDecode, KernelLoss, RaiseOnBackward, TorchDecode
from .backends.primitives import compute_vjp, disable_autocast
from .backends.torch_private import is_batched, is_eager
from .default_gradient import Delegates, select_default_gradient
from .errors import InputError
from .formulas import Formulas, evaluate_loss
from .gradients import Autograd, Context, Gradient
from .gradients.escape import apply_minimum_escape
from .gradients.manifold import RPMG
from .keys import resolve_component
from .losses.base import FunctionLoss, Loss, LossFunction, bind_loss, wrap_loss_function
from .registry import DIRECTION, GRADIENTS, LOSSES, find_conflict, find_representation
from .representations import Representation
from .schedule_state import ScheduleState
from .symmetry import Symmetry, resolve_symmetry
from .validation import InvalidTargetError, validate_output, validate_target

_FUNCTION_LOSS = FunctionLoss()
_READ_ONLY_ATTRIBUTES = ("representation", "gradient", "tau", "lam", "default_loss", "dim")


class Diagnostics(NamedTuple):
    """The result of `RotationLayer.diagnose`, with one value per sample (...).

    Attributes:
        output_length: the Euclidean norm of x.
        goal_angle: radians from the prediction to the goal; None if the gradient has no goal.
        goal_out_of_reach: true where the goal's nearest code decodes to another rotation.
    """

    output_length: Tensor
    goal_angle: Tensor | None = None
    goal_out_of_reach: Tensor | None = None


class RotationLayer(nn.Module):
    """Decodes raw outputs (..., dim) to rotations (..., 3, 3), with a choice of gradient.

    Rotations act on column vectors. Without `gradient`, `tau` or `lam`, `loss` uses tpmg for the
    l2 loss to a target, and every other call uses spmg. This default needs no schedule or state,
    and `head(x)` trains under any loss.

    Args:
        representation: a built-in name such as "9d", or a `Representation`.
        gradient: "autograd", "inf", "tpmg", "spmg", a `Gradient`, or one of Chen et al. (CVPR
            2022): "mg", "pmg" or "rpmg". Giving only `tau` or `lam` selects "rpmg".
        tau: the step size to the goal: a number, a schedule such as "linear:0.05:0.25", "gt" for
            the target itself, or by default "auto", the paper's ramp up to the loss's τ_converge.
        lam: the weight of the pull to the canonical code, for rpmg 0.01 by default: a number or a
            schedule within [0, 1]. A gradient that has no τ or λ ignores them.
        loss: the loss that the method `loss` computes by default: a built-in name, or a `Loss`.
    """

    def __init__(
        self,
        representation: str | Representation = "9d",
        gradient: str | Gradient | None = None,
        tau: float | str | None = None,
        lam: float | str | None = None,
        *,
        loss: str | Loss = "l2",
    ) -> None:
        super().__init__()
        if isinstance(representation, str):
            representation = find_representation(representation)
        self.representation = representation
        self.dim = representation.dim
        self.default_loss: Loss = resolve_component("loss", loss, LOSSES)
        is_default = gradient is None and tau is None and lam is None
        if is_default:
            gradient = select_default_gradient(representation, self.default_loss)
        base = resolve_component("gradient", RPMG() if gradient is None else gradient, GRADIENTS)
        self.gradient: Gradient = base.with_values({"tau": tau, "lam": lam})
        schedules = [*self.gradient.schedules.values(), *self.default_loss.schedules.values()]
        is_scheduled = any(schedule.start != schedule.end for schedule in schedules)
        self.state = ScheduleState(self.gradient.schedules.values(), persistent=is_scheduled)
        self._formulas = Formulas(representation, self.gradient)
        self._autograd_formulas = Formulas(representation, Autograd())
        self._has_auto_tau = self.gradient.values.get("tau") == "auto"
        self._drop_in_conflict = self.gradient.find_drop_in_conflict()
        self._losses = losses = {**LOSSES, self.default_loss.name: self.default_loss}
        self._compatible_losses = {name for name in losses if not self._find_conflict(losses[name])}
        self._latest_loss = [self.default_loss]  # A list, because nn.Module.__setattr__ is slow.
        self._has_validated_targets = False
        self._resolve_loss(None)  # Raises if the default loss is incompatible.
        self._delegates = Delegates(self, losses.values(), RotationLayer) if is_default else None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _READ_ONLY_ATTRIBUTES and hasattr(self, name):
            raise AttributeError(f"a layer's {name} is read-only; make another layer")
        super().__setattr__(name, value)

    @property
    def method(self) -> str:
        """The method's label, such as RPMG-9D."""
        return self.gradient.format_method_label(self.representation)

    @property
    def tau(self) -> str | None:
        """The setting of τ as text. `current_steps` returns its current value."""
        return self.gradient.values.get("tau")  # type: ignore[return-value]

    @property
    def lam(self) -> str | None:
        """The setting of λ as text. `current_steps` returns its current value."""
        return self.gradient.values.get("lam")  # type: ignore[return-value]

    def set_progress(self, progress: float) -> None:
        """Advance the schedules, such as those of τ and λ; `progress` runs from 0 to 1."""
        self.state.set_progress(progress)
        if self._delegates is not None:
            self._delegates.set_progress(progress)

    def encode(self, rotation: Tensor) -> Tensor:
        """Return raw outputs (..., dim) that decode to `rotation`, as for initializing a bias."""
        return self.representation.encode(rotation)

    def forward(self, x: Tensor) -> Tensor:
        """Return the prediction. The default layer trains through it under any loss.

        Under rpmg, `tau` must be a number or a schedule, and the loss summed and unscaled.
        """
        if isinstance(x, torch.fx.Proxy):
            return x.tracer.create_proxy("call_module", x.tracer.path_of_module(self), (x,), {})
        if self._delegates is not None:
            return self._delegates.get_layer(_FUNCTION_LOSS).forward(x)
        x = validate_output(x, self.representation)
        formulas = self._formulas
        is_compiled = torch.compiler.is_dynamo_compiling()
        # Within vmap or a compiled torch.func.grad, requires_grad is wrongly False.
        needs_grad = torch.is_grad_enabled() and (x.requires_grad or is_compiled or is_batched(x))
        if not needs_grad or torch.jit.is_tracing():
            return self._decode(x)
        if self._drop_in_conflict:
            arguments = x, self._decode(x.detach()), self._drop_in_conflict
            if is_compiled:
                from .dynamo import raise_on_backward

                return raise_on_backward(*arguments)
            return RaiseOnBackward.apply(*arguments, False)
        if not formulas.has_custom_backward:
            return self._decode(x)
        if kernel := self._autograd_formulas.get_kernel("decode", x):
            return KernelDecode.apply(x, (kernel, formulas, self.state.get_kernel_values(x)[:-1]))
        scheduled = self.state.copy_values(x)[:-1]
        if is_compiled:
            from .dynamo import decode_with_torch

            return decode_with_torch(x, scheduled, formulas.id)
        return TorchDecode.apply(x, scheduled, formulas)

    def loss(
        self,
        x: Tensor,
        target: Tensor | None = None,
        *,
        kind: str | Loss | None = None,
        fn: LossFunction | None = None,
        order: str | None = None,
        data: Mapping[str, Tensor] | None = None,
        symmetry: Symmetry | str | None = None,
        escape: Tensor | None = None,
    ) -> Tensor:
        """Return the loss of each sample (...), which backpropagates this layer's gradient to x.

        Means, weights, masks and loss scaling applied afterwards only scale that gradient.

        Args:
            x: raw outputs (..., dim).
            target: rotations (..., 3, 3), or quaternions (..., 4) with `order` "wxyz" or "xyzw".
            kind: overrides the layer's loss with a `Loss` or a name: "l2", "geodesic" (the
                squared angle), "angle", "chordal", "l1", "fisher" or "laplace".
            fn: instead of `kind`, a function from predictions to one value per sample, or per
                pose of several rotations, free of side effects. A `target` is then used only by
                gradients that need one.
            data: further tensors of the batch, by name, for a loss that `needs` them.
            symmetry: the object's symmetry, such as "z:2" or "z:inf". The target is replaced by
                its equivalent pose that is nearest to the prediction.
            escape: candidate rotations (..., K, 3, 3), for a loss with local minima. Where one is
                over 30° away and has a clearly lower loss, x is pulled to it.
        """
        if self._delegates is not None and (kind is not None or fn is not None):
            options: Any = {"order": order, "data": data, "symmetry": symmetry, "escape": escape}
            return self._get_delegate(kind, fn).loss(x, target, kind=kind, fn=fn, **options)
        x, target, loss = self._validate_inputs(x, target, kind, fn, order, symmetry)
        formulas = self._formulas
        is_escaping = escape is not None and torch.is_grad_enabled()
        is_fusable = target is not None and not (target.requires_grad or fn or is_escaping)
        if is_fusable and not loss.reads_raw_output and (kernel := formulas.get_kernel(loss, x)):
            if not x.is_cpu:  # Reading the kernel's own check would synchronize the device.
                self._validate_target_values(target)
            scheduled = self._scale_auto_tau(loss, self.state.get_kernel_values(x))
            return KernelLoss.apply(x, target, (kernel, formulas, loss, scheduled))
        self._validate_target_values(target)
        function = self._build_loss_function(loss, x, target, fn, data)
        if loss.reads_raw_output:
            return function(x)
        with disable_autocast(x):
            if formulas.has_custom_backward and not torch.is_grad_enabled():
                return function(self._decode(x))

            def compute_objective(code: Tensor) -> Tensor:
                ctx = Context(self.representation, code, self._decode, target, function)
                return self.gradient.objective(ctx, **self._get_gradient_keys(loss, x))

            if not (formulas.has_custom_backward or is_escaping):
                return compute_objective(x)
            ctx, value = self._start_backward(x, target, function)
            if self._needs_calibration(loss):
                space = self.representation.space
                self.state.measure_periodically(space, function, ctx.prediction, fn or loss)
            keys = self._get_gradient_keys(loss, x)
            prediction_loss = value.detach()
            needs_target = "target" in self.gradient.needs
            if self.gradient.defines("objective"):
                value, pullback = compute_vjp(compute_objective, ctx.x)
                gradient = pullback(1.0)
            elif not needs_target and (kernel := formulas.get_kernel("backward", x)):
                scheduled = self._scale_auto_tau(loss, self.state.get_kernel_values(x))
                (gradient,) = kernel(ctx.x, ctx.prediction, ctx.loss_gradient, *scheduled)
            else:
                gradient = self.gradient.backward(ctx, **keys)
            if escape is not None:
                tau = keys.get("tau")
                gradient = apply_minimum_escape(ctx, escape, prediction_loss, gradient, tau)
            # Add zero with the derivative `gradient`. Arithmetic survives every torch transform.
            return value + ((x - x.detach()) * gradient.detach()).flatten(value.ndim).sum(-1)

    def calibrate(self, x: Tensor, fn: LossFunction) -> float:
        """Measure and return τ_converge of `fn`. Eager calls of `loss` do so automatically."""
        x = validate_output(x, self.representation).detach()
        function = wrap_loss_function(fn, x)
        self.state.measure(self.representation.space, function, self._decode(x), fn)
        return float(self.state.values[-1])

    def current_steps(self, kind: str | Loss | None = None) -> tuple[float | None, float | None]:
        """Return τ and λ at the current progress, or None for one that the gradient lacks.

        Under `tau="auto"`, τ depends on the loss: the one that was measured, or else `kind`, or
        else the one that `loss` computed last.
        """
        kind = self._latest_loss[0] if kind is None else kind
        loss = resolve_component("loss", kind, self._losses)
        loss = _FUNCTION_LOSS if self.state.is_measured else loss
        keys = self._formulas.build_keys(self._scale_auto_tau(loss, self.state.values.tolist()))
        tau, lam = keys.get("tau"), keys.get("lam")
        return tau if isinstance(tau, float) else None, lam if isinstance(lam, float) else None

    def diagnose(
        self,
        x: Tensor,
        target: Tensor | None = None,
        *,
        kind: str | Loss | None = None,
        fn: LossFunction | None = None,
        order: str | None = None,
        data: Mapping[str, Tensor] | None = None,
        symmetry: Symmetry | str | None = None,
        escape: Tensor | None = None,
    ) -> Diagnostics:
        """Return per-sample diagnostics of a call of `loss` with the same arguments."""
        if self._delegates is not None and (kind is not None or fn is not None):
            options: Any = {"order": order, "data": data, "symmetry": symmetry}
            return self._get_delegate(kind, fn).diagnose(x, target, kind=kind, fn=fn, **options)
        x, target, loss = self._validate_inputs(x.detach(), target, kind, fn, order, symmetry)
        output_length = x.norm(dim=-1)
        if not self.gradient.defines("goal"):
            return Diagnostics(output_length)
        space = self.representation.space
        function = self._build_loss_function(loss, x, target, fn, data)
        ctx, _ = self._start_backward(x, target, function)
        if self._needs_calibration(loss) and not self.state.is_measured:
            self.state.measure(space, function, ctx.prediction, fn or loss)
        goal: Any = self.gradient.goal(ctx, **self._get_gradient_keys(loss, x))
        goal_angle = space.angle(ctx.prediction, goal)
        if not self.representation.defines("nearest_code"):
            return Diagnostics(output_length, goal_angle)
        reached = self._decode(self.representation.nearest_code(goal, x))
        return Diagnostics(output_length, goal_angle, space.angle(reached, goal) > 0.1)

    def extra_repr(self) -> str:
        return f"{self.representation.name}, gradient={self.gradient}, loss={self.default_loss}"

    def _get_delegate(self, kind: Any, fn: Any) -> "RotationLayer":
        loss = _FUNCTION_LOSS if fn else resolve_component("loss", kind, self._losses)
        return self._delegates.get_layer(loss)  # type: ignore[union-attr]

    def _validate_inputs(
        self, x: Tensor, target: Tensor | None, kind: Any, fn: Any, order: str | None, symmetry: Any
    ) -> tuple[Tensor, Tensor | None, Loss]:
        """Return x at working precision, the target to train towards, and the loss."""
        x = validate_output(x, self.representation)
        if fn is not None and kind not in (None, "l2"):
            raise TypeError(f"kind and fn are mutually exclusive; got kind={kind!r} and a function")
        loss = self._resolve_loss(kind) if fn is None else _FUNCTION_LOSS
        if target is not None:
            target = validate_target(target, order, x, self.representation.space.shape)
        elif "target" in loss.needs:
            raise TypeError(f"the {loss.name} loss needs a target; pass one, or a function as fn=")
        if target is None or fn is not None:
            if conflict := self._find_conflict(loss, has_target=target is not None):
                raise InputError(conflict)
        elif loss is not self._latest_loss[0]:
            self._latest_loss[0] = loss
        if symmetry is not None:
            if target is None or fn is not None or self.representation.space.shape != (3, 3):
                raise InputError(
                    "symmetry= needs a target that is a rotation, and no fn=. Within fn=, or for "
                    "directions, call Symmetry.nearest yourself"
                )
            target = resolve_symmetry(symmetry, x.device).nearest(self._decode(x.detach()), target)
        return x, target, loss

    def _validate_target_values(self, target: Tensor | None) -> None:
        """Reject targets off the manifold: on a GPU in the first batch only, as it synchronizes."""
        if target is None or not is_eager() or target.is_meta or type(target) is not Tensor:
            return
        is_capturing = target.is_cuda and torch.cuda.is_current_stream_capturing()
        if target.is_cpu or not (self._has_validated_targets or is_capturing):
            if self.representation.space.is_off_manifold(target).any():
                raise InvalidTargetError.from_targets(self.representation.space, target)
            self._has_validated_targets = True

    def _resolve_loss(self, kind: str | Loss | None) -> Loss:
        """Return the loss that `kind` names. Raise InputError if it conflicts with the gradient."""
        kind = self.default_loss.name if kind is None else kind
        if isinstance(kind, str) and kind in self._compatible_losses:
            return self._losses[kind]
        loss = resolve_component("loss", kind, self._losses)
        if conflict := self._find_conflict(loss):
            raise InputError(conflict)
        return loss

    def _find_conflict(self, loss: Loss, has_target: bool = True) -> str | None:
        batch_fields = (*loss.needs, "target") if has_target else loss.needs
        return find_conflict(self.representation, self.gradient, loss, batch_fields)

    def _build_loss_function(
        self, loss: Loss, x: Tensor, target: Any, fn: Any, data: Any
    ) -> LossFunction:
        if fn is not None:
            return wrap_loss_function(fn, x, allow_scalar="tau" not in self.gradient.values)
        function = bind_loss(loss, self.representation.space, target, data, self.state.progress)
        return wrap_loss_function(function, x)

    def _start_backward(
        self, x: Tensor, target: Tensor | None, function: LossFunction
    ) -> tuple[Context, Tensor]:
        target = None if target is None else target.detach()
        ctx = Context(self.representation, x.detach(), self._decode, target, function)
        return ctx, evaluate_loss(ctx)

    def _needs_calibration(self, loss: Loss) -> bool:
        return self._has_auto_tau and self.representation.space.name not in loss.tau_converge

    def _get_gradient_keys(self, loss: Loss, x: Tensor) -> dict[str, Any]:
        """Return the gradient's keyword arguments, with scheduled values on the device of x."""
        values = self.state.copy_values(x).unbind() if self.gradient.schedules else [None]
        return self._formulas.build_keys(self._scale_auto_tau(loss, values))

    def _scale_auto_tau(self, loss: Loss, state_values: Sequence[Any]) -> list[Any]:
        """Return the scheduled values. The state holds an auto τ as a fraction of τ_converge."""
        *scheduled, measured = state_values
        if self._has_auto_tau:
            index = list(self.gradient.schedules).index("tau")
            tau_converge = loss.tau_converge.get(self.representation.space.name, measured)
            scheduled[index] = scheduled[index] * tau_converge
        return scheduled

    def _decode(self, x: Tensor) -> Tensor:
        """Decode x with the autograd gradient, whatever the layer's gradient is."""
        kernel = self._autograd_formulas.get_kernel("decode", x)
        if kernel is None:
            return self.representation.decode(x)
        if x.requires_grad and torch.is_grad_enabled():
            return KernelDecode.apply(x, (kernel, self._autograd_formulas, ()))
        return kernel(x)[0]


class SphereLayer(RotationLayer):
    """Decodes raw outputs (..., 3) to unit vectors (..., 3), and takes unit vectors as targets.

    Args:
        gradient, tau, lam, loss: as for `RotationLayer` (Chen et al., CVPR 2022).
    """

    def __init__(
        self,
        gradient: str | Gradient | None = None,
        tau: float | str | None = None,
        lam: float | str | None = None,
        *,
        loss: str | Loss = "l2",
    ) -> None:
        super().__init__(DIRECTION, gradient, tau, lam, loss=loss)
