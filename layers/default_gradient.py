"""Chooses the gradient of a layer that is built without `gradient`, `tau` or `lam`.

The choice depends on the loss, so such a layer forwards a call with another loss to a delegate.
"""

from collections.abc import Callable, Iterable
from typing import Any

from .gradients import Autograd, Gradient
from .gradients.manifold import SPMG, TPMG
from .losses import Loss
from .losses.distances import L2
from .registry import GRADIENTS, LOSSES, find_conflict
from .representations import Representation


def select_default_gradient(representation: Representation, loss: Loss) -> Gradient:
    if loss.reads_raw_output or not representation.defines("nearest_code"):
        return GRADIENTS[Autograd.name]
    return GRADIENTS[TPMG.name if type(loss) is L2 else SPMG.name]


class Delegates:
    """Holds one layer for each gradient that is the default under one of `losses`."""

    def __init__(self, layer: Any, losses: Iterable[Loss], build_layer: Callable[..., Any]) -> None:
        self._representation = representation = layer.representation
        self._layers: dict[str, Any] = {}
        for loss in (LOSSES[L2.name], *losses):
            gradient = select_default_gradient(representation, loss)
            conflict = find_conflict(representation, gradient, loss, (*loss.needs, "target"))
            if not conflict and (gradient.name not in self._layers or loss is layer.default_loss):
                self._layers[gradient.name] = build_layer(representation, gradient, loss=loss)

    def get_layer(self, loss: Loss) -> Any:
        return self._layers[select_default_gradient(self._representation, loss).name]

    def set_progress(self, progress: float) -> None:
        for layer in self._layers.values():
            layer.set_progress(progress)
