"""The `flow` and `chamfer` losses, and the `self-supervised` and `unit-vector` tasks."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rotbench.tasks import random_rotations
from rotbench.tasks.pointcloud.self_supervised import Chamfer
from rotbench.tasks.pointcloud.supervised import Flow

from ...harness.support import make_task


@given(st.integers(0, 999))
def test_flow_and_chamfer_match_definitions(seed):
    rng = np.random.default_rng(seed)
    target, prediction = random_rotations("haar", 6, rng).view(2, 3, 3, 3)
    canonical = torch.from_numpy(rng.standard_normal((3, 20, 3), np.float32))
    clouds = canonical @ target.mT
    assert_close(
        Flow().forward(None, prediction, target, clouds),
        (canonical @ prediction.mT - clouds).square().mean((1, 2)),
    )
    squares = torch.cdist(clouds @ prediction, canonical).square()
    assert_close(
        Chamfer().forward(None, prediction, None, clouds, canonical),
        squares.amin(1).mean(1) + squares.amin(2).mean(1),
    )
    assert Chamfer().forward(None, target, None, clouds, canonical.flip(1)).max() < 1e-10


def test_self_supervised_batch_has_one_shape_and_no_label():
    task = make_task(task="self-supervised", shape="test_0003")
    rotated, canonical = next(task.batches(None, 0))
    assert_close(canonical, canonical[:1].expand_as(canonical))
    assert_close(rotated @ rotated.mT, canonical @ canonical.mT)
    assert (rotated - canonical).abs().mean() > 0.05


@pytest.mark.slow
def test_unit_vector_points_from_bottle_base_to_neck():
    def estimate_up_axis(clouds):
        centered = clouds - clouds.mean(1, keepdim=True)
        axis = torch.linalg.eigh(centered.mT @ centered).eigenvectors[..., -1]
        return axis * (centered @ axis[..., None]).pow(3).sum(1).sign()

    task = make_task(task="unit-vector", points=1024, sampling="random")
    assert np.median(task.evaluate(estimate_up_axis).values["angle_deg"]) < 3


def test_resampled_modelnet_is_y_up(real_data):
    data = str(real_data / "samples/modelnet40_normal_resampled")
    assert make_task(task="unit-vector", data=data)._up_axis == 1
