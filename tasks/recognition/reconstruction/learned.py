"""A GenRe-style reconstruction: depth, then a completed spherical map, then voxels.

It follows Zhang et al., "Learning to Reconstruct Shapes from Unseen Classes" (NeurIPS 2018).
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..data.images import MaskedImage
from ..spherical.transforms import build_sphere_grid
from .unet import build_resnet18_unet, build_voxel_unet
from .volume import compute_voxel_centers

_CORNER_RADIUS = math.sqrt(3) / 2
_TRUNCATION_DISTANCE = 0.125
"""The distance from a surface at which a voxel channel saturates."""


class Sketch(NamedTuple):
    """A 2.5D sketch. `depth_range` (batch, 2) holds z at the farthest and nearest visible point."""

    relative_depth: Tensor  # It is 0 at the farthest point and 1 at the nearest.
    normals: Tensor
    silhouette: Tensor
    depth_range: Tensor

    @property
    def depth(self) -> Tensor:
        far, near = self.depth_range.T[..., None, None]
        return far + self.relative_depth * (near - far)


class DepthNetwork(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.unet = build_resnet18_unet(2, 5, width)
        self.depth_range = nn.Linear(8 * width, 2)

    def forward(self, gray: Tensor, mask: Tensor) -> Sketch:
        levels = self.unet.encode(torch.stack([gray / 127.5 - 1, mask.float()], 1))
        maps = self.unet.decode(levels)
        depth_range = self.depth_range(levels[-1].mean((2, 3)))
        return Sketch(maps[:, 0], maps[:, 1:4].movedim(1, -1), maps[:, 4], depth_range)


class SphereNetwork(nn.Module):
    """A U-Net that inpaints partial radius maps of shape (batch, β, α)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.unet = build_resnet18_unet(1, 1, width)

    def forward(self, radii: Tensor) -> Tensor:
        margin = radii.shape[-1] // 8
        wrapped = functional.pad(radii[:, None], (margin, margin, 0, 0), "circular")
        padded = functional.pad(wrapped, (0, 0, margin, margin), "replicate")
        return self.unet(padded)[:, 0, margin:-margin, margin:-margin]


class Projections(nn.Module):
    """Fixed projections between depth images, voxels, and radius maps about the cube's center."""

    centers: Tensor
    ray_radii: Tensor
    ray_voxels: Tensor
    voxel_radii: Tensor
    voxel_cells: Tensor

    def __init__(self, voxels: int) -> None:
        super().__init__()
        centers = compute_voxel_centers(voxels)
        steps = _CORNER_RADIUS * (centers + 0.5)
        samples = build_sphere_grid(voxels // 2)[:, :, None] * steps[:, None]
        indices = np.moveaxis(np.floor(voxels * (samples + 0.5)).astype(np.int64), -1, 0)
        x, y, z = np.meshgrid(centers, centers, centers, indexing="ij")
        radii = np.sqrt(x**2 + y**2 + z**2)
        rings = (np.arccos(z / radii) / np.pi * voxels).astype(np.int64)
        meridians = np.rint(np.arctan2(y, x) / (2 * np.pi) * voxels).astype(np.int64) % voxels
        tables = {
            "centers": centers.astype(np.float32),
            "ray_radii": (steps * (np.abs(samples) < 0.5).all(-1)).astype(np.float32),
            "ray_voxels": np.ravel_multi_index(tuple(indices), radii.shape, mode="clip"),
            "voxel_radii": radii.astype(np.float32),
            "voxel_cells": rings * voxels + meridians,
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.as_tensor(table), persistent=False)

    def depth_to_distances(self, depth: Tensor, mask: Tensor) -> Tensor:
        """Return each voxel's distance behind the visible surface, or −∞ outside `mask`."""
        nearest = functional.max_pool2d(depth.masked_fill(~mask, -math.inf), 2)
        return nearest.flip(1).mT[..., None] - self.centers

    def solid_to_radii(self, solid: Tensor) -> Tensor:
        """Return the radius of the outermost solid voxel in each direction, or 0."""
        return (solid.flatten(1)[:, self.ray_voxels] * self.ray_radii).amax(-1)

    def radii_to_distances(self, radii: Tensor) -> Tensor:
        """Return each voxel's radial distance inside the radius map `radii`."""
        return radii.flatten(1)[:, self.voxel_cells] - self.voxel_radii


class Reconstructor(nn.Module):
    """The reconstruction network, from images of side 2 × `voxels` to volumes of side `voxels`."""

    def __init__(self, voxels: int, width: int, solid_above: float | None) -> None:
        super().__init__()
        self.voxels, self.solid_above = voxels, solid_above
        self.projections = Projections(voxels)
        self.depth = DepthNetwork(width)
        self.sphere = SphereNetwork(width)
        self.voxel = build_voxel_unet(2, max(8, 20 * width // 64), voxels)

    def predict_visible_surface(self, gray: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the predicted depth as signed voxel distances and as a partial radius map."""
        distances = self.projections.depth_to_distances(self.depth(gray, mask).depth, mask)
        return distances, self.projections.solid_to_radii(distances.abs() < 1 / self.voxels)

    def build_voxel_input(self, gray: Tensor, mask: Tensor) -> Tensor:
        depth_distances, partial_radii = self.predict_visible_surface(gray, mask)
        radial_distances = self.projections.radii_to_distances(self.sphere(partial_radii))
        distances = torch.stack([depth_distances, radial_distances], 1)
        return (distances / _TRUNCATION_DISTANCE).clamp(-1, 1)

    def forward(self, gray: Tensor, mask: Tensor) -> Tensor:
        """Return occupancy logits of shape (batch, x, y, z)."""
        return self.voxel(self.build_voxel_input(gray, mask))[:, 0]

    @torch.no_grad()
    def predict_solid(self, image: MaskedImage) -> np.ndarray:
        """Return the occupancy of one image. It is unbatched, so no other image affects it."""
        device = self.projections.centers.device
        logits = self(*(torch.tensor(array, device=device)[None] for array in image))
        probabilities = logits[0].sigmoid().cpu().numpy()
        return probabilities > (self.solid_above or find_best_threshold(probabilities))


def find_best_threshold(probabilities: np.ndarray) -> float:
    """Return the occupancy threshold that maximizes the expected IoU under `probabilities`.

    A fixed threshold erases a thin shape, whose probability is spread over its possible depths.
    """
    ranked = np.sort(probabilities, axis=None)[::-1].astype(np.float64)
    intersections = ranked.cumsum()
    unions = np.arange(1, len(ranked) + 1) + intersections[-1] - intersections
    best_iou = (intersections / unions).max()
    # Adding a voxel raises the expected IoU if and only if its odds exceed that IoU.
    return float(best_iou / (1 + best_iou))
