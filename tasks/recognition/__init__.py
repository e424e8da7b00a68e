"""Object recognition from novel views, after training on one view per object."""

from .backbones import GrayResNet18, TinyGrayResNet
from .task import RecognitionTask

COMPONENTS = (RecognitionTask, GrayResNet18, TinyGrayResNet)
