"""Principal axes (PCA) of point clouds, and the coarse registration that aligns them."""

import torch
from torch import Tensor

from ....layers.backends import Kernel, get_device_constant
from ....layers.geometry.algebra import compute_top_eigenvector, matmul
from ....layers.geometry.rotations import build_orthonormal_frame
from ...core.devices import disable_autocast, multiply_exactly


def align_principal_axes(clouds: Tensor, canonical: Tensor) -> Tensor:
    """Return the rotations (B, 4, 3, 3) that map the axes of `canonical` to those of `clouds`."""
    axes, canonical_axes = compute_principal_axes(torch.stack([clouds, canonical]))
    frames = axes[:, None] * get_device_constant(build_axis_signs, axes)
    return matmul(frames, canonical_axes[:, None].mT)


def compute_principal_axes(clouds: Tensor) -> Tensor:
    """Return rotations (..., 3, 3) whose columns are the longest, shortest and middle axis."""
    with disable_autocast(clouds.device):
        centered = clouds - clouds.mean(-2, keepdim=True)
        moments = multiply_exactly(centered.mT, centered)
        return (_FRAME_KERNEL if _FRAME_KERNEL.can_run(moments) else _compute_frame)(moments)[0]


def _compute_frame(moments: Tensor) -> tuple[Tensor]:
    longest, shortest = compute_top_eigenvector(moments), compute_top_eigenvector(-moments)
    return (torch.stack(build_orthonormal_frame(longest, shortest), -1),)


def build_axis_signs() -> Tensor:
    """Return (4, 1, 3): the signs of the columns that keep a frame right-handed."""
    return torch.tensor([[[1.0, 1, 1]], [[1, -1, -1]], [[-1, 1, -1]], [[-1, -1, 1]]])


_FRAME_KERNEL = Kernel(_compute_frame, (3, 3))
