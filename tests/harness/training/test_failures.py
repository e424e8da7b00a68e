"""A failure's cause follows from its exception, and decides whether the trial is retried."""

import pickle
from dataclasses import replace

import pytest
import torch
from torch.utils.data import DataLoader

from rotbench.harness.execution.ray.scheduler import Scheduler
from rotbench.harness.execution.resources import Resources
from rotbench.harness.execution.session import RunOptions, open_session
from rotbench.harness.training.failures import (
    FailureCause,
    StageLockedError,
    UnusableGpuError,
    classify_exception,
)
from rotbench.harness.training.job import run_job
from rotbench.sweeps import read_sweep

from ..support import read_trials, write_tiny_sweep


def allocate_too_much(batch=None):
    return torch.empty(2**46)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (ValueError("CUDA error: out of memory"), "exception"),
        (RuntimeError("the shape of the data is not a CUDA error: out of memory"), "exception"),
        (SystemExit(0), "exception"),
        (MemoryError(), "out_of_memory"),
        (torch.OutOfMemoryError("Tried to allocate 2.00 GiB"), "out_of_memory"),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), "cuda_error"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), "cuda_error"),
        (torch.AcceleratorError("device-side assert triggered"), "cuda_error"),
        (UnusableGpuError("it is built without CUDA."), "unusable_gpu"),
        (StageLockedError(), "stage_locked"),
    ],
    ids=repr,
)
def test_exception_is_classified(error, cause):
    assert classify_exception(error) is FailureCause(cause)


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "Triton Error [CUDA]: out of memory",
    ],
)
def test_cuda_allocation_failure_needs_more_memory_and_new_worker(message):
    cause = classify_exception(RuntimeError(message))
    assert cause is FailureCause.CUDA_OUT_OF_MEMORY
    assert cause.needs_more_memory and cause.needs_new_worker


def test_explicitly_chained_exception_is_classified_by_its_cause():
    error = ValueError("the batch could not be built")
    error.__context__ = MemoryError()
    assert classify_exception(error) is FailureCause.EXCEPTION
    error.__cause__ = MemoryError()
    assert classify_exception(error) is FailureCause.OUT_OF_MEMORY


@pytest.mark.parametrize("worker_count", [0, 1])
def test_cpu_allocator_error_is_out_of_memory(worker_count):
    with pytest.raises(RuntimeError) as raised:
        list(DataLoader([0], num_workers=worker_count, collate_fn=allocate_too_much))
    cause = classify_exception(raised.value)
    assert cause is FailureCause.OUT_OF_MEMORY and not cause.needs_new_worker


@pytest.mark.parametrize(
    ("fault", "cause", "cpu_counts"),
    [("misleading", "exception", [1]), ("allocate", "out_of_memory", [1, 2, 4])],
)
def test_only_out_of_memory_is_retried_with_more_cpus(tmp_path, fault, cause, cpu_counts):
    sweep = read_sweep(write_tiny_sweep(tmp_path, f"fault: {fault}"))
    with open_session(sweep, tmp_path / "out", RunOptions()) as session:
        scheduler, allocations = Scheduler(session, [Resources(4, 0)]), []
        while session.queue.ready:
            scheduler.start_round()
            allocations.append(scheduler.resources.cpus)
            job = replace(pickle.loads(scheduler.suggest_config("id")["job"]), step_timeout_s=None)
            scheduler.complete_trial("id", pickle.dumps(run_job(job, session.registry.plugins)))
    (row,) = read_trials(tmp_path / "out").itertuples()
    assert (row.status, row.failure_cause, row.threads) == ("failed", cause, 1)
    assert allocations == cpu_counts
    assert ("# not out of memory" in row.error) == (fault == "misleading")
