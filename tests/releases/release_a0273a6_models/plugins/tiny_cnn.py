"""An image backbone with 16 kB of weights; those of cnn-small take 2.6 MB per model."""

from typing import ClassVar

from torch import nn

from rotbench.tasks import Backbone


class TinyCnn(Backbone):
    name, inputs = "tiny-cnn", "images"
    defaults: ClassVar = {"size": 16, "lr": 3e-3}

    def build(self, outputs):
        features = nn.Conv2d(3, 16, 3, 2), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveAvgPool2d(4)
        return nn.Sequential(*features, nn.Flatten(), nn.Linear(256, outputs))
