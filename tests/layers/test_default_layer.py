"""`RotationLayer("9d")`, with no other argument, and its two gradients, tpmg and spmg."""

import functools

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from rotbench.layers import RotationLayer, SphereLayer, geodesic_angle

from .support import (
    MANIFOLD_REPRESENTATIONS,
    ROTATION_180,
    build_case,
    compute_gradient,
    compute_l2,
    sample_batch,
)

every_default = pytest.mark.parametrize(
    "name", [*map(build_case, MANIFOLD_REPRESENTATIONS), "sphere"]
)


def build_default_layer_and_batch(name, *batch):
    head = SphereLayer() if name == "sphere" else RotationLayer(name)
    x, target = sample_batch(head, *batch)
    return head, x, target[..., 0] if name == "sphere" else target


def test_default_gradient_depends_on_loss():
    head, x, target = build_default_layer_and_batch("9d", 8)
    for options, gradient in (
        ({}, "tpmg"),
        ({"kind": "l2"}, "tpmg"),
        ({"kind": "l1"}, "spmg"),
        ({"fn": lambda r: compute_l2(r, target)}, "spmg"),
        ({"kind": "fisher"}, "autograd"),
    ):
        actual, expected = (
            compute_gradient(functools.partial(layer.loss, target=target, **options), x)
            for layer in (head, RotationLayer("9d", gradient))
        )
        assert_close(actual, expected)
    assert [RotationLayer(name).method for name in ("6d", "euler")] == ["TPMG-6D", "Euler"]
    assert {RotationLayer(tau=0.1).method, RotationLayer(lam=0.1).method} == {"RPMG-9D"}


@pytest.mark.parametrize("loss_name", ["l2", "l1", "angle"])
def test_drop_in_gradient_matches_spmg(loss_name, backend):
    head, x, target = build_default_layer_and_batch("9d", 8)
    reduced_loss, scale = {
        "l2": (F.mse_loss, 72),
        "l1": (F.l1_loss, 72),
        "angle": (lambda a, b: geodesic_angle(a, b).mean(), 8),
    }[loss_name]
    expected = compute_gradient(
        lambda x: RotationLayer("9d", "spmg").loss(x, target, kind=loss_name), x
    )
    assert_close(scale * compute_gradient(lambda x: reduced_loss(head(x), target), x), expected)


@every_default
@pytest.mark.parametrize("scale", [1e-6, 1e6, 0])
def test_gradient_scales_with_loss(name, scale, backend):
    head, x, target = (v.float() for v in build_default_layer_and_batch(name, 16))
    unscaled = compute_gradient(lambda x: F.mse_loss(head(x), target), x)
    scaled = compute_gradient(lambda x: scale * F.mse_loss(head(x), target), x)
    assert_close(scaled, scale * unscaled, rtol=0, atol=2e-3 * scale * float(unscaled.abs().max()))


@every_default
@pytest.mark.parametrize("form", ["loss", "mse", "l1"])
def test_default_layer_converges_to_targets(name, form):
    head, x, target = build_default_layer_and_batch(name, 64)
    optimizer = torch.optim.Adam([x.requires_grad_()], 0.1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 200)
    for _ in range(200):
        optimizer.zero_grad()
        torch_loss = {"mse": F.mse_loss, "l1": F.l1_loss}.get(form)
        (torch_loss(head(x), target) if torch_loss else head.loss(x, target).mean()).backward()
        optimizer.step()
        schedule.step()
    quantile = 0.5 if form == "l1" else 0.9  # L1 has local minima beyond 120°.
    assert head.representation.space.angle(head(x), target).quantile(quantile) < 0.02


def test_tpmg_and_spmg_match_closed_forms_for_9d():
    x, target = sample_batch(RotationLayer(), 32)
    rotation, matrix = RotationLayer()(x), x.view(-1, 3, 3)

    def compute_matrix_gradient(gradient):
        return compute_gradient(lambda x: RotationLayer("9d", gradient).loss(x, target), x).view(
            -1, 3, 3
        )

    def compute_norm(matrices):
        return torch.linalg.matrix_norm(matrices, keepdim=True)

    relative, angle = target.mT @ matrix, geodesic_angle(rotation, target)[:, None, None]
    lam = 0.1 + 0.5 * (angle / 2).sin() ** 2
    pull = target @ (
        (relative - relative.mT) / 2 + lam * ((relative + relative.mT) / 2 - torch.eye(3))
    )
    assert_close(
        compute_matrix_gradient("tpmg"), pull / (1 + (compute_norm(pull) / 0.14) ** 2).sqrt()
    )

    stretch, pull = rotation.mT @ matrix, rotation.mT @ (2 * (rotation - target))
    skew, slope = (pull - pull.mT) / 2, 4 * angle.sin()
    antipode = rotation @ torch.linalg.matrix_exp(-3 * 2**0.5 * skew / compute_norm(skew))
    expected = rotation @ (skew @ stretch + stretch @ skew) + 0.1 * slope * (matrix - rotation)
    expected += 0.1 * slope * (angle / 2).tan().clamp(max=10) * (matrix - antipode)
    assert (
        compute_norm(compute_matrix_gradient("spmg") - expected) / compute_norm(expected)
    ).max() < 0.03


@pytest.mark.parametrize("gradient", [None, "rpmg", "spmg"])
@pytest.mark.slow(but="None")
def test_per_pose_loss_trains_joint_chain(gradient):
    head = RotationLayer("9d", gradient)
    _, target = sample_batch(head, 16, 3)

    def compute_tips(rotations):
        chain = torch.stack(
            [rotations[:, 0], rotations[:, 0] @ rotations[:, 1], rotations[:, 2]], 1
        )
        return chain[..., :2].cumsum(1)

    def compute_distance(rotations):
        return (compute_tips(rotations) - compute_tips(target)).square().sum((1, 2, 3))

    x = torch.eye(3).double().flatten().repeat(16, 3, 1).requires_grad_()
    optimizer = torch.optim.Adam([x], 0.05)
    for _ in range(200):
        optimizer.zero_grad()
        (value := head.loss(x, fn=compute_distance)).mean().backward()
        optimizer.step()
    assert value.shape == (16,) and value.median() < 0.1


@pytest.mark.parametrize(
    ("name", "gradient"), [("9d", None), ("6d", "rpmg"), ("quat", "autograd"), ("rotvec", None)]
)
@pytest.mark.slow(but="9d")
def test_escape_leaves_local_minimum_at_180_degrees(name, gradient):
    def compute_bimodal_loss(rotation):
        return torch.minimum(
            compute_l2(rotation, torch.eye(3)), compute_l2(rotation, ROTATION_180) + 1
        )

    def train_to_final_loss(escape):
        head = RotationLayer(name, gradient)
        x = nn.Parameter(head.encode(ROTATION_180) + 0.05 * torch.randn(16, head.dim))
        optimizer = torch.optim.Adam([x], 0.05)
        for _ in range(150):
            optimizer.zero_grad()
            (value := head.loss(x, fn=compute_bimodal_loss, escape=escape)).mean().backward()
            optimizer.step()
        return float(value.detach().median())

    assert train_to_final_loss(torch.eye(3)[None]) < 0.2 and train_to_final_loss(None) >= 1
