"""The layer supports what any parameter-free `nn.Module` supports."""

import functools
import io

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from rotbench.layers import RotationLayer, SphereLayer, geodesic_angle

from .support import compute_gradient, compute_l2, sample_batch

default_and_rpmg = pytest.mark.parametrize("gradient", [None, "rpmg"], ids=["default", "rpmg"])
REFLECTION = torch.diag(torch.tensor([1.0, 1, -1]))


def build_model(gradient):
    return nn.Sequential(nn.Linear(5, 9), RotationLayer("9d", gradient))


@pytest.mark.parametrize("gradient", [None, "rpmg", "autograd"])
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_preserves_gradients(gradient, use_reentrant, monkeypatch):
    monkeypatch.setattr("rotbench.layers.schedule_state._MEASUREMENT_INTERVAL", 3)
    start, target = sample_batch(RotationLayer(), 4)

    def collect_gradients(wrap):
        head, weight, gradients = (
            RotationLayer("9d", gradient),
            torch.ones((), requires_grad=True),
            [],
        )
        for step in range(7):
            x, scale = start.clone().requires_grad_(), torch.tensor(1.0 + step)

            def compute_loss(x, scale=scale):
                return head.loss(
                    x.sin(), fn=lambda r: scale * weight * compute_l2(r, target)
                ).square()

            wrap(compute_loss, x).sum().backward()
            gradients += [x.grad, weight.grad.clone()]
        return gradients

    wrapped = collect_gradients(functools.partial(checkpoint, use_reentrant=use_reentrant))
    assert_close(wrapped, collect_gradients(lambda function, x: function(x)))


@default_and_rpmg
def test_inference_mode_gives_same_results(gradient):
    def compute_results():
        head, (x, target) = RotationLayer("9d", gradient), sample_batch(RotationLayer(), 4)
        return (
            head.calibrate(x, lambda r: (r * target).sum((1, 2)).neg()),
            head.diagnose(x, target),
            head.diagnose(x, fn=lambda r: (r * target).sum((1, 2)).neg()),
            head.loss(x, target, symmetry="z:2"),
            head(x),
        )

    torch.manual_seed(0)
    with torch.inference_mode():
        actual = compute_results()
    torch.manual_seed(0)
    assert_close(actual, compute_results())


def _compute_scaled_l2(rotation, target, scale):
    return scale * compute_l2(rotation, target)


class _ScaledL2(nn.Module):
    def __init__(self, target, scale):
        super().__init__()
        self.target, self.scale = target, scale

    def forward(self, rotation):
        return _compute_scaled_l2(rotation, self.target, self.scale)


@pytest.mark.parametrize(
    "build_loss",
    [
        lambda target, scale: functools.partial(_compute_scaled_l2, target=target, scale=scale),
        lambda target, scale: lambda rotation: _compute_scaled_l2(rotation, target, scale),
        _ScaledL2,
        lambda target, scale: _ScaledL2(target, scale).forward,
    ],
    ids=["partial", "closure", "module", "method"],
)
def test_tau_is_remeasured_for_new_loss_but_not_new_batch(build_loss):
    head, taus = RotationLayer("9d", "rpmg"), []
    head.set_progress(1)
    for scale in (1, 50, 50):
        x, target = sample_batch(head, 8)
        head.loss(x, fn=build_loss(target, scale))
        taus.append(head.current_steps()[0])
    assert taus[:2] == pytest.approx([0.25, 0.005], rel=0.01) and taus[2] == taus[1]


@pytest.mark.parametrize("name", ["tau", "lam", "gradient", "representation"])
def test_settings_are_read_only(name):
    with pytest.raises(AttributeError, match="make another layer"):
        setattr(RotationLayer(tau=0.25), name, 0.5)


@default_and_rpmg
def test_missing_extra_float16_and_averaged_state_loads(gradient):
    model, other = build_model(gradient), build_model("rpmg")
    assert len(model.state_dict()) == (3 if gradient else 2)
    other[1].set_progress(1)
    state = other.state_dict()
    model.load_state_dict(nn.Sequential(nn.Linear(5, 9)).state_dict())
    model.load_state_dict({name: value.half() for name, value in state.items()})
    model.load_state_dict({name: sum([value / 9] * 9) for name, value in state.items()})
    averaged, inputs = AveragedModel(model, use_buffers=True), torch.randn(4, 5)
    for _ in range(2):
        averaged.update_parameters(model)
    assert_close(averaged(inputs), other(inputs), atol=1e-4, rtol=0)


@default_and_rpmg
@pytest.mark.parametrize("assign", [False, True])
def test_model_built_on_meta_device_loads_state(gradient, assign):
    real, inputs = build_model(gradient), torch.randn(4, 5)
    with torch.device("meta"):
        model = build_model(gradient)
        assert model(torch.empty(4, 5)).shape == (4, 3, 3) and model.state_dict()
    (model if assign else model.to_empty(device="cpu")).load_state_dict(
        real.state_dict(), assign=assign
    )
    for options in ({"target": torch.eye(3)}, {"fn": lambda r: compute_l2(r, torch.eye(3))}):
        actual, expected = (
            compute_gradient(lambda x, m=m, o=options: m[1].loss(m[0](x), **o), inputs)
            for m in (model, real)
        )
        assert_close(actual, expected)


@default_and_rpmg
@pytest.mark.filterwarnings("ignore")
def test_jit_and_fx_traces_match_eager(gradient):
    model, inputs = build_model(gradient), torch.randn(7, 5)
    torch.jit.save(torch.jit.trace(model, inputs[:4]), saved := io.BytesIO())
    saved.seek(0)
    for traced in (torch.jit.load(saved), torch.fx.symbolic_trace(model)):
        assert_close(traced(inputs), model(inputs), atol=1e-4, rtol=0)


@pytest.mark.parametrize("transform", ["vmap", "compile", "fx"])
@pytest.mark.slow(but="vmap")
def test_default_drop_in_gradient_survives_transforms(transform):
    model, inputs = nn.Sequential(RotationLayer()), torch.randn(4, 9)
    transformed = {
        "vmap": torch.vmap,
        "compile": functools.partial(torch.compile, fullgraph=True, backend="aot_eager"),
        "fx": torch.fx.symbolic_trace,
    }[transform](model)
    actual, expected = (
        compute_gradient(lambda x, m=m: F.mse_loss(m(x), torch.eye(3).expand(4, 3, 3)), inputs)
        for m in (transformed, model)
    )
    assert_close(actual, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"kind": "angle"}, {"kind": "fisher"}, {"symmetry": "z:2"}]
)
def test_invalid_target_raises_at_any_step(options, backend):
    head, (x, target) = RotationLayer(), sample_batch(RotationLayer(), 5, dtype=torch.float32)
    padded = torch.cat([target[:3].bfloat16(), torch.zeros(1, 3, 3), target[4:] * torch.nan])
    assert head.loss(x, padded, **options)[:4].isfinite().all()
    for invalid in (2 * target, target @ REFLECTION, torch.rand(5, 3, 3)):
        with pytest.raises(ValueError, match="targets must be rotations"):
            head.loss(x, torch.cat([target[:4], invalid[4:]]), **options)
    with pytest.raises(ValueError, match="targets must be directions"):
        SphereLayer().loss(x[:, :3], 2 * target[:, 0])


def test_geodesic_angle_to_reflection_is_pi():
    _, rotations = sample_batch(RotationLayer(), 20)
    assert (geodesic_angle(rotations, rotations @ REFLECTION.double()) == torch.pi).all()
