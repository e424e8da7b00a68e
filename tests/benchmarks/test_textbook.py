"""The benchmarks' baselines compute the same functions as rotbench."""

import pytest
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.testing import assert_close

from rotbench.layers import RotationLayer
from rotbench.tasks.backbones.points import PointNet2, SmallPointNet, neighbors
from rotbench.tasks.backbones.points.fused import kernels
from rotbench.tasks.backbones.points.pointnet import PointNet

from ..layers.support import compute_gradient, compute_l2, sample_batch
from . import textbook

_REFERENCE_RESULTS = {}


@pytest.mark.parametrize("path", ["kernels", "torch", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("backbone", "reference", "shape"),
    [(SmallPointNet, PointNet, (8, 64)), (PointNet2, textbook.PointNet2, (2, 520))],
)
@pytest.mark.slow(but="SmallPointNet-PointNet-shape0-kernels")
def test_backbone_matches_textbook_implementation(backbone, reference, shape, path, monkeypatch):
    if path == "torch":  # This is the GPU code path, except for the Triton sampling kernel.
        for module in (kernels, neighbors):
            monkeypatch.setattr(module, "is_in_cpu_memory", lambda tensor: False)
    device = "cuda" if path == "cuda" else "cpu"
    model = randomize_parameters(backbone().build(9)).to(device)
    clouds = torch.rand(*shape, 3, dtype=torch.float64) - 0.5
    clouds[:, -9:] = clouds[:, :9]
    parameters = [parameter.cpu() for parameter in model.parameters()]
    expected = run_reference_passes(reference, parameters, clouds)
    actual = run_passes(model, clouds.to(device))
    for tensor, expected_tensor in zip(actual, expected, strict=True):
        assert_close(tensor.cpu().view_as(expected_tensor), expected_tensor, atol=1e-9, rtol=1e-9)


def randomize_parameters(model):
    """Return `model` in float64 with random parameters, so that γ has both signs."""
    torch.manual_seed(0)
    with torch.no_grad():
        for weight in model.double().parameters():
            weight.uniform_(-1, 1).mul_(weight.shape[-1] ** -0.5 if weight.ndim > 1 else 0.3)
    return model


def run_passes(model, clouds):
    """Return outputs and gradients in training and in evaluation, and the running statistics."""
    results = []
    for is_training, batch in ((True, clouds), (False, clouds[:1])):
        output = model.train(is_training)(batch)
        gradients = torch.autograd.grad(output.square().sum(), model.parameters())
        results += [output.detach(), torch.cat([grad.flatten() for grad in gradients])]
    buffers = dict(model.named_buffers())
    return results + [
        buffers["statistics"][row]
        if "statistics" in buffers
        else torch.cat([buffer for name, buffer in buffers.items() if name.endswith(suffix)])
        for row, suffix in enumerate(("running_mean", "running_var"))
    ]


def run_reference_passes(reference, parameters, clouds):
    if reference not in _REFERENCE_RESULTS:
        model = reference(9).double()
        vector_to_parameters(parameters_to_vector(parameters).detach(), model.parameters())
        _REFERENCE_RESULTS[reference] = run_passes(model, clouds)
    return _REFERENCE_RESULTS[reference]


@pytest.mark.parametrize("name", ["quat", "6d", "9d", "10d"])
def test_textbook_rpmg_gradient_matches_layer(name):
    head = RotationLayer(name, tau=0.1)
    x, target = sample_batch(head, 16)
    # roma stores quaternions as xyzw.
    order = {"quat": [1, 2, 3, 0], "10d": [4, 5, 6, 1, 7, 8, 2, 9, 3, 0]}.get(name, slice(None))
    actual = compute_gradient(
        lambda x: compute_l2(textbook.Rpmg.apply(x[:, order], name, 0.1, 0.01), target), x
    )
    assert_close(actual, compute_gradient(lambda x: head.loss(x, target), x))
