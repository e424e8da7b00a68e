"""The layer's GPU kernels: their values, their launch counts, and compilation without a device."""

import itertools
import json
import math
from contextlib import nullcontext

import pytest
import roma
import torch
from torch.testing import assert_close

from rotbench.layers import RotationLayer, SphereLayer, symmetry
from rotbench.layers.backends import Kernel, kernel
from rotbench.layers.registry import LOSSES
from rotbench.layers.symmetry import get_cached_symmetry

from .support import (
    MANIFOLD_REPRESENTATIONS,
    ROTATION_180,
    assert_rotations,
    compute_gradient,
    compute_l2,
    sample_batch,
)
from .test_edge_cases import DEGENERATE_OUTPUTS
from .test_reference_values import REFERENCE_LINES
from .triton_support import LaunchCounter, compile_for_gpu, compile_kernel_for_gpu, use_interpreter

pytest.importorskip("triton")
every_triton_device = pytest.mark.parametrize(
    ("device", "triton"),
    [
        pytest.param("cpu", use_interpreter, id="interpreted"),
        pytest.param("cuda", nullcontext, id="cuda", marks=pytest.mark.gpu),
    ],
)


@every_triton_device
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
@pytest.mark.slow
def test_kernels_match_reference_values(dtype, tolerance, device, triton):
    def get_method(case):
        return case["representation"], str(case["tau"]), case["lam"]

    for (name, tau, lam), cases in itertools.groupby(
        sorted(map(json.loads, REFERENCE_LINES), key=get_method), get_method
    ):
        columns = zip(
            *([c[k] for k in ("x", "target", "rotation", "gradient")] for c in cases), strict=True
        )
        x, target, rotation, gradient = (
            torch.tensor(column, dtype=dtype, device=device) for column in columns
        )
        head = RotationLayer(name, tau=tau, lam=lam)
        with triton():
            actual = compute_gradient(lambda x: head.loss(x, target), x)  # noqa: B023
            assert_close((head(x), actual), (rotation, gradient), atol=tolerance, rtol=0)
            if tau != "gt" and lam == 0.01:
                actual = compute_gradient(lambda x: compute_l2(head(x), target), x)  # noqa: B023
                assert_close(actual, gradient, atol=tolerance, rtol=0)


@every_triton_device
@pytest.mark.parametrize(
    ("name", "gradient", "loss"),
    [
        *((name, None, "l2") for name in MANIFOLD_REPRESENTATIONS),
        *((name, "autograd", "l2") for name in ("euler", "axis-angle", "rotvec", "5d", "9d")),
        *(("quat", "rpmg", loss) for loss in ("geodesic", "angle", "chordal", "l1")),
        ("9d", "inf", "l2"),
    ],
)
@pytest.mark.slow(but="quat-None")
def test_kernels_match_cpu_and_handle_edge_cases(name, gradient, loss, device, triton):
    """The batch of 70 rows spans more than one Triton block."""
    head = RotationLayer(name, gradient, loss=loss)
    x, target = sample_batch(head, 70, dtype=torch.float32)
    degenerate = torch.tensor([[0] * head.dim, *DEGENERATE_OUTPUTS.get(name, [])])
    x[: len(degenerate)], x[9, -1] = degenerate, math.nan
    x[6:8], target[6], target[7] = head.encode(torch.eye(3)), torch.eye(3), ROTATION_180

    def compute_results(x, target):
        results = [
            head(x),
            head.loss(x, target),
            compute_gradient(lambda x: head.loss(x, target), x),
        ]
        return (
            results
            if gradient
            else [*results, compute_gradient(lambda x: compute_l2(head(x), target), x)]
        )

    expected = compute_results(x, target)
    with triton():
        actual = [result.cpu() for result in compute_results(x.to(device), target.to(device))]
        assert head(x[:0].to(device)).shape == (0, 3, 3)
    assert_rotations(actual[0][:9])
    for values, on_cpu in zip(actual, expected, strict=True):
        assert (~values.reshape(70, -1).isfinite()).any(1).tolist() == [i == 9 for i in range(70)]
        assert_close(values[10:], on_cpu[10:], atol=2e-3, rtol=2e-3)


