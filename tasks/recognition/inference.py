"""Inference: from samples to each branch's inputs and class probabilities."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .config import RecognitionConfig
from .data.collection import Collection, Sample
from .model import Recognizer, build_eval_cameras, build_object_cameras, list_readouts
from .module_stage import map_on_trial_threads
from .reconstruction.sources import Reconstruction, VolumeSource

BranchInputs = dict[str, np.ndarray]
_MAX_BATCH_SIZE = 8
_MAX_BATCH_PIXELS = 2**21


def build_branch_inputs(
    config: RecognitionConfig, collection: Collection, source: VolumeSource | None, sample: Sample
) -> BranchInputs:
    """Return the input of each branch. The 3D branches get none if the reconstruction is empty."""
    inputs, size = {}, config.image_size
    if "image" in config.trained_branches:
        inputs["image"] = collection.load_image(sample, size).gray
    if source and not (reconstruction := Reconstruction(source, sample)).is_empty:
        if "spherical" in config.trained_branches:
            inputs["spherical"] = reconstruction.load_maps(config.bandwidth)
        if "object" in config.trained_branches:
            inputs["object"] = reconstruction.load_renders(build_object_cameras(config), size)
        if "views" in config.trained_branches:
            inputs["views"] = reconstruction.load_renders(build_eval_cameras(config), size)
    return inputs


def collate_inputs(batch: Sequence[BranchInputs], device: torch.device) -> dict[str, Tensor]:
    return {
        branch: torch.as_tensor(np.stack([inputs[branch] for inputs in batch]), device=device)
        for branch in batch[0]
    }


@torch.no_grad()
def predict_probabilities(
    model: Recognizer, collection: Collection, source: VolumeSource | None, samples: list[Sample]
) -> dict[str, np.ndarray]:
    """Return probabilities (samples, classes) by readout, with zeros where a readout abstains."""
    config, device = model.config, model.eval().is_trained.device
    shape = len(samples), len(collection.classes)
    probabilities = {name: np.zeros(shape) for name in list_readouts(config)}
    inputs = map_on_trial_threads(partial(build_branch_inputs, config, collection, source), samples)
    # A batch consists of consecutive samples that have inputs for the same branches.
    for branches, group in itertools.groupby(enumerate(inputs), lambda pair: list(pair[1])):
        if not branches:
            continue
        for first in group:
            pixel_count = sum(array.size for array in first[1].values())
            extra_count = min(_MAX_BATCH_SIZE - 1, _MAX_BATCH_PIXELS // pixel_count)
            rows, batch = zip(first, *itertools.islice(group, extra_count), strict=True)  # noqa: B031
            for name, logits in model(collate_inputs(batch, device)).items():
                probabilities[name][list(rows)] = logits.softmax(1).cpu().numpy()
    return probabilities
