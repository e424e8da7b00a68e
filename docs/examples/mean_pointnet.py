"""A backbone for the point cloud tasks: a PointNet with both mean pooling and max pooling.

rotbench train plugins=docs/examples/mean_pointnet.py backbone=mean-pointnet
"""

from typing import ClassVar

import torch
from torch import nn

from rotbench.tasks import Backbone


class MeanPointNet(Backbone):
    name = "mean-pointnet"
    inputs = "points"
    gpus = 0.25
    defaults: ClassVar = {"points": 64, "sampling": "farthest", "lr": 3e-3}

    def build(self, outputs):
        return Network(outputs)


class Network(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.per_point = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 64))
        self.pooled = nn.Sequential(nn.BatchNorm1d(128), nn.Linear(128, 128), nn.LeakyReLU())
        self.output = nn.Linear(128, outputs)  # Created last, so all methods share the trunk.

    def forward(self, clouds):
        features = self.per_point(3 * clouds)
        return self.output(self.pooled(torch.cat([features.mean(1), features.amax(1)], 1)))
