"""The summaries that the commands print: leaderboards, trial lists, failures and status."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..layers.errors import InputError
from . import console
from .console import format_value, stderr_console

if TYPE_CHECKING:
    from ..results import Results
    from ..results.store.storage import Storage
    from .execution.trial_queue import TrialQueue

_MAX_LISTED_FAILURES = 5
_MAX_LISTED_TRIALS = 20


def print_leaderboard(results: "Results") -> None:
    if console.is_in_notebook():
        from IPython.display import display

        display(results)
        return
    from ..results.report.leaderboard import build_leaderboards

    boards, notes = build_leaderboards(results)
    for board in boards:
        console.print_table(*board)
    for note in notes:
        print(*console.format_lines(note))
    if not boards:
        stderr_console.print("No final trial has finished. Query `trials` or `costs` with SQL.")


def print_queue(queue: "TrialQueue") -> None:
    """Print the trials of a dry run, with a column for each key that varies."""
    trials = [(trial, "done") for trial in queue.reused]
    trials += [(trial, "to do") for trial in queue.ready]
    keys = dict.fromkeys(key for trial, _ in trials for key in trial.config)
    values = {key: {format_value(trial.config.get(key)) for trial, _ in trials} for key in keys}
    varying_keys = [key for key in keys if len(values[key]) > 1]
    constants = [
        f"{key}={next(iter(values[key]))}"
        for key in keys
        if key not in varying_keys and values[key] != {"None"}
    ]
    rows = [
        [trial.trial_id, state, trial.role, *map(trial.config.get, varying_keys)]
        for trial, state in trials
    ]
    console.print_table(["trial_id", "state", "role", *varying_keys], rows)
    print(f"All with {' '.join(constants)}")
    pending_count = queue.total - len(trials)
    suffix = f", {pending_count} that depend on a search" if pending_count else ""
    print(f"{queue.total} trials: {len(queue.reused)} done, {len(queue.ready)} to do{suffix}")


def print_trials(trials: Any, tasks: dict[str, Any]) -> None:
    """Print the `trials` table, with the settings that distinguish its rows."""
    keys = dict.fromkeys(key for info in tasks.values() for key in (*info["keys"], "code_version"))
    varying_keys = [key for key in keys if key in trials and trials[key].nunique() > 1]
    if len(trials):
        columns = ["trial_id", "status", "role", "method", *varying_keys]
        console.print_dataframe(trials[columns], "table")


def print_failures(rows: list[Any], print_line: Callable[[str], object] = print) -> None:
    for row in rows[:_MAX_LISTED_FAILURES]:
        cause = row["error"].strip().splitlines()[-1]
        print_line(f"Failed: {row['method']}, seed {row['seed']} ({row['trial_id']}): {cause}")
    if rows:
        print_line("Tracebacks are in the `error` column. Rerun the sweep to retry them.")


def print_status(storage: "Storage") -> None:
    """Print the progress of the latest run, and the stored trials by status."""
    from ..results.store.sidecars import read_progress
    from ..results.store.snapshot import Snapshot
    from .execution.progress import HEARTBEAT_INTERVAL_S, format_progress

    rows = Snapshot.read_validated(storage).trials.to_pylist()
    if state := read_progress(storage):
        heartbeat_age_s = time.time() - state["updated"]
        if state["state"] == "running" and heartbeat_age_s > 6 * HEARTBEAT_INTERVAL_S:
            state["state"] = f"no heartbeat for {heartbeat_age_s:.0f} s, probably killed"
        print(f"Latest run ({state['state']}): {format_progress(state)}")
        running = state.get("running", []) if state["state"] == "running" else []
        for trial in running[:_MAX_LISTED_TRIALS]:
            idle = console.format_duration(time.time() - trial["heard"])
            print(f"  {trial['label']}: step {trial['step']}, {idle} since its last step")
    elif not rows:
        raise InputError(f"{storage} holds no run; pass the --out directory of a run")
    statuses = [row["status"] for row in rows]
    counts = [
        f"{statuses.count(status)} {status}" for status in ("done", "diverged", "pruned", "failed")
    ]
    print(f"Stored trials: {', '.join(counts)}")
    print_failures([row for row in rows if row["status"] == "failed"])
