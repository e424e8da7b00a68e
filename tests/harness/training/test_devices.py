"""The GPU code path, on a fake device and, with the `gpu` marker, on a real one."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from rotbench.harness import doctor
from rotbench.harness.execution.resources import ResourceRequest, Resources, detect_local_resources
from rotbench.harness.training import process, trainer
from rotbench.harness.training.checkpoints import Checkpointer
from rotbench.harness.training.cuda_graphs import can_use_cuda_graphs
from rotbench.harness.training.trainer import compute_training_loss, initialize_model
from rotbench.layers import RotationLayer
from rotbench.results.store.storage import open_storage
from rotbench.sweeps.identity import get_code_version
from rotbench.tasks.pointcloud import PointNet2
from rotbench.tasks.registry import ComponentVersion, load_registry

from ...tasks.recognition.support import SMALL_CONFIG
from ..support import (
    TINY_ARGUMENTS,
    invoke_cli,
    make_task,
    read_trials,
    run_subprocess,
    run_training,
)
from .fake_device import FAKE_DEVICE, FakeDeviceTensor, use_fake_device

CLOUDS = {"points": 16, "batch_size": 4}
IMAGES = {"size": 16, "batch_size": 4, "representation": "6d"}  # 6d needs far fewer operations.
CASES = [
    CLOUDS | {"category": "bottle-like"},
    CLOUDS | {"loss": "flow", "partial": True, "noise": 0.01},
    CLOUDS | {"backbone": "pointnet-frames", "optimizer": "sgd", "clip": 1},
    CLOUDS | {"task": "self-supervised"},
    CLOUDS | {"task": "unit-vector"},
    IMAGES | {"task": "images"},
    IMAGES | {"task": "modelnet-images", "views": 4},
    IMAGES | {"task": "pascal3d"},
    IMAGES | {"task": "relocalization"},
    IMAGES | {"task": "bop"},
    {"task": "arrays", "decay": "cosine"},
    {"task": "autoencoder", "test_count": 10, "representation": "quat"},
    {"task": "wahba-pairs", "test_count": 10, "pairs": 5, "representation": "6d"},
    {"task": "fourier", "representation": "quat", "sign": "augmented"},
    {"task": "inverse-kinematics", "gradient": "spmg"},
    SMALL_CONFIG
    | dict.fromkeys(("spherical_epochs", "object_epochs", "views_epochs", "image_epochs"), 0.6)
    | {"test_views": 1, "view_azimuths": 2, "view_rolls": 1, "selection_steps": 3},
]
LARGE_CASES = [
    {"backbone": "pointnet2-msg", "points": 40, "batch_size": 2},
    {"task": "relocalization", "backbone": "poselstm", "pretrained": False, "batch_size": 2},
    {"task": "images", "backbone": "mobilenet-v2", "size": 32, "batch_size": 2},
]


class SimulatedKillError(Exception):
    pass


def build_step(device, **values):
    task = make_task(**values)
    task.device = torch.device(device)
    model = initialize_model(task)
    stage = task.stages(model)[0]
    batches = task.batches(stage, 0)

    def step():
        loss = compute_training_loss(task, model, next(batches), RotationLayer.loss)
        trainer.step_optimizer(stage, loss)
        return model

    return step


def test_every_task_has_a_case():
    assert {case.get("task", "pointcloud") for case in CASES} == load_registry().tasks.keys()


@pytest.mark.parametrize("values", [*CASES, *LARGE_CASES], ids=lambda values: str(values)[:90])
@pytest.mark.slow(but="arrays")
def test_step_is_asynchronous_and_deterministic(values):
    with use_fake_device() as device:
        step = build_step(FAKE_DEVICE, **values)
        step()
        device.synchronizations.clear()
        step()
    assert (device.synchronizations, device.nondeterministic) == ([], set())


@pytest.mark.parametrize(
    ("values", "is_real"),
    [
        *((values, False) for values in CASES),
        *(pytest.param(values, True, marks=pytest.mark.gpu) for values in [*CASES, *LARGE_CASES]),
    ],
    ids=lambda value: str(value)[:90],
)
@pytest.mark.slow(but="arrays")
def test_graph_replay_and_resume_match_eager_run(values, is_real, tmp_path, monkeypatch):
    monkeypatch.setattr("rotbench.harness.training.history._DIAGNOSED_STEPS_PER_STAGE", 1)
    monkeypatch.setattr("rotbench.harness.training.cuda_graphs._WARM_UP_STEPS", 1)
    monkeypatch.setattr("rotbench.tasks.pointcloud.task._SAMPLES_PER_CHUNK", 8)
    monkeypatch.setattr("rotbench.tasks.core.constant_baseline._LABEL_COUNT", 4)

    def run_trial(name, use_graphs, killed_at=None):
        task = make_task(steps=6, **values)
        task.device = process.select_device(True) if is_real else FAKE_DEVICE
        task.test_rotation_count = 1
        # A distinct code version keeps the runs from loading each other's shared stages.
        code_version = get_code_version(load_registry(), task.config)
        code_version = replace(code_version, weights_fingerprint=f"{name} {tmp_path}")
        checkpointer, save = Checkpointer(open_storage(tmp_path), name, 0), Checkpointer.save

        def save_and_raise(*arguments):
            save(checkpointer, *arguments)
            if arguments[-1]["history"]["steps"] == killed_at:
                raise SimulatedKillError

        checkpointer.save = save_and_raise
        monkeypatch.setenv("ROTBENCH_CUDA_GRAPHS", str(int(use_graphs)))
        with (
            nullcontext() if is_real else use_fake_device(use_graphs),
            process.configure_determinism(task.device, True) as caveats,
        ):
            outcome = trainer.train_task(task, code_version, checkpointer)
        assert not caveats
        return outcome, checkpointer.resumed_at

    eager, _ = run_trial("eager", use_graphs=False)
    with pytest.raises(SimulatedKillError):
        run_trial("graph", use_graphs=True, killed_at=1)
    resumed, resumed_at = run_trial("graph", use_graphs=True)
    assert resumed_at == 1 and resumed.history.curves == eager.history.curves
    measures_tau = values.get("loss") == "flow" or values.get("task") == "self-supervised"
    assert (resumed.history.replayed_steps > 0) != (
        measures_tau or "voxels" in values or values in LARGE_CASES
    )


@pytest.mark.parametrize("digest", [None, "0123abcd"])
def test_cuda_graphs_are_disabled_by_plugins_not_by_names(digest):
    task = make_task(task="arrays")
    stage = task.stages(initialize_model(task))[0]
    backbone = ComponentVersion("pointnet++", 1, digest)
    code_version = replace(get_code_version(load_registry(), task.config), backbone=backbone)
    with use_fake_device():
        assert can_use_cuda_graphs(task, stage, code_version) == (digest is None)


def test_fake_device_detects_synchronization_and_nondeterminism():
    with use_fake_device() as device:
        x = torch.ones(1, 1, 4, 4).to(FAKE_DEVICE, non_blocking=True).requires_grad_()
        torch.nn.functional.adaptive_avg_pool2d(x, 3).sum().backward()
        assert x.grad.sum().item() == 9
        with pytest.raises(AssertionError, match="two devices"):
            x + torch.ones(4)
    assert device.synchronizations == ["_local_scalar_dense"] and len(device.nondeterministic) == 1


def test_nondeterministic_operation_adds_caveat():
    with process.configure_determinism(FAKE_DEVICE, True) as caveats:
        assert torch.are_deterministic_algorithms_enabled()
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
    assert "put_, which is not deterministic" in caveats[0]
    assert not torch.are_deterministic_algorithms_enabled()


def test_unusable_gpu_stops_run_unless_cpu_is_requested(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert (
        "cannot use: it is built"
        in invoke_cli("train", *TINY_ARGUMENTS, "--out", tmp_path, code=2).stderr
    )
    invoke_cli("train", *TINY_ARGUMENTS, "--out", tmp_path, "--gpus-per-trial", 0)
    assert detect_local_resources(request=ResourceRequest(gpus=0)).gpus == 0


def test_thread_count_follows_worker_nodes():
    request, head = ResourceRequest(), Resources(1, 0)
    assert request.resolve(PointNet2(), [head, Resources(16, 0)]) == Resources(4, 0)
    assert request.resolve(PointNet2(), [head, Resources(8, 4)]) == Resources(2, 1)


@pytest.mark.slow
def test_reused_process_still_compiles_twentieth_trial(monkeypatch):
    graphs, compile_ = [], torch.compile
    backend = {"backend": lambda graph, inputs: graphs.append(graph) or graph}
    monkeypatch.setattr(torch, "compile", lambda function, mode: compile_(function, **backend))
    task = make_task(task="tiny", compile=True)
    for trial in range(20):
        process.configure_process(1, task.device, will_compile=True)
        layers = torch.nn.Linear(9, trial + 1), torch.nn.Linear(trial + 1, 9)
        task.backbone = SimpleNamespace(build=lambda _, layers=layers: torch.nn.Sequential(*layers))
        initialize_model(task).network(torch.ones(2, 9))
        assert len(graphs) == trial + 1


def test_doctor_passes_and_detects_wrong_gradients(tmp_path, monkeypatch):
    stdout = invoke_cli("doctor", "--out", tmp_path).stdout
    assert "cpu trial  median" in stdout and "FAILED" not in stdout and not any(tmp_path.iterdir())
    assert "FAILED results" in invoke_cli("doctor", "--out", "/dev/null/x", code=1).stdout
    with use_fake_device():
        assert "within" in doctor.compare_gradients(FAKE_DEVICE)
        monkeypatch.setattr(
            FakeDeviceTensor, "reciprocal", lambda x: 1.01 * x.pow(-1), raising=False
        )
        with pytest.raises(ArithmeticError, match="has relative error"):
            doctor.compare_gradients(FAKE_DEVICE)


@pytest.mark.gpu
def test_doctor_passes_on_a_gpu():
    assert "steps as a CUDA graph" in run_subprocess("doctor").stdout


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("values", [*CASES, *LARGE_CASES], ids=str)
def test_step_never_synchronizes_gpu(values, precision):
    step = build_step("cuda", precision=precision, **values)
    step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        model = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(each.isfinite().all() for each in model.parameters())


@pytest.mark.gpu
@pytest.mark.parametrize("setting", ["precision=float32", "precision=bfloat16", "compile=true"])
def test_the_trainer_learns_on_cuda(tmp_path, setting):
    run_subprocess("train", "steps=500", setting, "--out", tmp_path)
    row = read_trials(tmp_path).iloc[0]
    assert row.device != "cpu" and row.median_deg < 30


@pytest.mark.parametrize("backbone", ["pointnet-small", "pointnet2-msg"])
@pytest.mark.slow(but="small")
def test_bfloat16_applies_to_network_but_not_loss(backbone, monkeypatch):
    task = make_task(precision="bfloat16", loss="flow", backbone=backbone, points=40, batch_size=2)
    model, outputs = initialize_model(task), []
    if backbone == "pointnet2-msg":  # Use fewer centers, as bfloat16 is slow on most CPUs.
        for level in model.network.levels:
            monkeypatch.setattr(level, "center_count", 4)
    model.network.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    batch = next(task.batches(None, 0))
    loss = compute_training_loss(task, model, batch, RotationLayer.loss)
    shapes = batch[0] @ batch[1]
    exact = (shapes @ model.head(outputs[0].detach()).mT - batch[0]).square().mean()
    assert outputs[0].dtype == torch.bfloat16 and loss.item() == pytest.approx(
        exact.item(), rel=1e-5
    )
    outputs[0].sum().backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())


@pytest.mark.parametrize("precision", ["float32", "tf32"])
def test_tf32_is_enabled_only_on_request(precision):
    backends, flags = torch.backends, set()

    def read_tf32_flags(*_):
        with backends.cudnn.flags(enabled=False):  # This reads the legacy flag.
            pass
        operators = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul
        return {
            backends.cuda.matmul.allow_tf32,
            *(each.fp32_precision == "tf32" for each in operators),
        }

    before = backends.cudnn.conv.fp32_precision
    run_training(
        make_task(task="tiny", precision=precision), None, lambda _: flags.update(read_tf32_flags())
    )
    assert flags == {precision == "tf32"} and backends.cudnn.conv.fp32_precision == before


@pytest.mark.parametrize("values", [CASES[1], CASES[3]], ids=str)
def test_tf32_cannot_affect_data_or_losses(values, monkeypatch):
    with use_fake_device():
        task = make_task(gradient="autograd", **values)
        task.device = FAKE_DEVICE
        model = initialize_model(task)
        model.network.forward = lambda clouds: clouds.flatten(1)[:, :9]
        monkeypatch.setattr(torch.Tensor, "__matmul__", None, raising=False)
        assert task.loss(model, next(task.batches(None, 0)), RotationLayer.loss).isfinite()
