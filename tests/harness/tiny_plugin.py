"""A task that trains in milliseconds, and fails on request."""

import gc
import itertools
import os
import time
from pathlib import Path

import numpy as np
import torch

from rotbench.harness.training import process
from rotbench.layers import geodesic_angle
from rotbench.tasks import Backbone, Dataset, Errors, Regressor, Stage, Task, TrialConfig
from rotbench.tasks.data.rotation_sampling import random_rotations

if "TINY_LOG" in os.environ:  # The GPUs of a test's cluster are only logical Ray resources.
    process.select_device = lambda use_gpu: torch.device("cpu")


class Linear(Backbone):
    name = "linear"
    inputs = "matrices"

    def build(self, outputs):
        return torch.nn.Sequential(torch.nn.Dropout(0.05), torch.nn.Linear(9, outputs))


class TinyConfig(TrialConfig):
    steps: int = 20
    lr: float = 0.03
    pause: float = 0.0
    fault: str = "none"
    stage_count: int = 1
    corrupt_test: bool = False


class SignDescent:
    """An optimizer that avoids torch.optim, which takes two seconds to import the compiler."""

    def __init__(self, parameters, lr):
        self.param_groups = [{"params": list(parameters), "lr": lr}]

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data -= self.param_groups[0]["lr"] * parameter.grad.sign()

    def state_dict(self):
        return {"param_groups": []}

    def load_state_dict(self, state):
        pass


def log_event(event):
    if log := os.environ.get("TINY_LOG"):
        with Path(log).open("a") as file:
            file.write(f"{event} {os.getpid()} {time.time()}\n")


def assert_no_live_models():
    """Assert that reference counting alone has freed the models of this process's past trials."""
    if "TINY_WARMED_UP" in os.environ and gc.isenabled():
        # Exempt the first trial, whose frames torch's lazy imports keep alive.
        gc.freeze()
        gc.disable()
    os.environ["TINY_WARMED_UP"] = "1"
    assert not any(type(each) is torch.nn.Parameter for each in gc.get_objects())


def get_assigned_cpus():
    import ray

    return ray.get_runtime_context().get_assigned_resources()["CPU"]


class Tiny(Task):
    name = "tiny"
    inputs = "matrices"
    default_backbone = "linear"
    Config = TinyConfig

    @classmethod
    def inspect(cls, config, split):
        return Dataset("tiny")

    def build_model(self):
        log_event(f"start:{self.config.seed}")
        if self.config.fault == "check-leaks":
            assert_no_live_models()
        head = self.build_head()
        return Regressor(self.backbone.build(head.dim), head)

    def stages(self, model):
        config = self.config
        optimizer_class = torch.optim.Adam if config.stage_count > 1 else SignDescent
        return [
            Stage(
                str(index),
                config.steps,
                optimizer_class(model.parameters(), config.lr),
                lambda progress: 1 - progress,
            )
            for index in range(config.stage_count)
        ]

    def batches(self, stage, first_step):
        for step in itertools.count(first_step):
            self._inject_fault(step)
            rotations = random_rotations("haar", 8, np.random.default_rng([self.config.seed, step]))
            if self.config.fault == "nan" and step > 10:
                rotations = rotations * np.nan
            yield rotations.to(self.device)

    def loss(self, model, batch, score):
        return score(model.head, model.network(batch.flatten(1)), batch).mean()

    def evaluate(self, model):
        rng = np.random.default_rng(len(self.split))
        rotations = random_rotations("haar", 8, rng).to(self.device)
        labels = rotations.mT if self.config.corrupt_test and self.split == "test" else rotations
        angles = geodesic_angle(model(rotations.flatten(1)), labels).rad2deg()
        return Errors(list("abcdefgh"), {"angle_deg": angles.cpu().numpy()})

    def _inject_fault(self, step):
        if self.config.pause and not Path(f"{os.environ.get('TINY_LOG')}.no-pause").exists():
            time.sleep(self.config.pause)
        if self.config.fault == "raise" and not os.environ.get("TINY_REPAIRED"):
            raise ArithmeticError("asked to fail")
        if self.config.fault == "exit":
            raise SystemExit(0)
        hang_marker = Path(f"{os.environ.get('TINY_LOG')}.hung")
        if self.config.fault == "hang-once" and step == 10 and not hang_marker.exists():
            hang_marker.touch()
            time.sleep(10**6)
        if (self.config.fault, self.config.seed) == ("cuda", 3) or "TINY_CUDA_BROKEN" in os.environ:
            os.environ["TINY_CUDA_BROKEN"] = "for the rest of this process"
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if self.config.fault == "die":
            os._exit(1)
        if self.config.fault == "misleading":
            raise ValueError("MemoryError: CUDA error: out of memory")  # not out of memory
        if self.config.fault == "allocate":
            torch.empty(2**46)
        if self.config.fault == "memory" and get_assigned_cpus() < 2:
            raise torch.OutOfMemoryError("too many concurrent trials")
