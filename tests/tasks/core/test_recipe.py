"""The optimizer and learning rate keys."""

import math

import pytest
import torch

from rotbench.harness.training.trainer import step_optimizer
from rotbench.tasks import Recipe

from ...harness.support import TINY_ARGUMENTS, invoke_cli, make_task, read_trials, run_training


@pytest.mark.parametrize(
    ("settings", "factors"),
    [
        ({"decay": "tenths"}, [1, 0.7**3, 0.7**9]),
        ({"decay": "thirds"}, [1, 1, 0.01]),
        ({"decay": "cosine"}, [1, *(math.cos(math.pi * t / 2) ** 2 for t in (0.3, 0.9))]),
        ({"decay": "linear"}, [1, 0.7, 0.1]),
        ({"warmup": 5}, [0.2, 0.8, 1]),
    ],
)
def test_lr_factor_follows_schedule(settings, factors):
    stage = Recipe(1.0, **settings).stage("train", 10, [torch.zeros(1)])
    assert [stage.lr_factor(step / 10) for step in (0, 3, 9)] == pytest.approx(factors)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"optimizer": "sgd"}, 2 - 0.1 * 4),
        ({"optimizer": "sgd", "clip": 1}, 2 - 0.1),
        ({"optimizer": "sgd", "weight_decay": 0.5}, 2 - 0.1 * 5),
        ({"optimizer": "adam", "weight_decay": 0.5}, 2 - 0.1),
        ({"optimizer": "adamw", "weight_decay": 0.5}, 2 * 0.95 - 0.1),
    ],
)
def test_optimizer_step_on_quadratic_loss(settings, expected):
    weight = torch.tensor([2.0], requires_grad=True)
    step_optimizer(Recipe(0.1, **settings).stage("train", 1, [weight]), weight.square().sum())
    assert weight.item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("task", [{"points": 16}, {"task": "images", "size": 16}])
@pytest.mark.slow(but="task0")
def test_each_recipe_key_changes_result(task):
    changes = {"optimizer": "sgd", "weight_decay": 1, "decay": "linear", "warmup": 9, "clip": 1e-9}
    settings = [{}, *({key: value} for key, value in changes.items())]
    means = {
        run_training(make_task(steps=2, **task, **overrides)).metrics["mean_deg"]
        for overrides in settings
    }
    assert len(means) == len(settings)


def test_recipe_key_is_rejected_for_task_with_custom_optimizer(tmp_path):
    invoke_cli("train", *TINY_ARGUMENTS, "optimizer=adamw", "--out", tmp_path, code=1)
    assert "would have no effect" in read_trials(tmp_path).error[0]
