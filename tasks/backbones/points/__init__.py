"""The backbones for point clouds."""

from .backbones import FramesPointNet, PlainPointNet, PointNet2, SmallPointNet

__all__ = ["FramesPointNet", "PlainPointNet", "PointNet2", "SmallPointNet"]
