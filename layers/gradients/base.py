"""The interface of a gradient, and the two baselines that backpropagate: `Autograd` and `Inf`."""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor

from ..backends.primitives import compute_vjp
from ..geometry.algebra import dot
from ..keys import Configurable
from ..losses import Loss
from ..losses.distances import L2
from ..representations import Representation


class Context:
    """The inputs of a gradient for one batch. Shapes are for rotations; a direction is (..., 3).

    Attributes:
        representation: provides `canonical_code`, `nearest_code` and `space`.
        x: the network's raw output (..., dim).
        decode: maps raw outputs to rotations, with the autograd gradient.
        target: the labels (..., 3, 3). A gradient that reads them lists "target" in `needs`.
        loss: maps rotations to one value per sample. A gradient that calls it needs "loss".
    """

    def __init__(
        self,
        representation: Representation,
        x: Tensor,
        decode: Callable[[Tensor], Tensor],
        target: Any = None,
        loss: Any = None,
    ) -> None:
        self.representation, self.x, self.decode = representation, x, decode
        self.target, self.loss = target, loss
        self._prediction: Tensor | None = None
        self._differentiate: Callable[[], Tensor]

    def start_backward(self, prediction: Tensor, differentiate: Callable[[], Tensor]) -> None:
        """Store the prediction, and the callback that differentiates the loss on demand."""
        self._prediction, self._differentiate = prediction, differentiate

    @property
    def prediction(self) -> Tensor:
        """The rotations (..., 3, 3) that x decodes to."""
        return self.decode(self.x) if self._prediction is None else self._prediction

    @property
    def loss_gradient(self) -> Tensor:
        """The loss's gradient for the prediction (..., 3, 3). It is available in `backward`."""
        return self._differentiate()

    def autograd(self) -> Tensor:
        """Return the true gradient for x (..., dim). It is available in `backward`."""
        return compute_vjp(self.decode, self.x)[1](self.loss_gradient)


class Gradient(Configurable):
    """A rule for training the raw output x. Define `backward`, or else `objective`.

    Either may use any torch operation, must treat samples independently, and receives each of
    `keys` as an argument of that name.

    Attributes:
        name: the value of the key `gradient`.
        label: the method's name in tables. "Blend" gives Blend-9D, and "{}-Inf" gives 9D-Inf.
        keys: its hyperparameters, each a `Key`.
        needs: any of "canonical_code" and "nearest_code", which not every representation has,
            and of "target" and "loss", which `head.loss` has and `head(x)` lacks.
        baselines: the gradients that the report tests it against, seed by seed.
    """

    baselines: ClassVar[tuple[str, ...]] = ("autograd",)

    def backward(self, ctx: Context, /, *args: Any, **keys: Any) -> Tensor:
        """Return the gradient for x (..., dim) of each sample's loss."""
        return ctx.autograd()

    def objective(self, ctx: Context, /, *args: Any, **keys: Any) -> Tensor:
        """Return one value per sample (...), for torch to differentiate."""
        return ctx.loss(ctx.prediction)

    def goal(self, ctx: Context, /, *args: Any, **keys: Any) -> Tensor | None:
        """Return the rotations that `backward` pulls towards, if any, for the diagnostics."""
        return None

    def conflict(self, representation: Representation, loss: Loss) -> str | None:
        """Return why it is incompatible with the arguments, beyond what `needs` says, or None."""
        return None

    def find_drop_in_conflict(self) -> str | None:
        """Return why `head(x)`, which receives only the loss's gradient, cannot train, or None."""
        if self.defines("objective") or "target" in self.needs or "loss" in self.needs:
            return f'gradient="{self.name}" trains through head.loss(x, target), not head(x).'
        return None

    def format_method_label(self, representation: Representation) -> str:
        """Return the method's name in tables, such as RPMG-Quat."""
        label = self.label or self.name
        short = representation.short_label or representation.label or representation.name
        return label.replace("{}", short) if "{}" in label else f"{label}-{short}"

    def defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Gradient, method)


class Autograd(Gradient):
    """The true gradient of the loss, through the representation."""

    name = "autograd"
    label = "plain backpropagation"
    baselines = ()

    def format_method_label(self, representation: Representation) -> str:
        return representation.label or representation.name


class Inf(Gradient):
    """SVD-Inference of Levinson et al. (NeurIPS 2020), for every representation with a code."""

    name = "inf"
    label = "{}-Inf"
    needs = ("canonical_code",)

    def objective(self, ctx: Context, /) -> Tensor:
        representation, x = ctx.representation, ctx.x
        if representation.raw_is_prediction:
            return ctx.loss(x.unflatten(-1, representation.space.shape))
        difference = x - representation.canonical_code(ctx.target, x)
        return dot(difference, difference)

    def conflict(self, representation: Representation, loss: Loss) -> str | None:
        if not loss.takes_any_matrix:
            return f"inf trains a non-rotation output, on which {loss.name} is undefined; use l2"
        if not representation.raw_is_prediction and type(loss) is not L2:
            return (
                f"inf on {representation.name} regresses the target's code, so it needs targets "
                "and the l2 loss"
            )
        return None
