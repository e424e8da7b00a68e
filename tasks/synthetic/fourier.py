"""The `fourier` task of Geist et al. (ICML 2024), in which the rotation is the network's input."""

import copy
import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ...layers import Representation
from ..backbones.mlp import initialize_lazy_layers
from ..core.capabilities import SupportsConstantBaseline, SupportsGraphCapture, SupportsPrediction
from ..core.config import DecayName, TrialConfig
from ..core.devices import to_device
from ..core.keys import Integer, Role, restrict_to
from ..core.metrics import Errors, Metric
from ..core.stages import Stage
from ..core.task import Dataset, Score, Task
from ..data.rotation_sampling import random_rotations
from ..data.splits import get_batch_indices

# Each split has a separate RNG stream. `stopping` is for early stopping, `validation` for searches.
_SIZES = {"train": 800, "stopping": 200, "validation": 200, "test": 1000}
_EPOCHS_PER_CHECK = 5
_MAX_MISS_COUNT = 10
_MAX_FLIPPED_W = 0.1  # `sign=augmented` negates only quaternions near the half-space's boundary.
_SIGN_MODES = ("half-space", "random", "augmented")


class FourierConfig(TrialConfig):
    decay: DecayName = "none"
    terms: Annotated[Integer, Field(ge=1, le=100), Role.TEST_SET] = 3
    sign: Annotated[str, restrict_to(*_SIGN_MODES), Role.METHOD] = "half-space"

    def get_ignored_keys(self) -> set[str]:
        keys = {"gradient", "loss"}
        return keys if self.representation == "quat" else keys | {"sign"}

    def get_method_label(self, representation: Representation) -> str:
        label = representation.label or representation.name
        return f"{label} ({self.sign})" if self.sign else label


class EarlyStoppingModel(nn.Module):
    """Predicts with the best weights so far.

    They are final once `_MAX_MISS_COUNT` consecutive checks show no improvement.
    """

    least_loss: Tensor
    misses: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.best = copy.deepcopy(network).requires_grad_(False)
        self.register_buffer("least_loss", torch.tensor(1e30))
        self.register_buffer("misses", torch.tensor(0))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.best(inputs)[:, 0]

    @torch.no_grad()
    def update_best(self, inputs: Tensor, targets: Tensor) -> None:
        loss = (self.network.eval()(inputs)[:, 0] - targets).square().mean()
        self.network.train()
        is_better = (loss < self.least_loss) & (self.misses < _MAX_MISS_COUNT)
        states = self.best.state_dict().values(), self.network.state_dict().values()
        for best, current in (*zip(*states, strict=True), (self.least_loss, loss)):
            best.copy_(torch.where(is_better, current, best))
        self.misses.add_(1).mul_(~is_better)


class FourierTask(Task, SupportsPrediction, SupportsGraphCapture, SupportsConstantBaseline):
    """A random scalar function of an encoded rotation. Each seed has a different function."""

    name = "fourier"
    inputs = "arrays"
    default_backbone = "mlp-shallow"
    Config = FourierConfig
    metrics = (Metric("rmse", "Root mean square error", "squared", lambda e: np.sqrt(e.mean())),)
    ranked_by = "rmse"
    worst_errors = {"squared": 100.0}  # noqa: RUF012
    has_targets = False

    @classmethod
    def inspect(cls, config: Any, split: str) -> Dataset:
        return Dataset(cls.name, "series", True, {name: _SIZES[name] for name in ("train", split)})

    def build_model(self) -> nn.Module:
        network, shape = self.backbone.build(1), (self.representation.dim,)
        return EarlyStoppingModel(initialize_lazy_layers(network, shape, self.config.seed))

    def batches(self, stage: Stage, first_step: int) -> Iterator[tuple[Tensor, Tensor, bool]]:
        config, (all_inputs, all_targets) = self.config, self._samples["train"]
        count = len(all_inputs)
        size = min(config.batch_size, count)
        steps_per_epoch = count // size
        for epoch in itertools.count(first_step // steps_per_epoch):
            steps = range(epoch * steps_per_epoch, (epoch + 1) * steps_per_epoch)
            rows = np.stack([get_batch_indices(step, count, size, config.seed) for step in steps])
            indices = to_device(rows, self.device)
            inputs, targets = all_inputs[indices], all_targets[indices]
            if config.sign == "augmented":
                mask = np.random.default_rng([config.seed, epoch, 1]).random(rows.shape) < 0.5
                is_flipped = to_device(mask, self.device) & (inputs[..., 0] < _MAX_FLIPPED_W)
                inputs = torch.where(is_flipped[..., None], -inputs, inputs)
            for step, batch_inputs, batch_targets in zip(steps, inputs, targets, strict=True):
                is_check_step = step % (_EPOCHS_PER_CHECK * steps_per_epoch) == 0
                if step >= first_step:
                    yield batch_inputs, batch_targets, is_check_step or step + 1 == config.steps

    def loss(self, model: EarlyStoppingModel, batch: tuple[Any, ...], score: Score) -> Tensor:
        inputs, targets, is_check_step = batch
        if is_check_step:
            model.update_best(*self._samples["stopping"])
        return nn.functional.mse_loss(model.network(inputs)[:, 0].float(), targets)

    def evaluate(self, model: Any) -> Errors:
        inputs, targets = self._samples[self.split]
        squared = (model(inputs) - targets).square().cpu().numpy()
        return Errors([*map(str, range(len(targets)))], {"squared": squared})

    def evaluate_constant_baseline(self, model: nn.Module, stage: Stage) -> Errors:
        return self.evaluate(lambda inputs: 0)

    def read_input(self, source: Any) -> Tensor:
        return self._encode(super().read_input(source)[None], np.random.default_rng(0))[0]

    @cached_property
    def _samples(self) -> dict[str, tuple[Tensor, Tensor]]:
        """The inputs and targets of each split, standardized by the training targets."""
        samples = {}
        for stream, (split, count) in enumerate(_SIZES.items(), 1):
            rng = np.random.default_rng([self.config.seed, stream])
            rotations = random_rotations("haar", count, rng)
            samples[split] = self._encode(rotations, rng), _evaluate_series(rotations, self.config)
        std, mean = torch.std_mean(samples["train"][1])
        return {
            split: (inputs.to(self.device), ((targets - mean) / std).float().to(self.device))
            for split, (inputs, targets) in samples.items()
        }

    def _encode(self, rotations: Tensor, rng: np.random.Generator) -> Tensor:
        encoded = self.representation.encode(rotations)
        if not self.config.sign:
            return encoded
        is_random = self.config.sign == "random"
        signs = torch.from_numpy(rng.standard_normal((len(encoded), 1))) if is_random else 1
        return torch.where(encoded[:, :1] * signs < 0, -encoded, encoded)


def _evaluate_series(rotations: Tensor, config: Any) -> Tensor:
    """Return Σ aₖ cos kπt + bₖ sin kπt, where t is the output of an untrained 9-50-1 network."""
    rng = np.random.default_rng([config.seed, 0, config.terms])

    def apply_layer(x: np.ndarray, outputs: int) -> np.ndarray:
        weights = rng.uniform(-1, 1, (x.shape[1] + 1, outputs)) / np.sqrt(x.shape[1])
        return x @ weights[1:] + weights[0]

    t = apply_layer(apply_layer(rotations.flatten(1).double().numpy(), 50).clip(min=0), 1)
    phases = np.pi * t * np.arange(1, config.terms + 1)
    a, b = rng.normal(size=(2, config.terms))
    return torch.from_numpy(np.cos(phases) @ a + np.sin(phases) @ b)
