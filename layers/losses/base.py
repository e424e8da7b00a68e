"""The interface of a loss, and its conversion to a function of the prediction alone."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from torch import Tensor

from ..backends.primitives import disable_autocast
from ..errors import InputError
from ..geometry.spaces import Space
from ..keys import Configurable
from ..representations import Representation

LossFunction = Callable[[Tensor], Tensor]


class Loss(Configurable):
    """A measure of each prediction's error. Define `forward`.

    Attributes:
        name: the value of the key `loss`.
        label: its name in sentences, if not `name`.
        keys: its hyperparameters, each a `Key`.
        needs: "target", and any other batch fields that it reads, such as "clouds". It is
            compatible with the tasks that provide all of them.
        spaces: what it can score: "rotations", "directions", or both.
        takes_any_matrix: whether it is also defined for non-rotation matrices, as `inf` requires.
        reads_raw_output: whether it scores x instead of the prediction.
        tau_converge: for each space, the τ that `tau="auto"` rises to. Without one, the layer
            measures the inverse of the loss's curvature at its minimum.
        baselines: the losses that the report tests it against, seed by seed.
    """

    needs: tuple[str, ...] = ("target",)
    baselines: ClassVar[tuple[str, ...]] = ("l2",)
    spaces: ClassVar[tuple[str, ...]] = ("rotations",)
    takes_any_matrix: ClassVar[bool] = False
    reads_raw_output: ClassVar[bool] = False
    tau_converge: ClassVar[Mapping[str, float]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "forward" in vars(cls) and "tau_converge" not in vars(cls):
            cls.tau_converge = {}  # The parent's value belongs to another formula.

    def forward(
        self, space: Space, prediction: Tensor, target: Any, /, *args: Any, **keys: Any
    ) -> Tensor:
        """Return one value per sample (...), by any differentiable torch operations.

        Args:
            space: `space.angle(a, b)` is in radians, for rotations and directions alike.
            prediction, target: rotations (..., 3, 3), or directions (..., 3).
            keys: each of `keys`, and each of `needs` but the target, under its own name.
        """
        raise NotImplementedError(f"the loss {self.name} defines no forward")

    def conflict(self, representation: Representation, gradient: Any) -> str | None:
        """Return why it is incompatible with `representation` or a `Gradient`, or None."""
        return None


class FunctionLoss(Loss):
    """The placeholder for a loss that is passed as `fn=`, whose properties are unknown."""

    name = "fn"
    needs = ()
    spaces = ("rotations", "directions")
    takes_any_matrix = True


def bind_loss(loss: Loss, space: Space, target: Any, data: Any, progress: float) -> LossFunction:
    """Return `loss` as a function of the prediction alone, with its keys' values at `progress`."""
    keys: dict[str, Any] = {**loss.constants}
    for name, schedule in loss.schedules.items():
        keys[name] = schedule(progress)
    for name in loss.needs:
        if name != "target":
            if name not in (data or {}):
                raise InputError(f"the {loss.name} loss needs data={{{name!r}: ...}}")
            keys[name] = data[name]
    return lambda prediction: loss.forward(space, prediction, target, **keys)


def wrap_loss_function(fn: LossFunction, x: Tensor, allow_scalar: bool = False) -> LossFunction:
    """Run `fn` outside autocast, and require one value per rotation or per multi-joint pose."""

    def call(prediction: Tensor) -> Tensor:
        with disable_autocast(x):
            value = fn(prediction)
        is_reduced = not value.ndim and x.ndim > 1
        if value.shape != x.shape[:-1][: value.ndim] or (is_reduced and not allow_scalar):
            raise InputError(
                f"the loss must return one value per sample, shape {tuple(x.shape[:-1])}, "
                f"got {tuple(value.shape)}; take the mean of what head.loss returns instead"
            )
        return value

    return call
