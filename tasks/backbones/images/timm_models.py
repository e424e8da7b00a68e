"""Backbones and pretrained weights from timm, which is imported only on first use."""

import hashlib
from difflib import get_close_matches
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ....layers import InputError
from ...core.backbone import Backbone


class TimmBackbone(Backbone):
    """Any of timm's models, named `timm/NAME`, with one linear layer on its pooled features."""

    PREFIX = "timm/"
    inputs = "images"
    cpus = 4
    defaults: ClassVar = {"size": 224, "steps": 10_000, "batch_size": 32, "lr": 1e-3}

    def __init__(self, name: str) -> None:
        import timm

        name = name.lower().removeprefix(self.PREFIX)
        # timm would download and trust a model whose name has a source prefix, such as "hf-hub:".
        if ":" in name or not timm.is_model(name):
            matches = get_close_matches(name, timm.list_models(), 1)
            hint = f" Did you mean {matches[0]}?" if matches else ""
            raise InputError(f"timm has no model {name!r}.{hint}")
        self._timm_name = name
        self.name = self.PREFIX + name  # type: ignore[misc]

    def build(self, outputs: int) -> nn.Module:
        return _TimmNetwork(create_timm_model(self._timm_name, 0, False), outputs)

    def fingerprint(self, config: Any) -> str | None:
        is_pretrained = getattr(config, "pretrained", False)
        return hash_pretrained_weights(self._timm_name) if is_pretrained else None

    def load_pretrained(self, network: nn.Module, config: Any) -> None:
        weights = create_timm_model(self._timm_name, 0, True).state_dict()
        network.get_submodule("trunk").load_state_dict(weights)


class _TimmNetwork(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, trunk: Any, outputs: int) -> None:
        super().__init__()
        config = trunk.pretrained_cfg
        self.default_size = config["input_size"][-1]
        self._size = config["input_size"][1:] if config.get("fixed_input_size") else None
        self.register_buffer("mean", torch.tensor(config["mean"])[:, None, None])
        self.register_buffer("deviation", torch.tensor(config["std"])[:, None, None])
        self.trunk = trunk
        self.output = nn.Linear(trunk.head_hidden_size, outputs)

    def forward(self, images: Tensor) -> Tensor:
        if self._size and images.shape[2:] != tuple(self._size):
            images = nn.functional.interpolate(images, self._size, mode="bilinear", antialias=True)
        return self.output(self.trunk((images - self.mean) / self.deviation))


def create_timm_model(name: str, outputs: int, pretrained: bool, channels: int = 3) -> nn.Module:
    """Create a timm model. With `outputs=0`, it returns its pooled features."""
    import timm

    try:
        return timm.create_model(name, pretrained, num_classes=outputs, in_chans=channels)
    except Exception as error:  # The hub's client raises many exception types.
        if not pretrained:
            raise
        raise InputError(
            f"cannot get the pretrained weights of {name}: {str(error).strip().splitlines()[0]} "
            "Connect to the hub, or point HF_HOME at a copy, or set pretrained=false."
        ) from None


@cache
def hash_pretrained_weights(name: str) -> str:
    """Return a hash of the pretrained weights of `name`, downloading them if necessary."""
    with torch.random.fork_rng(devices=[]):
        weights = create_timm_model(name, 0, True).state_dict()
    digest = hashlib.sha256()
    for tensor in weights.values():
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()[:12]
