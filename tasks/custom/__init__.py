"""Tasks on the user's data: `arrays` for an .npz file, and `from_torch` for torch Datasets."""

from ..backbones.mlp import Mlp, NarrowMlp, ShallowMlp, WideMlp
from .arrays import ArraysTask
from .torch_task import from_torch

COMPONENTS = ArraysTask, Mlp, NarrowMlp, WideMlp, ShallowMlp

__all__ = ["from_torch"]
