"""The interface of a representation."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor

from ..geometry.spaces import Rotations, Space


class Representation(ABC):
    """A map from a network's raw output x (..., dim) to a rotation. Define `decode`.

    A code of a rotation is any x that decodes to it. `decode` alone enables `autograd`.
    `canonical_code` adds `inf` and `mg`, and `nearest_code` then adds `pmg` and `rpmg` (Chen et
    al., CVPR 2022).

    Attributes:
        name: the value of the key `representation`.
        dim: the number of network outputs for one rotation.
        label: its name in tables, if not `name`.
        short_label: its name within a label such as RPMG-Quat, if not `label`.
        raw_is_prediction: whether x has a prediction's entries, so `inf` can pass it to a loss.
    """

    name: ClassVar[str]
    dim: ClassVar[int]
    label: ClassVar[str] = ""
    short_label: ClassVar[str] = ""
    raw_is_prediction: ClassVar[bool] = False
    space: ClassVar[Space] = Rotations()
    version: ClassVar[int] = 1
    """Increment it when a built-in's numbers change. For a plugin, the source is hashed instead."""

    @abstractmethod
    def decode(self, x: Tensor) -> Tensor:
        """Return the rotations (..., 3, 3) that x encodes."""

    def encode(self, rotation: Tensor) -> Tensor:
        """Return a code (..., dim) of `rotation`, by default a canonical one."""
        batch = rotation.shape[: -len(self.space.shape)]
        return self.canonical_code(rotation, rotation.new_zeros(*batch, self.dim))

    def canonical_code(self, rotation: Tensor, x: Tensor) -> Tensor:
        """Return the standard code (..., dim) of `rotation`; of several, the one nearest to x."""
        raise NotImplementedError(f"{self.name} defines no canonical_code")

    def nearest_code(self, rotation: Tensor, x: Tensor) -> Tensor:
        """Return the point (..., dim) nearest to x among all codes of `rotation`, signs ignored."""
        raise NotImplementedError

    def defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Representation, method)
