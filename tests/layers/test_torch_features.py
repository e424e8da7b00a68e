"""The layer under torch's compilers, transforms and training machinery."""

import copy
import os
import pickle
import subprocess
import sys

import onnxruntime
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from rotbench.layers import RotationLayer

from .support import (
    build_autograd_layer,
    compute_gradient,
    compute_l2,
    every_manifold,
    every_method,
    every_representation,
    sample_batch,
)

FORMS = {
    "loss": lambda head, x, target: head.loss(x, target),
    "fn": lambda head, x, target: head.loss(x, fn=lambda r: compute_l2(r, target)),
    "drop-in": lambda head, x, target: compute_l2(head(x), target),
}


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@every_method
@pytest.mark.parametrize("form", FORMS)
def test_vmap_of_grad_matches_eager_gradient(name, gradient, form):
    head = RotationLayer(name, gradient, tau=0.25)
    x, target = sample_batch(head, 4)
    actual = torch.vmap(torch.func.grad(lambda x, t: FORMS[form](head, x, t)))(x, target)
    assert_close(actual, compute_gradient(lambda x: FORMS[form](head, x, target), x))


@every_manifold
@pytest.mark.parametrize("form", ["loss", "drop-in"])
@pytest.mark.slow
def test_compiled_func_grad_matches_eager_gradient(name, form):
    head = RotationLayer(name, tau=0.25)
    x, target = sample_batch(head, 4, dtype=torch.float32)
    gradient = torch.func.grad(lambda x: FORMS[form](head, x, target).sum())
    actual = torch.compile(gradient, fullgraph=True, backend="aot_eager")(x)
    assert_close(
        actual, compute_gradient(lambda x: FORMS[form](head, x, target), x), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("form", "backend"), [("loss", "inductor"), ("fn", "aot_eager"), ("drop-in", "aot_eager")]
)
@pytest.mark.slow
def test_compiled_graph_follows_schedules_without_recompiling(form, backend):
    head = RotationLayer("6d", tau="linear:0.05:0.25", lam="linear:0:1")
    x, target = sample_batch(head, 4)
    compiled = torch.compile(
        lambda x: FORMS[form](head, x, target), fullgraph=True, backend=backend
    )
    with torch._dynamo.config.patch(error_on_recompile=True):
        for progress in (0, 0.5, 1):
            head.set_progress(progress)
            assert_close(
                compute_gradient(compiled, x),
                compute_gradient(lambda x: FORMS[form](head, x, target), x),
            )


def test_compiled_drop_in_with_auto_tau_raises_on_backward():
    head, x = RotationLayer("quat", "rpmg"), torch.randn(4, 4, requires_grad=True)
    prediction = torch.compile(head, fullgraph=True, backend="aot_eager")(x)
    assert_close(prediction, head(x))
    with pytest.raises(RuntimeError, match=r"head\.loss"):
        prediction.sum().backward()


@pytest.mark.slow
def test_auto_tau_requires_calibration_before_transform():
    head = RotationLayer("quat", "rpmg")
    x, target = sample_batch(head, 4)
    gradient = torch.func.grad(lambda x: FORMS["fn"](head, x, target).sum())
    with pytest.raises(RuntimeError, match="calibrate"):
        gradient(x)
    head.calibrate(x, lambda r: compute_l2(r, target))
    expected = compute_gradient(lambda x: head.loss(x, target), x)
    assert_close(
        torch.compile(gradient, fullgraph=True, backend="aot_eager")(x), expected, atol=1e-5, rtol=0
    )


