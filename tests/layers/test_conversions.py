"""Tests the conversions and `encode` against SciPy."""

import itertools

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

from rotbench import layers

from .support import build_autograd_layer, compute_gradient, every_representation

# All 180° rotations and gimbal locks about the axes, tiny angles, and random rotations.
EDGE_ROTATIONS = Rotation.concatenate(
    [
        Rotation.create_group("O"),
        Rotation.from_rotvec([[1e-9, 0, 0], [0, 1e-4, 1e-4], [np.pi - 1e-7, 0, 0]]),
        Rotation.random(50, rng=0),
    ]
)
MATRICES = torch.from_numpy(EDGE_ROTATIONS.as_matrix())
ORDERS = ["".join(axes) for axes in itertools.product("xyz", repeat=3) if axes[1] not in axes[::2]]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("wxyz", EDGE_ROTATIONS.as_quat(canonical=True, scalar_first=True)),
        ("xyzw", EDGE_ROTATIONS.as_quat(canonical=True)),
        ("rotvec_rad", EDGE_ROTATIONS.as_rotvec()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_quaternion_and_rotvec_conversions_match_scipy(name, expected):
    to_matrix, from_matrix = (
        getattr(layers, f"{name}_to_matrix"),
        getattr(layers, f"matrix_to_{name}"),
    )
    assert_close(to_matrix(torch.from_numpy(expected)), MATRICES)
    assert_close(to_matrix(from_matrix(MATRICES)), MATRICES)
    assert_close(from_matrix(MATRICES[24:]), torch.from_numpy(expected[24:]), atol=1e-12, rtol=1e-7)
    assert compute_gradient(from_matrix, MATRICES).isfinite().all()
    with pytest.raises(ValueError, match="expected the shape"):
        to_matrix(torch.zeros(2, 5))


@pytest.mark.parametrize("axes", ORDERS)
def test_euler_conversions_match_scipy(axes):
    angles = layers.matrix_to_intrinsic_euler_rad(MATRICES, axes)
    assert_close(layers.intrinsic_euler_rad_to_matrix(angles, axes), MATRICES)
    assert_close(angles[-50:], torch.from_numpy(EDGE_ROTATIONS[-50:].as_euler(axes.upper())))


@every_representation
def test_decode_inverts_encode(name):
    head = build_autograd_layer(name)
    assert_close(head(head.encode(MATRICES.view(7, 11, 3, 3))).flatten(0, 1), MATRICES)
