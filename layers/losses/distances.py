"""Distances between a prediction and its target.

An unsquared distance has a kink at its minimum, and so no τ_converge. Its `tau_converge` is
instead the τ that did best on validation data; docs/layers.md describes the experiment.
"""

from typing import ClassVar

from torch import Tensor

from ..geometry.algebra import compute_norm, dot
from ..geometry.spaces import Space
from .base import Loss


class _Distance(Loss):
    spaces = ("rotations", "directions")


class L2(_Distance):
    """The squared chordal distance: the sum of the entries' squared differences."""

    name = "l2"
    takes_any_matrix = True
    baselines = ()
    tau_converge: ClassVar = {"rotations": 0.25, "directions": 0.5}

    def forward(self, space: Space, prediction: Tensor, target: Tensor, /) -> Tensor:
        difference = space.flatten(prediction - target)
        return dot(difference, difference)


class Geodesic(_Distance):
    """The squared angle, in radians."""

    name = "geodesic"
    tau_converge: ClassVar = {"rotations": 0.5, "directions": 0.5}

    def forward(self, space: Space, prediction: Tensor, target: Tensor, /) -> Tensor:
        angle = space.angle(prediction, target)
        return angle * angle


class Angle(_Distance):
    """The angle, in radians."""

    name = "angle"
    tau_converge: ClassVar = {"rotations": 0.1, "directions": 0.025}

    def forward(self, space: Space, prediction: Tensor, target: Tensor, /) -> Tensor:
        return space.angle(prediction, target)


class Chordal(_Distance):
    """The chordal distance: the Frobenius norm of the difference."""

    name = "chordal"
    takes_any_matrix = True
    tau_converge: ClassVar = {"rotations": 0.05, "directions": 0.025}

    def forward(self, space: Space, prediction: Tensor, target: Tensor, /) -> Tensor:
        return compute_norm(space.flatten(prediction - target))


class L1(_Distance):
    """The sum of the entries' absolute differences."""

    name = "l1"
    takes_any_matrix = True
    tau_converge: ClassVar = {"rotations": 0.025, "directions": 0.05}

    def forward(self, space: Space, prediction: Tensor, target: Tensor, /) -> Tensor:
        return space.flatten(prediction - target).abs().sum(-1)