@every_triton_device
@pytest.mark.slow
def test_direction_and_symmetry_kernels_match_cpu(monkeypatch, device, triton):
    x, poses = torch.randn(2, 5, 3), roma.random_rotmat((2, 5))

    def compute_results(x, poses):
        for name in ("_DISCRETE_KERNEL", "_CONTINUOUS_KERNEL"):
            original = getattr(symmetry, name)
            monkeypatch.setattr(symmetry, name, Kernel(original._formula, *original._shapes))
        nearest = [get_cached_symmetry(text, x.device).nearest(*poses) for text in ("z:4", "x:inf")]
        return *nearest, compute_gradient(lambda x: SphereLayer().loss(x, poses[..., 0]), x)

    expected = compute_results(x, poses)
    with triton():
        actual = compute_results(x.to(device), poses.to(device))
    assert_close(actual, expected, atol=1e-4, rtol=0, check_device=False)


@pytest.mark.parametrize("gradient", [None, "rpmg"])
@pytest.mark.slow(but="None")
def test_launch_count_is_bounded(gradient):
    head = RotationLayer("9d", gradient)
    drop_in = RotationLayer("9d", gradient, tau=gradient and 0.25)
    x, target = sample_batch(head, 4, dtype=torch.float32)
    for form, upstream in (
        (lambda x: head.loss(x, target.to(x)), torch.ones(4)),
        (drop_in, target),
    ):
        with use_interpreter():
            compute_gradient(form, x.requires_grad_())
            with LaunchCounter().count_triton_launches() as launches:
                torch.autograd.grad(form(x), x, upstream)
        # CPU targets are checked at every call, by a count and its reading. A GPU's are not.
        assert 2 <= launches.count - 2 * (form is not drop_in) <= 4
    x, target = x.detach().to("meta").requires_grad_(), target.to("meta")
    with LaunchCounter() as launches:
        head.loss(x, target).mean().backward()
    assert launches.count <= 270


def test_build_failure_falls_back_to_torch(monkeypatch):
    monkeypatch.setattr(kernel, "is_in_cpu_memory", lambda tensor: False)
    monkeypatch.setattr(kernel, "is_in_gpu_memory", lambda tensor: True)
    with pytest.warns(UserWarning, match="could not build a kernel"):
        assert not Kernel(lambda x: (x + x,), (1,)).can_run(torch.ones(1))


@pytest.mark.parametrize("capability", [75, 80, 90])
@pytest.mark.parametrize(
    ("name", "gradient", "operation"),
    [
        ("9d", "tpmg", "l2"),
        ("9d", "rpmg", "l2"),
        ("9d", "autograd", "decode"),
        ("9d", "spmg", "backward"),
        ("quat", "rpmg", "geodesic"),
    ],
)
@pytest.mark.slow(but="quat-rpmg-geodesic-80")
def test_kernels_compile_for_gpus_in_float32(name, gradient, operation, capability):
    """tests.benchmarks.triton_builds compiles the remaining kernels."""
    layer_kernel = RotationLayer(name, gradient)._formulas._build_kernel(
        LOSSES.get(operation, operation)
    )
    built = compile_kernel_for_gpu(layer_kernel, capability)
    assert built["cubin"] and "fma.rn.f32" in built["ptx"] and "fma.rn.f64" not in built["ptx"]


@pytest.mark.parametrize("capability", [75, 80, 90])
@pytest.mark.slow(but="80")
def test_farthest_point_sampling_compiles(capability):
    from rotbench.tasks.backbones.points.neighbors_triton import _sample_kernel

    assert compile_for_gpu(_sample_kernel, ["*fp32", "*i64", "i32", "i32"], capability, block=1024)[
        "cubin"
    ]
