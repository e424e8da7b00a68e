"""The tasks on images, and their backbones."""

from ..backbones.images import MobileNetV2, PoseLstm, SmallCnn
from ..data.image_decoding import read_image
from .bop import BopTask
from .custom_images import CustomImagesTask
from .modelnet import ModelNetImagesTask
from .pascal import PascalTask
from .relocalization import RelocalizationTask

_TASKS = ModelNetImagesTask, PascalTask, RelocalizationTask, CustomImagesTask, BopTask
COMPONENTS = *_TASKS, SmallCnn, MobileNetV2, PoseLstm

__all__ = ["COMPONENTS", "read_image"]
