"""A training stage for one module of the model, whose result is shared between trials."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ..core.devices import to_device
from ..core.stages import Recipe, Shared, Stage
from ..data.caching import compute_fingerprint
from ..data.parallel import map_in_threads
from .config import BRANCH_KEYS, RecognitionConfig
from .model import create_rng, seed_torch

Item = TypeVar("Item")
Result = TypeVar("Result")
Batch = tuple[np.ndarray | Tensor, ...]


def map_on_trial_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Run `map_in_threads` with the trial's thread count."""
    return map_in_threads(work, items, torch.get_num_threads())


@dataclass(frozen=True)
class Budget:
    """A stage's step count, batch size and optimizer settings. Its repr is part of a cache key."""

    steps: int
    batch: int
    recipe: Recipe
    drops: float = 0
    """How often the learning rate is divided by ten during the stage. It may be fractional."""

    @classmethod
    def from_branch(cls, config: RecognitionConfig, branch: str, example_count: int) -> Self:
        epochs, batch_size, lr, decay = (getattr(config, f"{branch}_{key}") for key in BRANCH_KEYS)
        batch_size = min(batch_size, example_count)
        steps = math.ceil(epochs * example_count / batch_size)
        return cls(steps, batch_size, Recipe.of(config, lr=lr), epochs / decay if decay else decay)


class TrainingSet(NamedTuple):
    size: int
    load_batch: Callable[[np.ndarray, np.random.Generator], Batch]
    """Maps indices below `size` to the arguments of the stage's loss."""


@dataclass(frozen=True)
class ModuleStage:
    name: str
    module: nn.Module
    budget: Budget
    seed: int
    depends_on: object
    """Plain values that identify the module's architecture, initial weights and training data."""
    prepare: Callable[[], TrainingSet]
    """It is called only if the stage is trained, and only after the earlier stages."""
    loss: Callable[..., Tensor]

    def compute_key(self, precision: str) -> str:
        numerics = precision, next(self.module.parameters()).device.type, torch.get_num_threads()
        return compute_fingerprint(self.name, self.budget, self.seed, self.depends_on, numerics)

    def build_stage(self, precision: str) -> Stage:
        stage = self.budget.recipe.stage(self.name, self.budget.steps, self.module.parameters())

        def compute_lr_factor(progress: float) -> float:
            return stage.lr_factor(progress) * 0.1 ** int(progress * self.budget.drops + 1e-9)

        shared = Shared(self.compute_key(precision), self.module)
        return replace(stage, lr_factor=compute_lr_factor, evaluations=0, shared=shared)

    def iterate_batches(self, first_step: int, device: torch.device) -> Iterator[list[Tensor]]:
        """Yield batches from concatenated shuffled epochs, so that every batch is full."""
        training_set, size = self.prepare(), self.budget.batch
        epochs = (
            create_rng(self.seed, self.name, "epoch", epoch).permutation(training_set.size)
            for epoch in itertools.count()
        )
        order = itertools.islice(itertools.chain.from_iterable(epochs), first_step * size, None)
        self.module.train()

        def load_batch(request: tuple[int, np.ndarray]) -> list[Tensor]:
            step, indices = request
            arrays = training_set.load_batch(indices, create_rng(self.seed, self.name, step))
            return [to_device(array, device) for array in arrays]

        requests = ((step, np.fromiter(order, int, size)) for step in itertools.count(first_step))
        map_batches = map if device.type == "cpu" else map_on_trial_threads  # Threads prefetch.
        for step, tensors in enumerate(map_batches(load_batch, requests), first_step):
            seed_torch(self.seed, self.name, step)  # A plugin's backbone may use dropout.
            yield tensors
