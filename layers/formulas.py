"""The per-sample values and gradients of a method, and the kernels compiled from them."""

import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from torch import Tensor

from .backends import Kernel
from .backends.primitives import compute_vjp
from .backends.torch_private import is_eager
from .gradients import Context, Gradient
from .losses import Loss
from .representations import Representation

# A compiled graph can hold a string but not an object, so it looks its formulas up here.
FORMULAS_BY_ID: WeakValueDictionary[str, "Formulas"] = WeakValueDictionary()
_KERNEL_CACHE: dict[tuple[Any, ...], Kernel] = {}


class Formulas:
    """Computes on tensors of any device, and on the symbolic tensors that trace a kernel.

    In every method, `scheduled` holds the current value of each of the gradient's schedules.
    """

    def __init__(self, representation: Representation, gradient: Gradient) -> None:
        self.representation, self.gradient = representation, gradient
        self.has_custom_backward = gradient.defines("backward")
        self.id = uuid.uuid4().hex
        FORMULAS_BY_ID[self.id] = self
        self._is_traceable = _is_traceable(representation) and _is_traceable(gradient)
        self._signature = type(representation), type(gradient), *gradient.constants.items()

    def __reduce__(self) -> tuple[Any, ...]:
        return Formulas, (self.representation, self.gradient)

    def build_keys(self, scheduled: Sequence[Any]) -> dict[str, Any]:
        scheduled_keys = dict(zip(self.gradient.schedules, scheduled, strict=True))
        return {**self.gradient.constants, **scheduled_keys}

    def backward(
        self, x: Tensor, prediction: Tensor, loss_gradient: Tensor, *scheduled: Any
    ) -> Tensor:
        """Return the gradient for x, given the loss's gradient for the prediction."""
        ctx = Context(self.representation, x, self.representation.decode)
        ctx.start_backward(prediction, lambda: loss_gradient)
        return self.gradient.backward(ctx, **self.build_keys(scheduled))

    def compute_loss_and_gradient(
        self, loss: Loss, x: Tensor, target: Tensor, *scheduled: Any
    ) -> tuple[Tensor, Tensor]:
        representation = self.representation
        keys = self.build_keys(scheduled)

        def compute_loss(prediction: Tensor) -> Tensor:
            return loss.forward(representation.space, prediction, target)

        def build_context(code: Tensor) -> Context:
            return Context(representation, code, representation.decode, target, compute_loss)

        if self.has_custom_backward:
            ctx = build_context(x)
            return evaluate_loss(ctx), self.gradient.backward(ctx, **keys)
        objective = self.gradient.objective
        value, pullback = compute_vjp(lambda code: objective(build_context(code), **keys), x)
        return value, pullback(1.0)

    def get_kernel(self, operation: str | Loss, x: Tensor) -> Kernel | None:
        """Return the kernel for "decode", "backward" or a loss, or None to fall back to torch."""
        if not self._is_traceable or not is_eager():
            return None
        is_loss = not isinstance(operation, str)
        signature = self._signature, type(operation) if is_loss else operation
        if signature not in _KERNEL_CACHE:
            if is_loss and not _is_traceable(operation):
                return None
            _KERNEL_CACHE[signature] = self._build_kernel(operation)
        kernel = _KERNEL_CACHE[signature]
        return kernel if kernel.can_run(x) else None

    def _compute_checked_loss(self, loss: Loss, x: Tensor, target: Tensor, *scheduled: Any) -> Any:
        value, gradient = self.compute_loss_and_gradient(loss, x, target, *scheduled)
        return value, gradient, self.representation.space.is_off_manifold(target)

    def _build_kernel(self, operation: str | Loss) -> Kernel:
        code, point = (self.representation.dim,), self.representation.space.shape
        scalars = [None] * len(self.gradient.schedules)
        if isinstance(operation, Loss):
            return Kernel(partial(self._compute_checked_loss, operation), code, point, *scalars)
        if operation == "decode":
            return Kernel(lambda x: (self.representation.decode(x),), code)
        return Kernel(lambda *args: (self.backward(*args),), code, point, point, *scalars)


def evaluate_loss(ctx: Context) -> Tensor:
    """Prepare `ctx` for `backward`, and return the loss, still attached to its other inputs."""
    prediction = ctx.prediction
    value, pullback = compute_vjp(ctx.loss, prediction)
    ctx.start_backward(prediction, lambda: pullback(1.0).detach())
    return value


def _is_traceable(component: Any) -> bool:
    """Exclude plugins, which may use any torch operation: the tracer supports only a subset."""
    is_builtin = type(component).__module__.startswith("rotbench.layers.")
    has_loss_keys = isinstance(component, Loss) and component.keys
    return is_builtin and not has_loss_keys
