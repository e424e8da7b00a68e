"""Networks that read RGB images (B, 3, H, W) in [0, 1]."""

from .cnn import MobileNetV2, SmallCnn
from .poselstm import PoseLstm
from .timm_models import TimmBackbone

__all__ = ["MobileNetV2", "PoseLstm", "SmallCnn", "TimmBackbone"]
