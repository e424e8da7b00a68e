"""The point cloud tasks, with their backbones and losses."""

from ..backbones.points import FramesPointNet, PlainPointNet, PointNet2, SmallPointNet
from .self_supervised import Chamfer, SelfSupervisedTask
from .supervised import Flow, PointCloudTask
from .unit_vector import UnitVectorTask

COMPONENTS = (
    *(PointCloudTask, SelfSupervisedTask, UnitVectorTask),
    *(SmallPointNet, PlainPointNet, FramesPointNet, PointNet2),
    *(Flow, Chamfer),
)

__all__ = ["COMPONENTS", "PointCloudTask", "PointNet2", "SmallPointNet"]
