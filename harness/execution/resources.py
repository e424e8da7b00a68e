"""The CPUs and GPUs of a machine, and the share of them that each trial gets."""

import math
import os
import statistics
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from ...layers.errors import InputError
from ...tasks import Backbone
from ...tasks.core.devices import count_usable_cpus
from ..training.failures import UnusableGpuError


@dataclass(frozen=True)
class Resources:
    """CPUs and GPUs: those of a node, or those reserved for one trial."""

    cpus: int
    gpus: float

    def __str__(self) -> str:
        return f"{self.cpus} CPUs and {self.gpus:g} GPUs"

    def count_slots(self, node: "Resources") -> int:
        """Return how many trials with these resources can run concurrently on `node`."""
        cpu_slots = node.cpus // self.cpus
        if not self.gpus:
            return cpu_slots
        return min(cpu_slots, math.floor(node.gpus) * math.floor(1 / self.gpus + 1e-9))

    def double_share(self, nodes: Sequence["Resources"]) -> "Resources | None":
        """Return twice the share, so that fewer trials compete for memory, or None at the limit."""
        if 0 < self.gpus < 1:
            return Resources(self.cpus, min(1.0, 2 * self.gpus))
        max_cpus = max(node.cpus for node in nodes if node.gpus >= self.gpus)
        return Resources(min(2 * self.cpus, max_cpus), self.gpus) if self.cpus < max_cpus else None


@dataclass(frozen=True)
class ResourceRequest:
    """The resources that the user requests per trial. None selects the backbone's default."""

    cpus: int | None = None
    gpus: float | None = None

    def __post_init__(self) -> None:
        if self.cpus is not None and not (isinstance(self.cpus, int) and self.cpus >= 1):
            raise InputError(f"cpus_per_trial must be a positive integer, not {self.cpus!r}")
        if self.gpus is not None and not 0 <= self.gpus <= 1:
            raise InputError(f"gpus_per_trial must be from 0 to 1, not {self.gpus!r}")

    def resolve(self, backbone: Backbone, nodes: Sequence[Resources]) -> Resources:
        """Return one trial's resources. Raise InputError if none of `nodes` has them."""
        gpus = self.gpus
        if gpus is None:
            gpus = backbone.gpus if any(node.gpus for node in nodes) else 0
        resources = Resources(self.cpus or _choose_thread_count(backbone.cpus, gpus, nodes), gpus)
        if not any(resources.count_slots(node) for node in nodes):
            available = "; ".join(sorted(set(map(str, nodes))))
            raise InputError(
                f"no machine has the {resources} that a trial requests (available: {available}); "
                "lower --cpus-per-trial or --gpus-per-trial"
            )
        return resources


def _choose_thread_count(max_count: int, gpus: float, nodes: Sequence[Resources]) -> int:
    """Return the most threads, up to `max_count`, that leave no GPU idle on the median node.

    The median is weighted by capacity. All nodes use this one count, so that their results agree.
    """
    thread_counts = []
    for node in nodes:
        if node.cpus and node.gpus >= gpus:
            slot_count = Resources(1, gpus).count_slots(node) if gpus else 1
            thread_counts += [node.cpus // slot_count] * (slot_count if gpus else node.cpus)
    return min(max_count, statistics.median_low(thread_counts)) if thread_counts else max_count


def detect_local_resources(
    cpus: int | None = None, request: ResourceRequest | None = None
) -> Resources:
    """Return the usable CPUs, at most `cpus`, and the CUDA devices unless `request.gpus` is 0."""
    cpu_count = min(cpus or count_usable_cpus(), count_usable_cpus())
    if request and request.gpus == 0:
        return Resources(cpu_count, 0)
    gpu_count = torch.cuda.device_count()
    if gpu_count or _can_open_nvidia_device():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            is_usable = torch.cuda.is_available()
        if not is_usable:
            version = torch.version.cuda
            build = f"it is built for CUDA {version}." if version else "it is built without CUDA."
            raise UnusableGpuError(" ".join([build, *(str(each.message) for each in caught)]))
    return Resources(cpu_count, gpu_count)


def _can_open_nvidia_device() -> bool:
    """Return True if this job has a GPU. Slurm and containers hide or block the others."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return False
    for path in Path("/dev").glob("nvidia[0-9]*"):
        with suppress(OSError), path.open("rb"):
            return True
    return False
