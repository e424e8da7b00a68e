"""The autograd Functions that connect the formulas and kernels to torch's backward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .backends import Kernel
from .backends.torch_private import assert_async, has_storage
from .formulas import Formulas
from .losses import Loss
from .validation import InvalidTargetError


class KernelDecode(torch.autograd.Function):
    """The drop-in form `head(x)`, as one kernel for the forward and one for the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, call: tuple[Kernel, Formulas, Sequence[Any]]) -> Tensor:
        kernel, _, _ = call
        (prediction,) = kernel(x)
        ctx.call = call
        ctx.save_for_backward(x, prediction)
        return prediction

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        _, formulas, scheduled = ctx.call
        args = (*ctx.saved_tensors, grads[0], *scheduled)
        # Kernels give no second derivatives, and cannot read a batch of gradients under vmap.
        can_use_kernel = not torch.is_grad_enabled() and has_storage(grads[0])
        if can_use_kernel and (kernel := formulas.get_kernel("backward", args[0])):
            return kernel(*args)[0], None
        return formulas.backward(*args), None


class KernelLoss(torch.autograd.Function):
    """A built-in loss, as one kernel that computes each sample's value and gradient."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, target: Tensor, call: tuple[Kernel, Formulas, Loss, Sequence[Any]]
    ) -> Tensor:
        kernel, formulas, _, scheduled = call
        value, ctx.gradient, is_off_manifold = kernel(x, target, *scheduled)
        if x.is_cpu and is_off_manifold.count_nonzero():
            raise InvalidTargetError.from_targets(formulas.representation.space, target)
        ctx.call = call
        if not formulas.has_custom_backward:  # Only a true gradient has a second derivative.
            ctx.save_for_backward(x, target)
        return value

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        _, formulas, loss, scheduled = ctx.call
        gradient = ctx.gradient
        if not formulas.has_custom_backward and torch.is_grad_enabled():
            _, gradient = formulas.compute_loss_and_gradient(loss, *ctx.saved_tensors, *scheduled)
        return gradient * grads[0].unsqueeze(-1), None, None


class TorchDecode(torch.autograd.Function):
    """The drop-in form `head(x)` in torch operations, for any device and any torch transform."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, scheduled: Tensor, formulas: Formulas) -> Tensor:
        return formulas.representation.decode(x)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, scheduled, ctx.formulas = inputs
        ctx.save_for_backward(x, output, scheduled)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        x, prediction, scheduled = ctx.saved_tensors
        return ctx.formulas.backward(x, prediction, grads[0], *scheduled.unbind()), None, None


class RaiseOnBackward(torch.autograd.Function):
    """Passes a prediction through, and raises `message` if it is backpropagated through."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, prediction: Tensor, message: str, is_compiled: bool) -> Tensor:
        return prediction.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, _, ctx.message, ctx.is_compiled = inputs
        ctx.save_for_backward(x)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        if not ctx.is_compiled:
            raise RuntimeError(ctx.message)
        # A compiled backward pass is traced, and run on zeros, even for an output that is unused.
        assert_async((grads[0] == 0).all(), ctx.message.replace('"', ""))
        return torch.zeros_like(ctx.saved_tensors[0]), None, None, None
