"""The Python calls that run sweeps and single trials. The command line wraps them."""

import copy
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ..layers.errors import InputError
from ..results import Results
from ..sweeps import Sweep, read_sweep
from ..sweeps.sweep import as_plugins
from ..tasks.data.caching import clear_data_cache
from ..tasks.registry import unload_plugins
from . import output
from .console import stderr_console
from .errors import RunStopped, TrialsFailed
from .execution import in_process, ray
from .execution.resources import ResourceRequest, Resources, detect_local_resources
from .execution.session import RunOptions, Session, open_session

Location = str | os.PathLike[str]
SweepSource = Location | Mapping[str, Any] | Sweep
Plugins = Sequence[Location | type] | Location | type


def run(
    sweep: SweepSource,
    /,
    *,
    out: Location | None = None,
    plugins: Plugins = (),
    address: str | None = None,
    cpus: int | None = None,
    cpus_per_trial: int | None = None,
    gpus_per_trial: float | None = None,
    checkpoint_every: float = 60,
    step_timeout: float = 3600,
    keep_weights: bool = False,
    **keys: Any,
) -> Results:
    """Train a sweep's missing trials on Ray Tune, print the leaderboard, and write the report.

    Args:
        sweep: the name of a built-in sweep, a YAML file, or a dict with the same content.
        out: the output directory, or a URI such as s3://. The default is runs/NAME.
        plugins: your files and classes, in addition to those that the sweep names.
        address: the Ray cluster to join, "auto" or "HOST:PORT". The default starts a private one.
        cpus: the maximum number of this machine's CPUs to use.
        cpus_per_trial, gpus_per_trial: each trial's resources. The backbone sets the defaults.
        checkpoint_every: the interval between checkpoints, in seconds.
        step_timeout: the seconds without a step after which a trial is restarted.
        keep_weights: whether to store each final model, for `load_model`.
        keys: values that override the sweep's keys, as in `seed=[0, 1]`.

    Returns:
        All the results in `out`, as `load` returns them.

    Raises:
        InputError: if the input is invalid. Nothing has been trained.
        TrialsFailed: if some trials failed. The others have been stored.
        RunStopped: if another error, such as a full disk, stopped the run.
    """
    request = ResourceRequest(cpus_per_trial, gpus_per_trial)
    options = RunOptions(request, checkpoint_every, keep_weights, step_timeout)
    with _plan_session(sweep, plugins, keys, out, options) as session:
        machine = detect_local_resources(cpus, ResourceRequest(gpus=0) if address else request)
        _validate_and_announce(session, None if address else machine)
        ray.run_with_ray(session, address, machine)
        return _finish_run(session, with_report=True)


def train(
    settings: Mapping[str, Any] | Sweep | None = None,
    /,
    *,
    out: Location | None = "runs/train",
    plugins: Plugins = (),
    cpus_per_trial: int | None = None,
    gpus_per_trial: float | None = None,
    checkpoint_every: float = 60,
    keep_weights: bool = False,
    **keys: Any,
) -> Results:
    """Train one trial in this process, without Ray. The results equal those of a sweep.

    `settings` and `keys` take one value per key. The other arguments are those of `run`.
    """
    sweep = _load_sweep(settings or {}, plugins, keys)
    if swept := [key for axes in sweep.list_axes() for key in axes if len(axes[key]) > 1]:
        raise InputError(f"train takes one value of {swept[0]}; use `rotbench run` for several")
    request = ResourceRequest(cpus_per_trial, gpus_per_trial)
    options = RunOptions(request, checkpoint_every, keep_weights)
    with _plan_session(sweep, (), {}, out, options) as session:
        machine = detect_local_resources(request=request)
        _validate_and_announce(session, machine)
        in_process.run_in_process(session, machine)
        results = _finish_run(session, with_report=False)
    if keep_weights:
        location = shlex.quote(str(session.storage))
        for trial_id in session.queue.finished:
            print(f"Model {trial_id}: rotbench predict {location} {trial_id} FILE")
    return results


def dry_run(
    sweep: SweepSource,
    /,
    *,
    out: Location | None = None,
    plugins: Plugins = (),
    keep_weights: bool = False,
    **keys: Any,
) -> None:
    """Validate a sweep and list its trials, marking the stored ones. See `run` for arguments."""
    with _plan_session(sweep, plugins, keys, out, RunOptions(keep_weights=keep_weights)) as session:
        output.print_queue(session.queue)


def _load_sweep(source: SweepSource, plugins: Plugins, keys: Mapping[str, Any]) -> Sweep:
    sweep = copy.deepcopy(source) if isinstance(source, Sweep) else read_sweep(source)
    sweep.override(keys)
    sweep.validate_size()
    sweep.plugins = list(dict.fromkeys([*sweep.plugins, *as_plugins(plugins)]))
    return sweep


@contextmanager
def _plan_session(
    source: SweepSource,
    plugins: Plugins,
    keys: Mapping[str, Any],
    out: Location | None,
    options: RunOptions,
) -> Iterator[Session]:
    """Yield a session. Errors become InputError before training starts, and RunStopped after."""
    session = None
    try:
        session = open_session(_load_sweep(source, plugins, keys), out, options)
        yield session
    except BrokenPipeError:
        raise
    except KeyboardInterrupt:
        if session:
            stderr_console.print(f"Interrupted. {_describe_stored_trials(session)}")
        raise
    except (OSError, ValueError) as error:
        if session and (session.has_started or not isinstance(error, InputError)):
            cause = f"{type(error).__name__}: {error}"
            raise RunStopped(f"Stopped by {cause}. {_describe_stored_trials(session)}") from error
        if isinstance(error, InputError):
            raise
        raise InputError(error) from error  # Plugins and libraries raise plain ValueErrors.
    finally:
        unload_plugins()
        clear_data_cache()


def _describe_stored_trials(session: Session) -> str:
    counts = f"{len(session.queue.finished)} of {session.queue.total}"
    return f"{counts} trials are stored; rerun the same command to resume."


def _validate_and_announce(session: Session, machine: Resources | None) -> None:
    """Validate, then print the trial counts. `machine` is None for a cluster, not yet joined."""
    if machine:
        session.validate_resources([machine])
    session.validate_writable()
    total, reused = session.queue.total, len(session.queue.finished)
    if reused:
        stderr_console.print(
            f"Reusing {reused} stored trial(s) with the same settings, data and code."
        )
    stderr_console.print(f"Training {total - reused} of {total} trials into {session.storage}")


def _finish_run(session: Session, with_report: bool) -> Results:
    from ..results.report.page import write_report

    queue, results, page = session.queue, Results([session.storage]), None
    if with_report:  # The report is written first, since printing fails on a closed pipe.
        page = write_report(results, session.storage.open_subdirectory("report"), session.name)
    rows = [*queue.finished.values(), *queue.failed.values()]
    output.print_leaderboard(results.where(cell_id={row["cell_id"] for row in rows}))
    if page:
        print(f"Report: {page}")
    if not queue.is_complete:
        output.print_failures(list(queue.failed.values()), stderr_console.print)
        raise TrialsFailed(f"Only {len(queue.finished)} of {queue.total} trials finished.", results)
    return results
