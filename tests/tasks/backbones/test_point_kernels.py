"""The Numba and Triton kernels of the point backbones match their torch implementations."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rotbench.tasks.backbones.points import neighbors, pair_pointnet


@given(st.integers(0, 999), st.integers(4, 70), st.integers(1, 80))
def test_numba_neighbor_search_matches_torch(seed, point_count, count):
    rng = np.random.default_rng(seed)
    clouds = torch.from_numpy(rng.standard_normal((3, point_count, 3), np.float32))
    clouds[:, -1] = clouds[:, 1]

    def find_indices():
        return (
            neighbors.sample_farthest_points(clouds, count),
            neighbors.query_ball(clouds[:, :3], clouds, 1.5, count),
            neighbors.find_nearest_points(clouds, 2 * clouds[:, 1:]),
        )

    actual = find_indices()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbors, "is_in_cpu_memory", lambda tensor: False)
        assert_close(actual, find_indices())


@pytest.mark.slow
def test_interpreted_triton_sampling_matches_numba():
    pytest.importorskip("triton")
    script = """
import torch
from rotbench.tasks.backbones.points import neighbors, neighbors_triton
clouds = torch.rand(2, 50, 3, generator=torch.manual_seed(0))
clouds[:, 9] = clouds[:, 4]
actual = neighbors_triton.sample_farthest_points(clouds.mT.contiguous(), 55)
assert torch.equal(actual, neighbors.sample_farthest_points(clouds, 55))"""
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_sparse_max_pool_gradient_matches_torch(monkeypatch):
    network, pairs = pair_pointnet.SmallPairPointNet().build(4), torch.randn(30, 100, 6)

    def compute_outputs_and_gradients():
        outputs = network(pairs)
        return outputs, torch.autograd.grad(outputs.square().sum(), list(network.parameters()))

    actual = compute_outputs_and_gradients()
    monkeypatch.setattr(pair_pointnet, "is_in_cpu_memory", lambda tensor: False)
    assert_close(actual, compute_outputs_and_gradients(), atol=1e-4, rtol=1e-4)
