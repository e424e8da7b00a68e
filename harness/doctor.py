"""The `doctor` command: describes a machine, and checks that rotbench trains correctly on it."""

import os
import platform
import shutil
import subprocess
import tempfile
import uuid
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

from ..layers import RotationLayer, wxyz_to_matrix
from ..layers.cache import get_cache_directory, get_writable_cache_directory
from ..layers.errors import SlowFallbackWarning
from ..results.store.storage import open_storage
from ..sweeps import read_sweep
from ..sweeps.plan import plan_sweep
from ..tasks.core.devices import count_usable_cpus
from .execution.resources import detect_local_resources
from .training import process
from .training.failures import UnusableGpuError
from .training.job import Job, run_job

_SMOKE_TEST_SETTINGS = {"task": "arrays", "steps": 300, "gradient": "rpmg"}
_MAX_MEDIAN_ERROR_DEG = 20
_GRADIENT_TOLERANCE = 1e-3


class CheckResult(NamedTuple):
    topic: str
    text: str
    passed: bool = True


def diagnose_machine(out: str | None, has_gpu: bool | None = None) -> list[CheckResult]:
    """Run every check in this process. `has_gpu` is what a cluster reports for this node."""
    checks = [
        _run_check("system", _describe_system),
        _run_check("driver", _describe_driver),
        _run_check("cache", _check_cache),
        _run_check("results", partial(_check_storage, out)),
        _run_check("cpu trial", lambda: _summarize_trial(_run_smoke_test(False))),
    ]
    try:
        has_gpu = has_gpu or detect_local_resources().gpus > 0
        process.select_device(has_gpu)
    except UnusableGpuError as error:
        return [*checks, CheckResult("gpu", str(error), False)]
    return [*checks, *(_check_gpus() if has_gpu else [CheckResult("gpu", "none")])]


def _check_gpus() -> Iterator[CheckResult]:
    indices = {torch.cuda.get_device_name(i): i for i in range(torch.cuda.device_count())}
    for index in indices.values():
        with torch.cuda.device(index):
            yield _run_check("gpu", _describe_gpu)
            yield _run_check("gradients", partial(compare_gradients, torch.device("cuda")))
            yield _run_check("gpu trial", _compare_graph_and_eager_runs)


def _run_check(topic: str, check: Callable[[], str]) -> CheckResult:
    """Run `check`. It fails if it raises, or if rotbench warns of a fallback to slower code."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            text = check()
        except Exception as error:
            return CheckResult(topic, f"{type(error).__name__}: {error}", False)
    fallbacks = {str(each.message) for each in caught if each.category is SlowFallbackWarning}
    return CheckResult(topic, "; ".join([text, *fallbacks]), not fallbacks)


def _describe_system() -> str:
    versions = []
    for name in ("rotbench", "triton", "ray"):
        try:
            versions.append(f"{name} {metadata.version(name)}")
        except metadata.PackageNotFoundError:
            versions.append(f"no {name}")
    machine = f"{platform.platform()}, {count_usable_cpus()} CPUs"
    return ", ".join([machine, process.describe_versions(), *versions])


def _describe_driver() -> str:
    version = torch.version.cuda
    build = f"torch is built for CUDA {version}" if version else "torch has no CUDA"
    if not shutil.which("nvidia-smi"):
        return f"no nvidia-smi; {build}"
    query = ["nvidia-smi", "--query-gpu=driver_version,name", "--format=csv,noheader"]
    stdout = subprocess.run(query, capture_output=True, text=True, timeout=30).stdout
    return "; ".join([*dict.fromkeys(stdout.strip().splitlines()), build])


def _check_cache() -> str:
    if (directory := get_writable_cache_directory("")) != get_cache_directory(""):
        raise OSError(f"{get_cache_directory('')} is not writable; set ROTBENCH_CACHE")
    return f"{directory}, {shutil.disk_usage(directory).free / 2**30:,.0f} GiB free"


def _check_storage(out: str | None) -> str:
    storage, name = open_storage(out or "."), f".doctor-{uuid.uuid4().hex}"
    storage.write(name, b"written")
    content = storage.read(name)
    storage.delete(name)
    if content != b"written":
        raise OSError(f"{storage} returned different bytes from those written")
    return f"{storage} can be written and read"


def _describe_gpu() -> str:
    gpu = torch.cuda.get_device_properties()
    return f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 2**30:.0f} GiB"


def compare_gradients(device: torch.device) -> str:
    """Check gradients on `device` against the CPU, for two layers, via `loss` and `forward`."""
    rng, max_error = torch.Generator().manual_seed(0), 0.0
    target = wxyz_to_matrix(torch.randn(256, 4, generator=rng))
    for head in (RotationLayer("9d"), RotationLayer("9d", tau=0.25)):
        code = head.encode(target.roll(1, 0)) + 0.2 * torch.randn(256, 9, generator=rng)
        gradients = []
        for each in (torch.device("cpu"), device):
            x, labels = code.to(each, copy=True).requires_grad_(), target.to(each)
            head.to(each)
            (head.loss(x, labels).sum() + (head(x) - labels).square().sum()).backward()
            gradients.append(x.grad.cpu())  # type: ignore[union-attr]
        errors = (gradients[1] - gradients[0]).norm(dim=1) / gradients[0].norm(dim=1)
        if not errors.max() < _GRADIENT_TOLERANCE:
            raise ArithmeticError(f"{head.method} gradient has relative error {errors.max():.1e}")
        max_error = max(max_error, float(errors.max()))
    return f"within {max_error:.0e} of the CPU's"


def _compare_graph_and_eager_runs() -> str:
    """Train with CUDA graphs and with eager steps. The results must be identical."""
    graph_row = _run_smoke_test(True)
    with patch.dict(os.environ, ROTBENCH_CUDA_GRAPHS="0"):
        eager_row = _run_smoke_test(True)
    if graph_row["mean_deg"] != eager_row["mean_deg"]:
        raise ArithmeticError(
            f"the mean error is {graph_row['mean_deg']} with CUDA graphs and "
            f"{eager_row['mean_deg']} without; set ROTBENCH_CUDA_GRAPHS=0"
        )
    return (
        f"{_summarize_trial(graph_row)}, {graph_row['replayed_steps']} steps as a CUDA graph; "
        f"identical without graphs, at {eager_row['step_ms']:.2f} ms"
    )


def _run_smoke_test(use_gpu: bool) -> dict[str, Any]:
    (trial,) = plan_sweep(read_sweep(_SMOKE_TEST_SETTINGS)).trials
    with tempfile.TemporaryDirectory() as out:
        row = run_job(Job(trial, 1, use_gpu, out, "no checkpoints", 0, False))[0].row
    if row["error"] or not row["median_deg"] < _MAX_MEDIAN_ERROR_DEG:
        raise RuntimeError(row["error"] or f"the median error is still {row['median_deg']:.0f}°")
    return row


def _summarize_trial(row: dict[str, Any]) -> str:
    return f"median {row['median_deg']:.1f}°, {row['step_ms']:.2f} ms a step"
