"""The `cnn-small` and `mobilenet-v2` backbones."""

from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn

from ...core.backbone import Backbone
from .timm_models import create_timm_model


class SmallCnn(Backbone):
    """A convolutional network that learns from small images in a minute on one core."""

    name = "cnn-small"
    inputs = "images"
    gpus = 0.25
    supports_graph_capture = True
    defaults: ClassVar = {"size": 32, "steps": 1500, "batch_size": 32, "lr": 3e-3}

    def build(self, outputs: int) -> nn.Module:
        layers: list[nn.Module] = []
        for in_channels, channels, stride in ((3, 32, 2), (32, 64, 2), (64, 64, 1), (64, 128, 2)):
            convolution = nn.Conv2d(in_channels, channels, 3, stride, 1, bias=False)
            layers += convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)
        # Pooling to a 4×4 grid keeps the features' positions, which reveal the rotation.
        layers += _GridPool(4), nn.Flatten(), nn.Linear(2048, 256), nn.BatchNorm1d(256)
        return nn.Sequential(*layers, nn.ReLU(inplace=True), nn.Linear(256, outputs))


class _GridPool(nn.AdaptiveAvgPool2d):
    """Pools by two matrix products on a GPU, where torch's backward pass is nondeterministic."""

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cpu:
            return super().forward(input)
        eyes = (torch.eye(size, device=input.device) for size in input.shape[-2:])
        rows, columns = (nn.functional.adaptive_avg_pool1d(eye, self.output_size) for eye in eyes)  # type: ignore[arg-type]
        return rows.T @ input @ columns


class MobileNetV2(Backbone):
    """MobileNetV2 with the head and the initialization of the RPMG paper's image experiments."""

    name = "mobilenet-v2"
    inputs = "images"
    cpus = 4
    defaults: ClassVar = {
        "size": 224,
        "steps": 60_000,
        "batch_size": 32,
        "lr": 1e-3,
        "decay": "thirds",
    }

    def build(self, outputs: int) -> nn.Module:
        network = nn.Sequential(create_timm_model("mobilenetv2_100", 0, False), nn.Dropout(0.2))
        for module in network.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")
        for in_features, features in pairwise((1280, 256, 64)):
            linear = init_small_weights(nn.Linear(in_features, features))
            network.extend([linear, nn.BatchNorm1d(features), nn.ReLU6()])
        return network.append(init_small_weights(nn.Linear(64, outputs)))


def init_small_weights(layer: nn.Module) -> nn.Module:
    """Draw the weight of `layer` from N(0, 0.01²), zero its bias, and return it."""
    nn.init.normal_(layer.get_parameter("weight"), std=0.01)
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer
