"""The built-in representations, gradients and losses by name, and which of them combine."""

from collections.abc import Collection, Mapping
from typing import Any

from .gradients import Autograd, Gradient, Inf
from .gradients.manifold import MG, PMG, RPMG, SPMG, TPMG
from .losses import Loss
from .losses.distances import L1, L2, Angle, Chordal, Geodesic
from .losses.likelihoods import Fisher, Laplace
from .names import resolve_name
from .representations import Representation
from .representations.angles import AxisAngle, Euler, RotationVector
from .representations.matrices import NineD, QuadMobius, TenD
from .representations.vectors import Direction, FiveD, Quaternion, SixD, TwoVec


def _index_by_name(*classes: Any) -> dict[str, Any]:
    return {component_class.name: component_class() for component_class in classes}


REPRESENTATIONS: dict[str, Representation] = _index_by_name(
    Euler, AxisAngle, Quaternion, SixD, NineD, TenD, RotationVector, FiveD, TwoVec, QuadMobius
)
DIRECTION = Direction()
GRADIENTS: dict[str, Gradient] = _index_by_name(Autograd, Inf, MG, PMG, RPMG, TPMG, SPMG)
LOSSES: dict[str, Loss] = _index_by_name(L2, Geodesic, Angle, Chordal, L1, Fisher, Laplace)


def find_representation(
    name: str, known: Mapping[str, Representation] = REPRESENTATIONS
) -> Representation:
    """Return the representation in `known` whose name or label is `name`."""
    labels = {entry.label: key for key, entry in known.items() if entry.label}
    return known[resolve_name("representation", name, known, labels)]


def find_conflict(
    representation: Representation, gradient: Gradient, loss: Loss, batch_fields: Collection[str]
) -> str | None:
    """Return why the components are incompatible on batches with `batch_fields`, or None."""
    for component in (gradient, loss):
        for need in component.needs:
            if hasattr(Representation, need):
                if not representation.defines(need):
                    return (
                        f"{representation.name} has no {need.replace('_', ' ')}, so use a gradient "
                        "that needs none, such as autograd"
                    )
            elif need != "loss" and need not in batch_fields:
                return f"{component} needs the batch's {need}, and there is none"
    if representation.space.name not in loss.spaces:
        return f"the {loss.name} loss does not score {representation.space.name}"
    if loss.reads_raw_output and (gradient.defines("backward") or gradient.defines("objective")):
        return f"the {loss.name} loss trains the raw output itself, so its gradient is autograd"
    return gradient.conflict(representation, loss) or loss.conflict(representation, gradient)
