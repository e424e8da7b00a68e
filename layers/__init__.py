"""Rotation representations, gradients and losses for PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from .geometry.rotations import (
        geodesic_angle,
        intrinsic_euler_rad_to_matrix,
        matrix_to_intrinsic_euler_rad,
        matrix_to_quaternion,
        matrix_to_rotvec_rad,
        matrix_to_wxyz,
        matrix_to_xyzw,
        quaternion_to_matrix,
        rotvec_rad_to_matrix,
        wxyz_to_matrix,
        xyzw_to_matrix,
    )
    from .gradients import Context, Gradient
    from .keys import Key
    from .layer import Diagnostics, RotationLayer, SphereLayer
    from .losses import Loss
    from .representations import Representation
    from .symmetry import Symmetry

__all__ = [
    "Context",
    "Diagnostics",
    "Gradient",
    "InputError",
    "Key",
    "Loss",
    "Representation",
    "RotationLayer",
    "SphereLayer",
    "Symmetry",
    "geodesic_angle",
    "intrinsic_euler_rad_to_matrix",
    "matrix_to_intrinsic_euler_rad",
    "matrix_to_quaternion",
    "matrix_to_rotvec_rad",
    "matrix_to_wxyz",
    "matrix_to_xyzw",
    "quaternion_to_matrix",
    "rotvec_rad_to_matrix",
    "wxyz_to_matrix",
    "xyzw_to_matrix",
]


def __getattr__(name: str) -> Any:
    """Import an export on first use, so that importing `InputError` does not load torch."""
    if name in __all__:
        for module_name in (".geometry.rotations", ".keys", ".layer"):
            module = import_module(module_name, __name__)
            if hasattr(module, name):
                return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
