"""The built-in losses, custom loss functions, and the measurement of τ_converge."""

import pytest
import roma
import torch
from torch.testing import assert_close

from rotbench.layers import RotationLayer, SphereLayer, geodesic_angle

from .support import build_autograd_layer, compute_gradient, compute_l2, sample_batch


def build_known_loss(name):
    if name == "sphere":
        target = torch.nn.functional.normalize(torch.randn(32, 3))
        return SphereLayer("rpmg"), lambda u: (u - target).square().sum(-1), 0.5
    target = roma.random_rotmat(32)
    if name == "l2":
        return RotationLayer(gradient="rpmg"), lambda r: compute_l2(r, target), 0.25
    return RotationLayer(gradient="rpmg"), lambda r: geodesic_angle(r, target) ** 2, 0.5


@pytest.mark.parametrize("name", ["l2", "geodesic", "sphere"])
@pytest.mark.parametrize("scale", [1, 1e-3, 1e4])
def test_auto_tau_matches_known_value_at_any_scale(name, scale):
    head, fn, tau = build_known_loss(name)
    x = torch.randn(32, head.dim)
    head.set_progress(1)
    actual = compute_gradient(lambda x: head.loss(x, fn=lambda r: scale * fn(r)), x)
    print(f"{name} × {scale}: {head.current_steps()[0] * scale:.6f}")
    assert head.current_steps()[0] * scale == pytest.approx(tau, rel=0.002)
    manual = type(head)(tau=tau)
    assert_close(actual, compute_gradient(lambda x: manual.loss(x, fn=fn), x), atol=2e-3, rtol=0)


def test_auto_tau_uses_max_curvature_of_anisotropic_loss():
    points, target = torch.randn(500, 3) * torch.tensor([1, 0.5, 0.1]), roma.random_rotmat(16)
    moments = torch.linalg.eigvalsh(points.T @ points / 500)
    tau = RotationLayer(gradient="rpmg").calibrate(
        torch.randn(16, 9), lambda r: (points @ (r - target).mT).square().mean((1, 2))
    )
    assert tau == pytest.approx(float(3 / (2 * moments[1:].sum())), rel=0.02)


def test_auto_tau_is_remeasured_for_new_function_and_periodically():
    head, fn, _ = build_known_loss("l2")
    x, weight = torch.randn(32, 9, requires_grad=True), [1]
    head.set_progress(1)
    head.loss(x, fn=lambda r: 10 * fn(r))
    taus = []
    for _ in range(502):
        head.loss(x, fn=lambda r: weight[0] * fn(r))
        taus.append(head.current_steps()[0])
        weight[0] = 2
    assert [taus[0], taus[-1]] == pytest.approx([0.25, 0.125], rel=0.01)


def test_auto_tau_rejects_loss_without_curvature():
    target = roma.random_rotmat(8)
    with pytest.raises(ValueError, match="kink"):
        RotationLayer(gradient="rpmg").loss(
            torch.randn(8, 9), fn=lambda r: geodesic_angle(r, target)
        )


def test_gradients_reach_other_loss_inputs(backend):
    head = RotationLayer(tau=0.25)
    x, target = sample_batch(head, 5)
    expected = 2 * (target - head(x))
    assert_close(
        compute_gradient(lambda t: head.loss(x, fn=lambda r: compute_l2(r, t)), target), expected
    )
    assert_close(compute_gradient(lambda t: head.loss(x, t), target), expected)


def test_loss_may_use_old_style_autograd_function():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, value):
            ctx.save_for_backward(value)
            return value * value

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * ctx.saved_tensors[0]

    head = RotationLayer(gradient="rpmg")
    x, target = sample_batch(head, 5)
    actual = compute_gradient(
        lambda x: head.loss(x, fn=lambda r: Square.apply(r - target).sum((1, 2))), x
    )
    assert_close(
        actual,
        compute_gradient(lambda x: RotationLayer(gradient="rpmg").loss(x, target), x),
        atol=1e-5,
        rtol=0,
    )


