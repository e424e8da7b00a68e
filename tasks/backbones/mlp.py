"""Multilayer perceptrons, which flatten their input."""

from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar

import torch
from torch import nn

from ..core.backbone import Backbone


class Mlp(Backbone):
    """An MLP with three hidden layers of 256 units."""

    name = "mlp"
    inputs = "arrays"
    gpus = 0.25
    supports_graph_capture = True
    defaults: ClassVar = {"steps": 2000, "batch_size": 64, "lr": 2e-3}
    widths: ClassVar[tuple[int, ...]] = (256, 256, 256)
    activation: ClassVar[type[nn.Module]] = nn.LeakyReLU

    def build(self, outputs: int) -> nn.Module:
        layers: list[nn.Module] = [nn.Flatten(), nn.LazyLinear(self.widths[0])]
        for in_features, out_features in pairwise((*self.widths, outputs)):
            layers += [self.activation(inplace=True), nn.Linear(in_features, out_features)]
        return nn.Sequential(*layers)


class NarrowMlp(Mlp):
    """Three hidden layers of 128 units, as in the autoencoder of Zhou et al. (CVPR 2019)."""

    name = "mlp-narrow"
    widths = (128, 128, 128)


class WideMlp(Mlp):
    """Three hidden layers of 1,024, as in the inverse kinematics of Zhou et al. (CVPR 2019)."""

    name = "mlp-wide"
    widths = (1024, 1024, 1024)
    defaults: ClassVar = {"steps": 3000, "batch_size": 32, "lr": 5e-4}


class ShallowMlp(Mlp):
    """Two hidden layers of 256 units with ReLU, as in Geist et al. (ICML 2024)."""

    name = "mlp-shallow"
    widths = (256, 256)
    activation = nn.ReLU
    defaults: ClassVar = {"steps": 4800, "batch_size": 64, "lr": 1e-3}


def initialize_lazy_layers(network: nn.Module, shape: Sequence[int], seed: int) -> nn.Module:
    """Initialize lazy layers for samples of `shape`, with weights that depend only on `seed`."""
    with torch.no_grad(), torch.random.fork_rng([]):
        torch.manual_seed(seed + 1)
        network.eval()(torch.zeros(2, *shape))
    return network.train()
