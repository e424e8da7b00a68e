"""Helpers that run the command line or a training, and read the results."""

import inspect
import io
import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from .patches import apply_patches

ROTBENCH_EXECUTABLE = str(Path(sys.executable).with_name("rotbench"))
TINY_PLUGIN = Path(__file__).with_name("tiny_plugin.py")
TINY_ARGUMENTS = (f"plugins={TINY_PLUGIN}", "task=tiny")


def run_subprocess(*arguments, code=0, cwd=None, env=None, program=(ROTBENCH_EXECUTABLE,)):
    """Run `program`, and assert that it exits with `code` and prints no traceback."""
    command = list(map(str, [*program, *arguments]))
    result = subprocess.run(
        command, capture_output=True, text=True, cwd=cwd, env=os.environ | (env or {}), timeout=400
    )
    assert result.returncode == code, result.stderr
    assert "Traceback (most" not in result.stderr, result.stderr
    return result


def invoke_cli(*arguments, code=0, **options):
    """Run a command in this process, which saves importing torch again. It must not start Ray."""
    from typer.testing import CliRunner

    from rotbench.harness.cli import app
    from rotbench.tasks.data.caching import clear_data_cache

    clear_data_cache()
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result


def run_without_ray(*arguments, **options):
    """Invoke `rotbench run` with its trials trained in this process, to test non-Ray logic."""
    with apply_patches(["no-ray", "no-figures"]):
        return invoke_cli("run", *arguments, **options)


def build_patched_command(*names):
    """Return a `program` that runs the command line under `apply_patches(names)`."""
    return [sys.executable, inspect.getfile(apply_patches.__wrapped__), ",".join(names)]


def write_tiny_sweep(directory, text=""):
    path = Path(directory, "tiny.yaml")
    path.write_text(f"plugins: {TINY_PLUGIN}\ntask: tiny\n{text}")
    return path


def make_no_pause_env(directory):
    """Return variables that make the tiny task skip its pauses and log to `directory`/fast.log."""
    Path(directory, "fast.log.no-pause").touch()
    return {"TINY_LOG": str(Path(directory, "fast.log"))}


def run_uninterrupted(directory, seed_count, *settings):
    """Train the tiny task without Ray or pauses, and return its reproducible results."""
    (directory / "uninterrupted.yaml").write_text(f"seed: 0..{seed_count - 1}")
    arguments = *TINY_ARGUMENTS, *settings, "--out", directory / "uninterrupted"
    run_without_ray(directory / "uninterrupted.yaml", *arguments, env=make_no_pause_env(directory))
    return read_reproducible_results(directory / "uninterrupted")


def write_shapes(directory, category="thing", sizes=(100,), seed=0):
    rng = np.random.default_rng(seed)
    for split, count in (("train", 8), ("test", 3)):
        (directory / category / split).mkdir(parents=True)
        for index in range(count):
            points = rng.exponential((1, 2, 4), (sizes[index % len(sizes)], 3))
            np.save(directory / category / split / f"{split}_{index}.npy", points)
    return str(directory)


def make_task(split="test", **values):
    import torch

    from rotbench.sweeps.resolve import Resolver
    from rotbench.tasks.registry import Plugin, load_registry

    resolver = Resolver(load_registry((Plugin.read(TINY_PLUGIN),)))
    trial = resolver.build_trial(resolver.resolve_config(values))
    return resolver.registry.build_task(trial.config, torch.device("cpu"), split)


def run_training(task, *arguments):
    from rotbench.harness.training import trainer
    from rotbench.sweeps.identity import get_code_version
    from rotbench.tasks.registry import Plugin, load_registry

    registry = load_registry((Plugin.read(TINY_PLUGIN),))
    return trainer.train_task(task, get_code_version(registry, task.config), *arguments)


def read_trials(directory):
    path = Path(directory, "trials.parquet")
    if not path.exists():
        return pd.DataFrame(columns=["trial_id", "status"])
    # Given a path, pyarrow opens it twice, and a running sweep may replace the file in between.
    return pd.read_parquet(io.BytesIO(path.read_bytes()))


def read_reproducible_results(directory):
    """Return the sorted rows of the trials, curves and errors, without timings."""
    tables = [read_trials(directory)[["trial_id", "status", "mean_deg", "median_deg"]]]
    tables += [pd.read_parquet(Path(directory, f"{name}.parquet")) for name in ("curves", "errors")]
    return [sorted(map(tuple, table.to_numpy().tolist())) for table in tables]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {seconds} s"
        time.sleep(0.05)
    return value


class BackgroundProcess(subprocess.Popen):
    """A background command. A tag in its environment identifies all its descendants."""

    def __init__(self, command, env=None, **options):
        self.tag = uuid.uuid4().hex
        # Ray overwrites a worker's environment with its title unless SPT_NOENV is set.
        env = os.environ | (env or {}) | {"ROTBENCH_TEST_TAG": self.tag, "SPT_NOENV": "1"}
        super().__init__(
            list(map(str, command)), env=env, text=True, start_new_session=True, **options
        )

    def list_process_tree(self):
        processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("ROTBENCH_TEST_TAG") == self.tag:
                    processes.append(process)
        return processes

    def kill_process_tree(self):
        for process in self.list_process_tree():
            with suppress(psutil.Error):
                process.kill()
        self.wait()


@contextmanager
def run_in_background(*arguments, program=None, **options):
    program = program or build_patched_command("no-figures")
    run = BackgroundProcess([*program, *arguments], **options)
    try:
        yield run
    finally:
        run.kill_process_tree()


def read_trial_starts(log):
    """Return (seed, worker pid, time) for each trial start that the tiny task logged."""
    lines = map(str.split, Path(log).read_text().splitlines()) if Path(log).exists() else []
    return [
        (int(event.partition(":")[2]), int(pid), float(timestamp))
        for event, pid, timestamp in lines
    ]
