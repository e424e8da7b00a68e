"""The interface of a backbone."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from torch import nn


class Backbone(ABC):
    """A network, with the training defaults and the resources that suit it. Define `build`.

    Attributes:
        name: the value of the key `backbone`.
        inputs: the input type, such as "points" (B, N, 3) or "images" (B, 3, H, W) in [0, 1].
            The backbone supports every task with the same `inputs`.
        only_for: if not empty, the names of the only tasks that it supports.
        representations: if not empty, the only ones that it can output. A sweep skips the others.
        defaults: default values for keys such as `steps` and `lr`.
        cpus, gpus: the resources that one trial reserves. With 0.25, four trials share a GPU.
        supports_graph_capture: true for a built-in network that is small enough to gain from
            replaying its step as a CUDA graph, and that a graph can capture.
        version: incremented when a built-in backbone's numbers change. A plugin's source is hashed.
    """

    name: ClassVar[str]
    inputs: ClassVar[str]
    only_for: ClassVar[tuple[str, ...]] = ()
    representations: ClassVar[tuple[str, ...]] = ()
    defaults: ClassVar[Mapping[str, Any]] = {}
    cpus: ClassVar[int] = 1
    gpus: ClassVar[float] = 1.0
    supports_graph_capture: ClassVar[bool] = False
    version: ClassVar[int] = 1

    @abstractmethod
    def build(self, outputs: int) -> nn.Module:
        """Return a new network that maps a batch of inputs to (B, outputs).

        Create the output layer last, so that a seed gives every method the same trunk.
        """

    def fingerprint(self, config: Any) -> str | None:
        """Return a hash of the pretrained weights that `config` selects. Raise if missing."""
        return None

    def load_pretrained(self, network: nn.Module, config: Any) -> None:
        """Load weights into the result of `build`. Called if the key `pretrained` is true."""
        raise NotImplementedError
