"""The PointNet backbones for pairs of vectors (B, N, 6)."""

from itertools import pairwise
from typing import ClassVar

from torch import Tensor, nn

from ....layers.backends import is_in_cpu_memory
from ...core.backbone import Backbone


class PairPointNet(Backbone):
    """The network of Peretroukhin et al. (RSS 2020)."""

    name = "pair-pointnet"
    inputs = "vector-pairs"
    gpus = 0.25
    supports_graph_capture = True
    defaults: ClassVar = {"steps": 500, "batch_size": 100, "lr": 5e-4, "decay": "none"}
    pair_widths: ClassVar[tuple[int, ...]] = (64, 128, 1024)
    head_widths: ClassVar[tuple[int, ...]] = (256, 128)

    def build(self, outputs: int) -> nn.Module:
        *hidden, features = self.pair_widths
        encoder = *_build_mlp(6, *hidden), nn.PReLU(), _MaxPooledLinear(hidden[-1], features)
        return nn.Sequential(*encoder, *_build_mlp(features, *self.head_widths, outputs))


class SmallPairPointNet(PairPointNet):
    """A narrower pair-pointnet, which trains in seconds on one core."""

    name = "pair-pointnet-small"
    pair_widths = (32, 64, 128)
    head_widths = (128, 64)
    defaults: ClassVar = {"steps": 1500, "batch_size": 32, "lr": 3e-3}


class _MaxPooledLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if not is_in_cpu_memory(input) or input.dtype != self.weight.dtype:
            return super().forward(input).max(1).values
        from .fused.max_pool import LinearMaxPool  # Loads Numba, which only a trial needs.

        return LinearMaxPool.apply(input, self.weight) + self.bias


def _build_mlp(*widths: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for in_features, out_features in pairwise(widths):
        layers += [nn.Linear(in_features, out_features), nn.PReLU()]
    return layers[:-1]
