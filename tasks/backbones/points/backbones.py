"""The registry entries of the point backbones. Networks that load Numba are imported lazily."""

from typing import ClassVar

from torch import nn

from ...core.backbone import Backbone
from .pointnet import PointNet


class SmallPointNet(Backbone):
    """A PointNet that trains in seconds on one core."""

    name = "pointnet-small"
    inputs = "points"
    gpus = 0.25
    supports_graph_capture = True
    defaults: ClassVar = {
        "points": 64,
        "sampling": "farthest",
        "steps": 2000,
        "batch_size": 32,
        "lr": 3e-3,
    }

    def build(self, outputs: int) -> nn.Module:
        from .fused.pointnet import FusedPointNet

        return FusedPointNet(outputs)


class PlainPointNet(SmallPointNet):
    """The network of pointnet-small in plain torch, to copy and edit."""

    name = "pointnet-plain"

    def build(self, outputs: int) -> nn.Module:
        return PointNet(outputs)


class FramesPointNet(SmallPointNet):
    """Two small PointNets, made rotation-equivariant by the cloud's principal axes."""

    name = "pointnet-frames"
    version = SmallPointNet.version + 2  # It consists of two of those networks.
    only_for = ("pointcloud",)
    representations = ("9d",)
    defaults: ClassVar = {**SmallPointNet.defaults, "points": 256, "steps": 4000}

    def build(self, outputs: int) -> nn.Module:
        from .frames import FramesNetwork

        return FramesNetwork()


class PointNet2(Backbone):
    """PointNet++ with multi-scale grouping, as in the RPMG paper."""

    name = "pointnet2-msg"
    inputs = "points"
    cpus = 4
    defaults: ClassVar = {
        "points": 1024,
        "sampling": "random",
        "steps": 30_000,
        "batch_size": 20,
        "lr": 1e-3,
    }

    def build(self, outputs: int) -> nn.Module:
        from .pointnet2 import PointNet2Network

        return PointNet2Network(outputs)
