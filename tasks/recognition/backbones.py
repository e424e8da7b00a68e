"""Backbones for grayscale images. `build(0)` returns a network that outputs pooled features."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import nn

from ..backbones.images.timm_models import create_timm_model, hash_pretrained_weights
from ..core.backbone import Backbone


class GrayBackbone(Backbone):
    inputs = "grey"
    timm_name: ClassVar[str]

    def build(self, outputs: int) -> nn.Module:
        return create_timm_model(self.timm_name, outputs, pretrained=False, channels=1)

    def fingerprint(self, config: Any) -> str | None:
        return hash_pretrained_weights(self.timm_name) if config.pretrained else None

    def load_pretrained(self, network: nn.Module, config: Any) -> None:
        pretrained = create_timm_model(self.timm_name, 0, pretrained=True, channels=1)
        network.load_state_dict(pretrained.state_dict())


class GrayResNet18(GrayBackbone):
    """timm's ResNet18, with the hyperparameters of the full-size system."""

    name = "resnet18-grey"
    timm_name = "resnet18.a1_in1k"
    cpus = 4


class TinyGrayResNet(GrayBackbone):
    """A tiny ResNet, with defaults under which the full system trains in minutes on one core."""

    name = "resnet-tiny-grey"
    timm_name = "test_resnet"
    gpus = 0.25
    defaults: ClassVar[Mapping[str, Any]] = {
        "image_size": 32,
        "voxels": 32,
        "reconstruction_shapes": 150,
        "reconstruction_width": 8,
        "reconstruction_batch": 8,
        "depth_steps": 1000,
        "depth_lr": 0.01,
        "completion_steps": 300,
        "completion_lr": 0.01,
        "spherical_size": "tiny",
        "bandwidth": 16,
        "spherical_epochs": 60,
        "spherical_decay": 45,
        "object_bandwidth": 2,
        "object_epochs": 12,
        "object_batch": 4,
        "object_lr": 0.01,
        "object_decay": 9,
        "view_rings": 3,
        "view_azimuths": 8,
        "view_rolls": 4,
        "views_epochs": 2,
        "views_batch": 32,
        "views_lr": 0.03,
        "views_decay": 1.5,
        "image_epochs": 200,
        "image_batch": 32,
        "image_lr": 0.03,
        "image_decay": 150,
    }
