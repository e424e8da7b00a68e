"""Training stages: the optimizer and its learning rate schedule."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Shared:
    """Lets trials share a `Stage`: it is trained once per cache, and then loaded.

    Args:
        key: a hash of the settings and data that decide the stage's result, with the seed.
            The trainer adds the version of the code.
        module: holds all the state that the stage changes.
    """

    key: str
    module: nn.Module


@dataclass(frozen=True)
class Stage:
    """A training phase with one optimizer. `Recipe.stage` builds one from a trial's keys.

    Args:
        name: identifies the stage in `Task.batches`.
        steps: the number of batches that it trains on.
        optimizer: updates the parameters that the stage trains.
        lr_factor: maps the stage's progress in [0, 1) to a factor on the learning rates.
        evaluations: the number of evenly spaced evaluations, the last at the stage's end.
            A shared stage has none, and the last stage needs one.
        shared: lets other trials load its result.
        candidates: further steps to evaluate. The best is scored instead of the last model.
        clip: the maximum global gradient norm; 0 for no limit.
        follows_recipe: whether it obeys the keys of `Recipe`, which are otherwise refused.
    """

    name: str
    steps: int
    optimizer: torch.optim.Optimizer
    lr_factor: Callable[[float], float] = lambda progress: 1.0
    evaluations: int = 10
    shared: Shared | None = None
    candidates: Sequence[int] = ()
    clip: float = 0.0
    follows_recipe: bool = False


OPTIMIZERS: dict[str, type[torch.optim.Optimizer]] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": torch.optim.SGD,
}
DECAYS: dict[str, Callable[[float], float]] = {
    # The epsilon keeps a progress such as 0.3 from rounding down to the previous plateau.
    "tenths": lambda progress: 0.7 ** int(10 * progress + 1e-9),
    "thirds": lambda progress: 0.1 ** int(3 * progress + 1e-9),
    "fiftieth": lambda progress: 1.0 if progress < 0.02 else 0.1,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "linear": lambda progress: 1 - progress,
    "none": lambda progress: 1.0,
}
RECIPE_KEYS = ("optimizer", "weight_decay", "decay", "warmup", "clip")


@dataclass(frozen=True)
class Recipe:
    """The optimizer and schedule settings, for a task that builds custom stages.

    `Recipe.of(config).stage("train", config.steps, model.parameters())` is the default stage.

    Args:
        lr: the peak learning rate.
        optimizer: "adam", "adamw", or "sgd" with a momentum of 0.9, all from `torch.optim`.
        weight_decay: an L2 term, but decoupled under "adamw".
        decay: the learning rate schedule: "tenths", "thirds", "fiftieth", "cosine",
            "linear" or "none".
        warmup: the number of initial steps over which the rate also rises linearly.
        clip: the maximum global gradient norm; 0 for no limit.
        eps: Adam's ε.
    """

    lr: float
    optimizer: str = "adam"
    weight_decay: float = 0.0
    decay: str = "none"
    warmup: int = 0
    clip: float = 0.0
    eps: float = 1e-8

    @classmethod
    def of(cls, config: Any, **changes: Any) -> Self:
        """Return the recipe of a trial's `TrialConfig`, with `changes` applied."""
        return cls(**{key: getattr(config, key) for key in ("lr", *RECIPE_KEYS)} | changes)

    def stage(self, name: str, steps: int, parameters: Iterable[Tensor]) -> Stage:
        """Return a `Stage` that trains `parameters` for `steps` steps."""
        options: dict[str, Any] = {"lr": self.lr, "weight_decay": self.weight_decay, "fused": True}
        options |= {"momentum": 0.9} if self.optimizer == "sgd" else {"eps": self.eps}
        optimizer = OPTIMIZERS[self.optimizer](parameters, **options)

        def lr_factor(progress: float) -> float:
            warmup_factor = min(1.0, (round(progress * steps) + 1) / max(1, self.warmup))
            return warmup_factor * DECAYS[self.decay](progress)

        return Stage(name, steps, optimizer, lr_factor, clip=self.clip, follows_recipe=True)
