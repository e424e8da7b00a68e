"""The small experiments from the literature that generate their data during training."""

from ..backbones.points.pair_pointnet import PairPointNet, SmallPairPointNet
from .fourier import FourierTask
from .regression import AutoencoderTask, WahbaTask

COMPONENTS = AutoencoderTask, WahbaTask, FourierTask, SmallPairPointNet, PairPointNet
