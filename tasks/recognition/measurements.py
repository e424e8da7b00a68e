"""Measurements of a trained model other than accuracy: invariance, reconstruction and cost."""

import itertools
import statistics
import time

import numpy as np
import torch
from torch import Tensor, nn

from ..core.metrics import Errors
from .data.collection import Collection, Sample, get_class_name
from .data.images import MaskedImage
from .data.split import Split
from .inference import build_branch_inputs, collate_inputs
from .model import Recognizer
from .module_stage import map_on_trial_threads
from .reconstruction.dataset import ReconstructionDataset
from .reconstruction.sources import Reconstruction, VolumeSource
from .reconstruction.volume import compute_chamfer_distance, compute_iou, inflate_silhouette

_INVARIANCE_DEGREES = (30, 60, 90, 120, 150)
_EVAL_VIEWS_PER_SHAPE = 4
_TIMED_PASS_COUNT = 5


@torch.no_grad()
def measure_model(model: Recognizer, data: Split, source: VolumeSource | None) -> dict[str, Errors]:
    """Return the measurements that apply to the model, by their split name in the errors table."""
    model.eval()
    splits, usable = {}, data.train
    if source:
        samples = data.train + data.eval_samples
        empty = [sample.name for sample in samples if Reconstruction(source, sample).is_empty]
        splits["empty"] = Errors(empty, {"empty": np.ones(len(empty))})
        usable = [sample for sample in usable if sample.name not in empty]
        if "spherical" in model.config.trained_branches:
            splits["invariance"] = _measure_invariance(model, source, usable)
        if model.config.reconstruction == "learned":
            splits["reconstruction"] = _evaluate_reconstruction(model)
    return splits | {"modules": _profile_modules(model, data.collection, source, usable[0])}


def _measure_invariance(model: Recognizer, source: VolumeSource, samples: list[Sample]) -> Errors:
    """Return spherical features of one rotated reconstruction, and of another class for scale."""
    from scipy.spatial.transform import Rotation

    surfaces = {"upright": Reconstruction(source, samples[0]).surface}
    for axis, degrees in itertools.product("xyz", _INVARIANCE_DEGREES):
        rotation = Rotation.from_euler(axis, degrees, degrees=True).as_matrix()
        surfaces[f"{axis} {degrees}"] = surfaces["upright"].rotate(rotation)
    if get_class_name(samples[-1].object_id) != get_class_name(samples[0].object_id):
        surfaces["other class"] = Reconstruction(source, samples[-1]).surface
    maps = (surface.compute_spherical_maps(model.config.bandwidth) for surface in surfaces.values())
    tensors = (torch.as_tensor(array[None], device=model.is_trained.device) for array in maps)
    features = torch.cat(list(map(model.spherical.extract_features, tensors))).cpu().numpy()
    return Errors(list(surfaces), {f"feature_{i:03}": row for i, row in enumerate(features.T)})


def _evaluate_reconstruction(model: Recognizer) -> Errors:
    """Score the network on held-out meshes, and silhouette inflation on the same images."""
    dataset = ReconstructionDataset(model.config)

    def score_view(key: tuple[str, int]) -> dict[str, float]:
        example = dataset.load_example(*key)
        image = MaskedImage(example["grey"], example["mask"])
        predicted = model.reconstructor.predict_solid(image)
        solids = {"learned": predicted, "inflation": inflate_silhouette(image.mask)}
        return {
            f"{name}_{source}": metric(solid, example["solid"])
            for name, metric in (("iou", compute_iou), ("chamfer", compute_chamfer_distance))
            for source, solid in solids.items()
        }

    keys = list(itertools.product(dataset.eval_names, range(_EVAL_VIEWS_PER_SHAPE)))
    rows = list(map_on_trial_threads(score_view, keys))
    return _rows_to_errors([f"{name}/{view}" for name, view in keys], rows)


def _profile_modules(
    model: Recognizer, collection: Collection, source: VolumeSource | None, sample: Sample
) -> Errors:
    config, device = model.config, model.is_trained.device
    inputs = collate_inputs([build_branch_inputs(config, collection, source, sample)], device)
    arguments: dict[str, list[Tensor]] = {}
    if config.reconstruction == "learned":
        image = collection.load_image(sample, 2 * config.voxels)
        arguments["reconstructor"] = [torch.tensor(array, device=device)[None] for array in image]
    arguments |= {branch: [inputs[branch]] for branch in config.trained_branches}
    if "object" in inputs:
        arguments["object"].append(model.spherical.extract_features(inputs["spherical"]))
    if config.fits_selection:
        renders = inputs["views"]
        arguments["selection"] = [model.views.extract_features(renders), model.views(renders)]
    costs = [_profile_module(model.get_submodule(name), arguments[name]) for name in arguments]
    return _rows_to_errors(list(arguments), costs)


def _profile_module(module: nn.Module, arguments: list[Tensor]) -> dict[str, float]:
    """Return the cost of one sample. Activations are the tensors saved for the backward pass."""
    saved: dict[int, torch.UntypedStorage] = {}

    def save(tensor: Tensor) -> None:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(save, lambda tensor: tensor):
        module(*arguments)
    for parameter in module.parameters():
        saved.pop(parameter.untyped_storage().data_ptr(), None)
    seconds = [_time_forward(module, arguments) for _ in range(_TIMED_PASS_COUNT)]
    return {
        "parameters": sum(parameter.numel() for parameter in module.parameters()),
        "forward_ms": 1000 * statistics.median(seconds),
        "weights_mib": sum(parameter.nbytes for parameter in module.parameters()) / 2**20,
        "activations_mib": sum(storage.nbytes() for storage in saved.values()) / 2**20,
    }


def _time_forward(module: nn.Module, arguments: list[Tensor]) -> float:
    device = arguments[0].device
    synchronize = torch.get_device_module(device).synchronize
    synchronize(device)
    start = time.perf_counter()
    module(*arguments)
    synchronize(device)
    return time.perf_counter() - start


def _rows_to_errors(samples: list[str], rows: list[dict[str, float]]) -> Errors:
    return Errors(samples, {key: np.array([row[key] for row in rows], float) for key in rows[0]})
