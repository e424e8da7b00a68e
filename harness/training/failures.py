"""The causes of a failed trial, which decide retries, aborts and worker replacement."""

import re
import socket
from enum import StrEnum, auto

import torch

from ...layers.errors import InputError

# torch and Triton raise a plain RuntimeError for these, so only its message identifies them.
_CPU_ALLOCATOR_ERROR = re.compile(r"(?m)^(RuntimeError: )?\[enforce fail at alloc_cpu\.cpp")
_CUDA_ERROR = re.compile(r"(CUDA error|cuDNN error|Triton Error \[CUDA\]): (?P<status>.*)")
_CUDA_ALLOCATION_STATUS = re.compile(r"out of memory|CU(BLAS|DNN)_STATUS_\w*ALLOC(ATION)?_FAILED")


class FailureCause(StrEnum):
    """The values of the column `failure_cause`."""

    EXCEPTION = auto()
    OUT_OF_MEMORY = auto()
    CUDA_OUT_OF_MEMORY = auto()
    """An allocation failed inside CUDA or one of its libraries, outside torch's allocator."""
    CUDA_ERROR = auto()
    UNUSABLE_GPU = auto()
    STAGE_LOCKED = auto()
    WORKER_DIED = auto()

    @property
    def needs_more_memory(self) -> bool:
        return self in (FailureCause.OUT_OF_MEMORY, FailureCause.CUDA_OUT_OF_MEMORY)

    @property
    def needs_new_worker(self) -> bool:
        """True if every later CUDA call in the same process may fail too."""
        return self in (FailureCause.CUDA_ERROR, FailureCause.CUDA_OUT_OF_MEMORY)


class UnusableGpuError(InputError):
    """The node has a GPU that torch cannot use, so every trial there would fail."""

    def __init__(self, reason: object) -> None:
        super().__init__(
            f"{socket.gethostname()} has a GPU that torch {torch.__version__} cannot use: {reason} "
            "Run `rotbench doctor`, or train on the CPU with --gpus-per-trial 0."
        )


class StageLockedError(RuntimeError):
    """Another trial is training a stage that this trial shares."""


def classify_exception(error: BaseException) -> FailureCause:
    """Return the cause of `error`, looking through `raise … from` for a more specific one."""
    if isinstance(error, UnusableGpuError):
        return FailureCause.UNUSABLE_GPU
    if isinstance(error, StageLockedError):
        return FailureCause.STAGE_LOCKED
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return FailureCause.OUT_OF_MEMORY
    if isinstance(error, RuntimeError):
        if _CPU_ALLOCATOR_ERROR.search(str(error)):
            return FailureCause.OUT_OF_MEMORY
        match = _CUDA_ERROR.match(str(error))
        if match and _CUDA_ALLOCATION_STATUS.match(match["status"]):
            return FailureCause.CUDA_OUT_OF_MEMORY
        if match or isinstance(error, torch.AcceleratorError):
            return FailureCause.CUDA_ERROR
    return classify_exception(error.__cause__) if error.__cause__ else FailureCause.EXCEPTION
