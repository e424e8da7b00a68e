"""The rotation-equivariant backbone `pointnet-frames`."""

import numpy as np
import pytest
import torch

from rotbench.sweeps import read_sweep
from rotbench.sweeps.plan import plan_sweep
from rotbench.tasks import random_rotations
from rotbench.tasks.backbones.points.frames import FramesNetwork

from ...harness.support import make_task, run_training


def test_prediction_is_rotation_equivariant():
    torch.manual_seed(0)
    network = FramesNetwork().double().eval()
    clouds = torch.randn(16, 80, 3).double() * torch.tensor([0.1, 0.2, 0.3])
    rotations = torch.linalg.qr(random_rotations("haar", 16, np.random.default_rng(0)).double()).Q
    rotations = rotations * rotations.det()[:, None, None]
    original = network(clouds).view(-1, 3, 3)
    rotated = network(clouds @ rotations.mT).view(-1, 3, 3)
    torch.testing.assert_close(rotated, rotations @ original, rtol=0, atol=1e-8)
    assert original.std(0).min() > 1e-3


@pytest.mark.slow
def test_training_converges_in_few_steps():
    outcome = run_training(make_task(backbone="pointnet-frames", points=64, steps=120))
    assert outcome.metrics["median_deg"] < 10


def test_sweep_skips_unsupported_representations():
    plan = plan_sweep(read_sweep("quick", ["backbone=pointnet-frames", "seed=0"]))
    assert {trial.config["representation"] for trial in plan.trials} == {"9d"}
    assert plan.notices == ["Left out 8 trial(s): pointnet-frames gives only 9d."]
