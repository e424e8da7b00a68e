"""The training stages of a trial, in order."""

import itertools
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ...layers.errors import InputError
from ..core.devices import disable_autocast
from ..core.stages import Recipe
from .data.collection import Sample, format_names
from .data.images import build_camera_grid
from .data.split import Split, split_holdout
from .model import Recognizer, build_eval_cameras, build_object_cameras, rotate_in_plane
from .module_stage import Batch, Budget, ModuleStage, TrainingSet, map_on_trial_threads
from .reconstruction import sources
from .reconstruction.sources import Reconstruction
from .reconstruction_stages import build_reconstruction_stages

InputLoader = Callable[[Reconstruction], np.ndarray]
"""A function that loads a branch's input from a reconstruction."""


class StagePlan:
    """The stages that train `model`, by name. They read only the training samples of `split`."""

    def __init__(self, model: Recognizer, split: Split) -> None:
        self.model, self.split = model, split
        self.config = config = model.config
        self.stages: dict[str, ModuleStage] = {}
        self._trunk_key = config.pretrained, config.image_size
        self._load_maps = partial(Reconstruction.load_maps, bandwidth=config.bandwidth)
        if config.reconstruction == "learned":
            self.stages = build_reconstruction_stages(config, model.reconstructor)
            self._source_key = f"{self._compute_key('voxel')} {config.solid_above}"
        elif config.needs_reconstruction:
            self._source_key = self.source.key
        if "spherical" in config.trained_branches:
            self._add_spherical_stage()
        if "object" in config.trained_branches:
            self._add_object_stage()
        if "views" in config.trained_branches:
            self._add_views_stage("views", model.views, split.train)
        if config.fits_selection:
            self._add_selection_stages()
        if "image" in config.trained_branches:
            self._add_image_stage()

    @cached_property
    def source(self) -> sources.VolumeSource:
        """The reconstruction method. Access a learned one only after its stages are trained."""
        if self.config.reconstruction == "learned":
            return sources.build_learned_source(self.model.reconstructor, self.split.collection)
        return sources.build_untrained_source(self.config, self.split.collection)

    def _add_spherical_stage(self) -> None:
        def prepare() -> TrainingSet:
            samples = self._prefetch_nonempty(self.split.train, self._load_maps)
            return self._build_training_set(samples, self._load_maps)

        budget = Budget.from_branch(self.config, "spherical", len(self.split.train))
        depends_on = self._source_key, self.config.spherical_size, self.config.bandwidth
        self._add_stage("spherical", self.model.spherical, budget, depends_on, prepare)

    def _add_object_stage(self) -> None:
        load = self._make_render_loader(build_object_cameras(self.config))

        def prepare() -> TrainingSet:
            samples = self._prefetch_nonempty(self.split.train, load)
            size, load_renders = self._build_training_set(samples, load)
            features = self._extract_features(self.model.spherical, samples, self._load_maps)
            features = features.cpu()  # Indexing a GPU tensor would synchronize the device.
            return TrainingSet(size, lambda rows, rng: (*load_renders(rows, rng), features[rows]))

        def compute_loss(renders: Tensor, labels: Tensor, features: Tensor) -> Tensor:
            return cross_entropy(self.model.object(renders, features), labels)

        budget = Budget.from_branch(self.config, "object", len(self.split.train))
        depends_on = self._compute_key("spherical"), self._trunk_key, self.config.object_bandwidth
        self._add_stage("object", self.model.object, budget, depends_on, prepare, compute_loss)

    def _add_views_stage(self, name: str, module: nn.Module, samples: list[Sample]) -> None:
        """Add a stage in which every render of every sample's reconstruction is an example."""
        config = self.config
        grid = config.view_rings, config.view_azimuths, config.view_rolls
        cameras = build_camera_grid(*grid)
        load = self._make_render_loader(cameras)

        def prepare() -> TrainingSet:
            usable = self._prefetch_nonempty(samples, load)
            labels = self.split.labels(usable)

            def load_batch(indices: np.ndarray, rng: np.random.Generator) -> Batch:
                rows, views = np.divmod(indices, len(cameras))
                batch = np.empty((len(rows), config.image_size, config.image_size), np.uint8)
                for row in np.unique(rows):
                    renders = load(Reconstruction(self.source, usable[row]))
                    batch[rows == row] = renders[views[rows == row]]
                return batch, labels[rows]

            return TrainingSet(len(usable) * len(cameras), load_batch)

        budget = Budget.from_branch(config, "views", len(samples) * len(cameras))
        depends_on = self._source_key, self._trunk_key, grid, [sample.name for sample in samples]
        self._add_stage(name, module, budget, depends_on, prepare)

    def _add_selection_stages(self) -> None:
        """Train `partial_views` on 80% of the objects, and the view selection on the others."""
        config, model = self.config, self.model
        by_id = {sample.object_id: sample for sample in self.split.train}
        train_ids, held_out_ids = split_holdout(by_id, config.seed, "selection")
        self._add_views_stage("partial views", model.partial_views, [by_id[i] for i in train_ids])
        load = self._make_render_loader(build_eval_cameras(config))

        @torch.no_grad()
        def prepare() -> TrainingSet:
            samples = self._prefetch_nonempty([by_id[i] for i in held_out_ids], load)
            features = self._extract_features(model.partial_views, samples, load)
            full_batch = features, model.partial_views.linear(features), self.split.labels(samples)
            return TrainingSet(1, lambda indices, rng: full_batch)

        def compute_loss(features: Tensor, view_logits: Tensor, labels: Tensor) -> Tensor:
            selected = model.selection(features, view_logits).values()
            return torch.stack([cross_entropy(logits, labels) for logits in selected]).sum()

        budget = Budget(config.selection_steps, 1, Recipe(config.selection_lr))
        depends_on = self._compute_key("partial views")
        self._add_stage("selection", model.selection, budget, depends_on, prepare, compute_loss)

    def _add_image_stage(self) -> None:
        config, samples = self.config, self.split.train
        angle_count = max(1, config.turns)

        def prepare() -> TrainingSet:
            load = partial(self.split.collection.load_image, size=config.image_size)
            images = np.stack([image.gray for image in map_on_trial_threads(load, samples)])
            labels = self.split.labels(samples)

            def load_batch(indices: np.ndarray, rng: np.random.Generator) -> Batch:
                angles = 2 * np.pi * rng.integers(angle_count, size=len(indices)) / angle_count
                return images[indices], angles.astype(np.float32), labels[indices]

            return TrainingSet(len(samples), load_batch)

        def compute_loss(images: Tensor, angles: Tensor, labels: Tensor) -> Tensor:
            with disable_autocast(images.device):
                rotated = rotate_in_plane(images, angles)
            return cross_entropy(self.model.image(rotated), labels)

        budget = Budget.from_branch(config, "image", len(samples))
        depends_on = self._trunk_key, config.turns
        self._add_stage("image", self.model.image, budget, depends_on, prepare, compute_loss)

    def _add_stage(
        self,
        name: str,
        module: nn.Module,
        budget: Budget,
        depends_on: object,
        prepare: Callable[[], TrainingSet],
        loss: Callable[..., Tensor] | None = None,
    ) -> None:
        loss = loss or (lambda inputs, labels: cross_entropy(module(inputs), labels))
        key = self.split.train_fingerprint, depends_on
        self.stages[name] = ModuleStage(name, module, budget, self.config.seed, key, prepare, loss)

    def _compute_key(self, stage_name: str) -> str:
        return self.stages[stage_name].compute_key(self.config.precision)

    def _make_render_loader(self, cameras: np.ndarray) -> InputLoader:
        return partial(Reconstruction.load_renders, cameras=cameras, size=self.config.image_size)

    def _prefetch_nonempty(self, samples: list[Sample], load: InputLoader) -> list[Sample]:
        """Return the samples with a nonempty reconstruction, after caching their inputs."""
        source = self.source

        def prefetch(sample: Sample) -> bool:
            reconstruction = Reconstruction(source, sample)
            return not reconstruction.is_empty and load(reconstruction).size > 0

        usable = list(itertools.compress(samples, list(map_on_trial_threads(prefetch, samples))))
        if not usable:
            names = format_names([sample.name for sample in samples])
            raise InputError(
                f"reconstruction={self.config.reconstruction} is empty for all of {names}; "
                "train it longer or choose another reconstruction"
            )
        return usable

    def _build_training_set(self, samples: list[Sample], load: InputLoader) -> TrainingSet:
        """Return a training set with one (input, label) example per sample."""
        labels = self.split.labels(samples)

        def load_batch(indices: np.ndarray, rng: np.random.Generator) -> Batch:
            arrays = [load(Reconstruction(self.source, samples[index])) for index in indices]
            return np.stack(arrays), labels[indices]

        return TrainingSet(len(samples), load_batch)

    @torch.no_grad()
    def _extract_features(self, module: Any, samples: list[Sample], load: InputLoader) -> Tensor:
        module.eval()
        arrays = (load(Reconstruction(self.source, sample))[None] for sample in samples)
        tensors = (torch.tensor(array, device=self.model.is_trained.device) for array in arrays)
        return torch.cat([module.extract_features(tensor) for tensor in tensors])