@every_representation
@pytest.mark.slow
def test_exported_model_matches_eager(name):
    head = (
        RotationLayer(name) if name in ("quat", "6d", "9d", "10d") else build_autograd_layer(name)
    )
    model, x = nn.Sequential(nn.Linear(5, head.dim), head).eval(), torch.randn(7, 5)
    program = torch.export.export(model, (x[:4],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    assert_close(program.module()(x), model(x), atol=1e-4, rtol=0)
    exported = torch.onnx.export(program, verbose=False, optimize=False).model_proto
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    (actual,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    assert_close(torch.from_numpy(actual), model(x), atol=1e-4, rtol=0)


def test_state_survives_state_dict_deepcopy_and_pickle():
    head = RotationLayer(lam="linear:0:1")
    x, target = sample_batch(head, 8)

    def compute_layer_gradient(layer):
        return compute_gradient(lambda x: layer.loss(x, fn=lambda r: 7 * compute_l2(r, target)), x)

    head.set_progress(0.6)
    expected, fresh = compute_layer_gradient(head), RotationLayer(lam="linear:0:1")
    fresh.load_state_dict(head.state_dict())
    for restored in (fresh, copy.deepcopy(head), pickle.loads(pickle.dumps(head))):
        assert restored.current_steps() == head.current_steps()
        assert_close(compute_layer_gradient(restored), expected)


def test_grad_scaler_preserves_update():
    head, (inputs, target) = (
        RotationLayer(gradient="rpmg"),
        sample_batch(build_autograd_layer("9d"), 8, dtype=torch.float32),
    )
    networks = [copy.deepcopy(each) for each in [nn.Linear(9, 9)] * 2]
    for network, enabled in zip(networks, (True, False), strict=True):
        scaler = torch.amp.GradScaler("cpu", enabled=enabled)
        scaler.scale(head.loss(network(inputs), target).mean()).backward()
        scaler.step(torch.optim.SGD(network.parameters(), 1.0))
    assert_close(networks[0].weight, networks[1].weight)


DDP = """
import sys, torch
from rotbench.layers import RotationLayer
rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", init_method=sys.argv[2], rank=rank, world_size=2)
torch.manual_seed(0)
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network, self.head = torch.nn.Linear(5, 9), RotationLayer(gradient="rpmg")
    def forward(self, inputs):
        distance = lambda r: (r - torch.eye(3)).square().sum((1, 2))
        return self.head.loss(self.network(inputs), fn=distance).mean()
model, inputs = Model(), torch.randn(8, 5)
(expected,) = torch.autograd.grad(model(inputs), model.network.weight)
parallel = torch.nn.parallel.DistributedDataParallel(model)
for _ in range(2):
    model.zero_grad()
    parallel(inputs.chunk(2)[rank]).backward()
    torch.testing.assert_close(model.network.weight.grad, expected)
torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
@pytest.mark.slow
def test_ddp_averages_gradient(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    commands = [[sys.executable, "-c", DDP, rank, (tmp_path / "store").as_uri()] for rank in "01"]
    workers = [subprocess.Popen(command, env=environment) for command in commands]
    assert [worker.wait(120) for worker in workers] == [0, 0]


@every_manifold
@pytest.mark.parametrize("form", FORMS)
def test_step_has_no_host_device_transfer(name, form):
    """The meta device has no values to read back, and shows any tensor made on the host."""

    class OnDeviceOnly(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            assert not any(isinstance(a, torch.Tensor) and a.is_cpu and a.ndim for a in args), func
            return func(*args, **(kwargs or {}))

    head = RotationLayer(name, tau="linear:0.05:0.25").to("meta")
    x, target = (each.to("meta") for each in sample_batch(head, 4, dtype=torch.float32))
    with OnDeviceOnly():
        head.set_progress(0.5)
        assert compute_gradient(lambda x: FORMS[form](head, x, target), x).shape == x.shape


@pytest.mark.gpu
@every_manifold
def test_cuda_graph_follows_schedules(name):
    head = RotationLayer(name, lam="linear:0:1").cuda()
    x, target = (each.cuda() for each in sample_batch(head, 32))
    with torch.cuda.stream(torch.cuda.Stream()):
        compute_gradient(lambda x: head.loss(x, target), x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        actual = compute_gradient(lambda x: head.loss(x, target), x)
    for progress in (0.3, 1):
        head.set_progress(progress)
        graph.replay()
        assert_close(actual.cpu(), compute_gradient(lambda x: head.loss(x, target.cpu()), x.cpu()))


@pytest.mark.parametrize(
    ("preamble", "has_kernel"),
    [
        ("", True),
        ("sys.modules.update(dict.fromkeys(['numba', 'numpy', 'platformdirs']))", False),
        ("import numba; numba.njit = None", False),
    ],
    ids=["no compiler or writable cache", "torch alone", "a broken Numba"],
)
@pytest.mark.slow(but="torch alone")
def test_layer_needs_only_torch(tmp_path, preamble, has_kernel):
    (tmp_path / "file").touch()
    script = f"""
import sys
{preamble}
import torch
from rotbench.layers import RotationLayer
x = torch.tensor([0.0, 2, 0, 0], requires_grad=True)
loss = RotationLayer("quat", "autograd").loss(x, torch.eye(3))
loss.backward()
assert loss == 8 and x.grad.isfinite().all() and ("Kernel" in str(loss.grad_fn)) == {has_kernel}
assert not {{"ray", "pandas", "pydantic", "rotbench.tasks"}} & set(sys.modules)
"""
    environment = os.environ | {"ROTBENCH_CACHE": str(tmp_path / "file" / "cache"), "PATH": ""}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
