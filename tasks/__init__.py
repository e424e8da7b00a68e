"""Tasks wrap data and backbones behind one interface, which the one trainer drives."""

from ..layers.errors import InputError
from .core.backbone import Backbone
from .core.capabilities import (
    SupportsConstantBaseline,
    SupportsDataDiscovery,
    SupportsExtraSplits,
    SupportsInitialization,
    SupportsPrediction,
    SupportsPreviews,
)
from .core.config import TrialConfig
from .core.keys import Role
from .core.metrics import ANGLE_METRICS, Errors, Metric
from .core.stages import Recipe, Shared, Stage
from .core.task import Dataset, Regressor, Score, Task
from .custom import from_torch
from .data.meshes import read_shape
from .data.rotation_sampling import random_rotations

__all__ = [
    "ANGLE_METRICS",
    "Backbone",
    "Dataset",
    "Errors",
    "InputError",
    "Metric",
    "Recipe",
    "Regressor",
    "Role",
    "Score",
    "Shared",
    "Stage",
    "SupportsConstantBaseline",
    "SupportsDataDiscovery",
    "SupportsExtraSplits",
    "SupportsInitialization",
    "SupportsPrediction",
    "SupportsPreviews",
    "Task",
    "TrialConfig",
    "from_torch",
    "random_rotations",
    "read_shape",
]
