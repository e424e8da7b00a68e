"""The three stages of the learned reconstruction. Each freezes the earlier stages' networks."""

from collections import deque
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from ..core.stages import Recipe
from .config import RecognitionConfig
from .model import RECONSTRUCTION_SEED
from .module_stage import Budget, ModuleStage, TrainingSet, map_on_trial_threads
from .reconstruction.dataset import VIEWS_PER_SHAPE, ReconstructionDataset
from .reconstruction.learned import Reconstructor

_RANGE_WEIGHT = 5
"""The depth range varies far less than the other targets, so unweighted it is learned last."""


def build_reconstruction_stages(
    config: RecognitionConfig, network: Reconstructor
) -> dict[str, ModuleStage]:
    dataset = ReconstructionDataset(config)

    def prepare(target_fields: tuple[str, ...]) -> TrainingSet:
        network.eval()
        # Render every mesh in parallel now, to fill the cache.
        deque(map_on_trial_threads(dataset.load_views, dataset.train_names), maxlen=0)
        size = len(dataset.train_names) * VIEWS_PER_SHAPE
        return TrainingSet(size, partial(dataset.load_batch, target_fields))

    def compute_depth_loss(gray: Tensor, mask: Tensor, depth: Tensor, normals: Tensor) -> Tensor:
        # Clamping to the cube also keeps the range finite for an image with no foreground.
        depth = depth.float().clamp(-0.5, 0.5)
        far = depth.masked_fill(~mask, 0.5).amin((1, 2), keepdim=True)
        near = depth.masked_fill(~mask, -0.5).amax((1, 2), keepdim=True)
        sketch = network.depth(gray, mask)
        pixel_loss = (sketch.relative_depth - (depth - far) / (near - far).clamp(min=1e-3)).square()
        pixel_loss = pixel_loss + (sketch.normals - normals).square().mean(-1)
        depth_range = torch.cat([far, near], 1)[..., 0]
        return (
            pixel_loss.where(mask, 0).sum() / mask.sum().clamp(min=1)
            + functional.mse_loss(sketch.silhouette, mask.float())
            + _RANGE_WEIGHT * functional.mse_loss(sketch.depth_range, depth_range)
        )

    def compute_sphere_loss(gray: Tensor, mask: Tensor, solid: Tensor) -> Tensor:
        with torch.no_grad():
            _, radii = network.predict_visible_surface(gray, mask)
        return functional.mse_loss(network.sphere(radii), network.projections.solid_to_radii(solid))

    def compute_voxel_loss(gray: Tensor, mask: Tensor, solid: Tensor) -> Tensor:
        with torch.no_grad():
            channels = network.build_voxel_input(gray, mask)
        logits = network.voxel(channels)[:, 0]
        return functional.binary_cross_entropy_with_logits(logits, solid.float())

    depth = Budget(config.depth_steps, config.reconstruction_batch, Recipe(config.depth_lr), 1.25)
    completion = replace(depth, steps=config.completion_steps, recipe=Recipe(config.completion_lr))
    depends_on: object = dataset.meshes.fingerprint, config.voxels, config.reconstruction_width
    stages = {}
    for name, module, budget, target_fields, loss in (
        ("depth", network.depth, depth, ("depth", "normals"), compute_depth_loss),
        ("sphere", network.sphere, completion, ("solid",), compute_sphere_loss),
        ("voxel", network.voxel, completion, ("solid",), compute_voxel_loss),
    ):
        load = partial(prepare, target_fields)
        stage = ModuleStage(name, module, budget, RECONSTRUCTION_SEED, depends_on, load, loss)
        stages[name] = stage
        depends_on = stage.compute_key(config.precision)
    return stages