def test_quaternion_targets_require_order():
    head = RotationLayer(gradient="rpmg")
    x, target = sample_batch(head, 5)
    xyzw = roma.rotmat_to_unitquat(target)
    assert_close(head.loss(x, xyzw, order="xyzw"), head.loss(x, target))
    assert_close(head.loss(x, -3 * xyzw.roll(1, -1), order="wxyz"), head.loss(x, target))
    with pytest.raises(ValueError, match="wxyz"):
        head.loss(x, xyzw)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, t: RotationLayer(gradient="rpmg").loss(x, t[:, None]), r"shape \(5, 3, 3\)"),
        (
            lambda x, t: RotationLayer(gradient="rpmg").loss(x, fn=lambda r: r.sum()),
            "one value per sample",
        ),
        (
            lambda x, t: RotationLayer(tau="gt").loss(x, fn=lambda r: compute_l2(r, t)),
            "tau=gt.* needs the batch's target",
        ),
        (lambda x, t: RotationLayer(gradient="rpmg").loss(x, t, kind="fisher"), "autograd"),
        (
            lambda x, t: RotationLayer(gradient="rpmg").loss(x, t, kind="geodesik"),
            "mean 'geodesic'",
        ),
        (lambda x, t: RotationLayer("9d", "inf").loss(x, t, kind="geodesic"), "use l2"),
        (lambda x, t: RotationLayer("euler", "rpmg"), "autograd"),
        (lambda x, t: RotationLayer(tau=-1), "negative"),
        (
            lambda x, t: RotationLayer(gradient="rpmg")(x.requires_grad_()).sum().backward(),
            r"loss.*tau=0\.25",
        ),
        (lambda x, t: RotationLayer("9d", "inf")(x.requires_grad_()).sum().backward(), "head.loss"),
    ],
)
def test_invalid_usage_raises_with_explanation(call, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        call(*sample_batch(build_autograd_layer("9d"), 5))


@pytest.mark.parametrize("loss_name", ["fisher", "laplace"])
@pytest.mark.parametrize("values", [(0, 0, 0), (1, 1, 1), (5, 2, -1), (8, 0.1, 0), (3, 3, -2)])
@pytest.mark.slow(but="values2")
def test_likelihoods_are_normalized(loss_name, values):
    left, right = roma.random_rotmat(2, dtype=torch.float64)
    matrix = left * left.new_tensor(values) @ right
    rotations = roma.random_rotmat(400_000, dtype=torch.float64)
    t = (sum(values) - (matrix * rotations).sum((1, 2))).clamp(min=1e-8)
    unnormalized = -t if loss_name == "fisher" else -t.sqrt() - t.log() / 2
    actual = build_autograd_layer("9d").loss(
        matrix.flatten().expand(3, 9), rotations[:3], kind=loss_name
    )
    assert_close(actual, unnormalized.exp().mean().log() - unnormalized[:3], atol=0.02, rtol=0)


def test_sharp_fisher_density_matches_gaussian_limit():
    values = torch.tensor([5e4, 3e4, 2e4])
    actual = build_autograd_layer("9d").loss(values.diag().flatten(), torch.eye(3), kind="fisher")
    expected = -0.5 * (8 * torch.pi * (values.sum() - values).prod()).log()
    assert_close(actual, expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("loss_name", ["fisher", "laplace"])
def test_likelihood_gradients_pass_gradcheck_and_are_finite_at_ties(loss_name, backend):
    head = build_autograd_layer("9d")
    x, target = sample_batch(head, 3)
    assert torch.autograd.gradcheck(
        lambda x: head.loss(x, target, kind=loss_name),
        x.requires_grad_(),
        atol=1e-4,
        fast_mode=True,
    )
    ties = torch.stack([torch.zeros(3, 3), torch.eye(3), -torch.eye(3)]).flatten(1)
    assert compute_gradient(lambda x: head.loss(x, target, kind=loss_name), ties).isfinite().all()
    at_tie = ties[1].double().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x: head.loss(x, target[0], kind=loss_name), at_tie, atol=1e-4
    )


def test_goal_beyond_90_degrees_is_out_of_reach():
    degrees = torch.tensor([10.0, 85, 95, 170])
    target = roma.euler_to_rotmat("z", degrees[:, None], degrees=True)
    actual = RotationLayer(tau="gt").diagnose(torch.eye(3).flatten().expand(4, 9), target)
    assert_close(actual.output_length, torch.full((4,), 3**0.5))
    assert_close(actual.goal_angle.rad2deg(), degrees)
    assert actual.goal_out_of_reach.tolist() == [False, False, True, True]


UNSQUARED = {
    "angle": roma.rotmat_geodesic_distance,
    "chordal": lambda a, b: torch.linalg.matrix_norm(a - b),
    "l1": lambda a, b: (a - b).abs().sum((-1, -2)),
}


@pytest.mark.parametrize("loss_name", UNSQUARED)
@pytest.mark.slow(but="torch")
def test_unsquared_losses_match_reference(loss_name, backend):
    head = build_autograd_layer("9d")
    x, target = sample_batch(head, 16)

    def compute_expected(x):
        return UNSQUARED[loss_name](roma.special_procrustes(x.view(-1, 3, 3)), target)

    assert_close(head.loss(x, target, kind=loss_name), compute_expected(x))
    assert_close(
        compute_gradient(lambda x: head.loss(x, target, kind=loss_name), x),
        compute_gradient(compute_expected, x),
    )
    at_target = torch.eye(3).flatten()
    assert not compute_gradient(
        lambda x: head.loss(x, torch.eye(3), kind=loss_name), at_target
    ).any()
