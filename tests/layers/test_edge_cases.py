"""Inputs that are known to break rotation libraries."""

import math

import pytest
import roma
import torch
from torch.testing import assert_close

from rotbench.layers import RotationLayer, geodesic_angle, matrix_to_quaternion

from .support import (
    ROTATION_180,
    assert_rotations,
    build_autograd_layer,
    compute_gradient,
    compute_l2,
    every_manifold,
    every_method,
    sample_batch,
)

DEGENERATE_OUTPUTS = {
    "6d": [[1, 2, 3, 2, 4, 6], [0, 1, 0, 0, -1, 0], [0, 0, 0, 1, 0, 0], [0, 0, 1, 0, 0, 0]],
    "9d": [[1, 0, 0, 0, 1, 0, 0, 0, -1], [-1, 0, 0, 0, -1, 0, 0, 0, -1], [1] * 9],
    "10d": [[0, 0, 0, 0, 1, 0, 0, 1, 0, 1], [1, 0, 0, 0, 1, 0, 0, 1, 0, 1], [1] * 10],
}
DEGENERATE_OUTPUTS["2vec"] = DEGENERATE_OUTPUTS["6d"]


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        (ROTATION_180, [0.0, 1, 0, 0]),
        (torch.tensor([[-1.0, 0, 0], [0, 0, -1], [0, -1, 0]]), [0, 0, 0.5**0.5, -(0.5**0.5)]),
    ],
)
def test_matrix_to_quaternion_at_180_degrees(matrix, expected):
    actual, expected = matrix_to_quaternion(matrix), torch.tensor(expected)
    assert_close(actual * (actual @ expected).sign(), expected)
    assert compute_gradient(matrix_to_quaternion, matrix).isfinite().all()


@every_manifold
def test_tiny_goal_step_is_accurate(name, backend):
    head, step = RotationLayer(name, "rpmg", tau=0.25, lam=1), math.radians(0.01)
    x, start = sample_batch(head, 5)
    x = head.representation.canonical_code(start, x)
    target = start @ roma.rotvec_to_rotmat(x.new_tensor([0, step, 0]))
    moved = head(x - compute_gradient(lambda x: head.loss(x, target), x))
    assert_close(geodesic_angle(start, moved), x.new_full((5,), step), rtol=1e-5, atol=0)


def test_9d_derivative_is_exact_at_identity(backend):
    actual = compute_gradient(lambda x: build_autograd_layer("9d")(x)[0, 1], torch.eye(3).flatten())
    assert_close(actual, torch.tensor([0, 0.5, 0, -0.5, 0, 0, 0, 0, 0]))


@every_method
def test_degenerate_outputs_give_rotations_and_finite_gradients(name, gradient, backend):
    head = RotationLayer(name, gradient, tau=0.25)
    x = torch.tensor([[0] * head.dim, *DEGENERATE_OUTPUTS.get(name, [])], dtype=torch.float32)
    target = roma.random_rotmat(len(x))
    assert_rotations(head(x))
    assert compute_gradient(lambda x: head.loss(x, target), x).isfinite().all()
    assert compute_gradient(lambda x: compute_l2(head(x), target), x).isfinite().all()


def test_geodesic_loss_at_0_and_180_degrees(backend):
    head, x = build_autograd_layer("quat"), torch.tensor([[1.0, 0, 0, 0]] * 2)
    targets = torch.stack([torch.eye(3), ROTATION_180])
    assert_close(head.loss(x, targets, kind="geodesic"), torch.tensor([0, math.pi**2]))
    gradient = compute_gradient(lambda x: head.loss(x, targets, kind="geodesic"), x)
    assert not gradient[0].any()
    assert gradient[1].norm() <= 4 * math.pi


@pytest.mark.parametrize("degrees", [0.01, 179.99])
def test_float32_angle_is_accurate_near_0_and_180_degrees(degrees):
    rotated = roma.rotvec_to_rotmat(torch.tensor([0, 0, math.radians(degrees)]))
    assert geodesic_angle(torch.eye(3), rotated).rad2deg() == pytest.approx(degrees, abs=1e-4)


@every_method
def test_nan_does_not_spread_across_rows(name, gradient, backend):
    head = RotationLayer(name, gradient)
    x, target = sample_batch(head, 9, dtype=torch.float32)
    x[4, -1] = math.nan
    for values in (
        head(x),
        head.loss(x, target),
        compute_gradient(lambda x: head.loss(x, target), x),
    ):
        assert values.reshape(9, -1).isnan().any(1).tolist() == [i == 4 for i in range(9)]


@every_method
def test_any_batch_shape_and_stride_is_supported(name, gradient, backend):
    head = RotationLayer(name, gradient, tau=0.25)
    x, target = sample_batch(head, 18, dtype=torch.float32)
    expected = head(x), compute_gradient(lambda x: head.loss(x, target), x)
    for batch in [(), (3,), (2, 9), (0,), (3, 0)]:
        count = math.prod(batch)
        strided, goal = (
            x.T.contiguous().T[:count].view(*batch, head.dim),
            target[:count].view(*batch, 3, 3),
        )
        assert_close(head(strided), expected[0][:count].view(*batch, 3, 3))
        actual = compute_gradient(lambda x, goal=goal: head.loss(x, goal), strided)
        assert_close(actual, expected[1][:count].view(*batch, head.dim), atol=1e-3, rtol=1e-3)


@every_manifold
@pytest.mark.parametrize("use_fn", [False, True])
def test_scales_and_masks_only_scale_the_gradient(name, use_fn, backend):
    head = RotationLayer(name, tau=0.25)
    x, target = sample_batch(head, 4)
    arguments = {"fn": lambda r: compute_l2(r, target)} if use_fn else {"target": target}
    weights = x.new_tensor([100, 0, 1e-3, 65536])
    actual = compute_gradient(lambda x: head.loss(x, **arguments) * weights, x)
    assert_close(
        actual, compute_gradient(lambda x: head.loss(x, **arguments), x) * weights[:, None]
    )
    assert not actual[1].any()


@every_method
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(name, gradient, dtype, backend):
    head = RotationLayer(name, gradient)
    x, target = sample_batch(head, 6, dtype=torch.float32)
    x = x.to(dtype)
    expected = (
        head(x.float()),
        compute_gradient(lambda x: head.loss(x, target), x.float()).to(dtype),
    )
    with torch.autocast("cpu", dtype):
        actual = head.to(dtype)(x), compute_gradient(lambda x: head.loss(x, target), x)
    assert_close(actual, expected, atol=0, rtol=0)


@every_method
def test_wrong_output_size_raises(name, gradient):
    head = RotationLayer(name, gradient)
    with pytest.raises(ValueError, match=rf"\(\.\.\., {head.dim}\), got \(5, 7\)"):
        head(torch.zeros(5, 7))
