"""Discovery, parsing, generation and rendering of meshes and point files."""

from .directories import SPLITS, find_shapes
from .mesh import Mesh
from .reading import read_mesh, read_shape
from .rendering import Renderer, Views

__all__ = ["SPLITS", "Mesh", "Renderer", "Views", "find_shapes", "read_mesh", "read_shape"]
