"""The progress of a run: its display, and the file that `rotbench status` reads."""

import math
import time
from html import escape
from typing import TYPE_CHECKING, Any

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from ...results.store.sidecars import write_progress
from ...results.store.storage import Storage
from ..console import format_duration, is_in_notebook, stderr_console

if TYPE_CHECKING:
    from .trial_queue import TrialQueue

HEARTBEAT_INTERVAL_S = 10
_DRAW_INTERVAL_S = 0.5
_PRINT_INTERVAL_S = 20
_MAX_LEADER_COUNT = 3


def format_progress(state: dict[str, Any]) -> str:
    fields = [f"{state['finished']} of {state['total']} trials finished"]
    if state["failed"]:
        fields.append(f"{state['failed']} failed")
    if state["state"] == "running" and state["seconds_left"] is not None:
        fields.append(f"about {format_duration(state['seconds_left'])} left")
    return ", ".join(fields)


class ProgressDisplay:
    """Shows a progress bar in a notebook or a terminal, and prints periodic lines elsewhere."""

    def __init__(self, queue: "TrialQueue", storage: Storage) -> None:
        self._queue, self._storage = queue, storage
        self._live = Live(
            console=stderr_console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._start_time = self._last_result_time = self._last_print_time = time.monotonic()
        self._last_draw_time = self._last_save_time = -math.inf
        self._completed_count = 0
        self._scores: dict[str, dict[str, tuple[str, int, list[float]]]] = {}
        """The label, the score's sign and the scores, by test set and then by `cell_id`."""
        self._running: dict[str, dict[str, Any]] = {}
        self._notebook_handle: Any = None

    def __enter__(self) -> "ProgressDisplay":
        if is_in_notebook():
            from IPython.display import display

            self._notebook_handle = display(self._render_notebook_bar(), raw=True, display_id=True)
        elif stderr_console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()
        if self._notebook_handle:
            self._notebook_handle.update(self._render_notebook_bar("ended"), raw=True)

    def record_heartbeat(self, trial_id: str, label: str, step: int) -> None:
        self._running[trial_id] = {"label": label, "step": step, "heard": time.time()}

    def record_completion(self, trial_id: str) -> None:
        self._running.pop(trial_id, None)
        self._completed_count += 1
        self._last_result_time = time.monotonic()

    def add_score(self, test_set: str, cell_id: str, label: str, sign: int, score: float) -> None:
        cells = self._scores.setdefault(test_set, {})
        cells.setdefault(cell_id, (label, sign, []))[2].append(score)

    def write_heartbeat(self) -> None:
        if time.monotonic() - self._last_save_time > HEARTBEAT_INTERVAL_S:
            self.save_state("running")

    def refresh(self) -> None:
        self.write_heartbeat()
        now = time.monotonic()
        if not (self._notebook_handle or stderr_console.is_terminal):
            if now - self._last_print_time > _PRINT_INTERVAL_S:
                self._last_print_time = now
                stderr_console.print(self._format_line(self._build_state("running")))
        elif now - self._last_draw_time > _DRAW_INTERVAL_S:
            self._last_draw_time = now
            if self._notebook_handle:
                self._notebook_handle.update(self._render_notebook_bar(), raw=True)
            else:
                self._live.update(self._render_terminal_bar(), refresh=True)

    def save_state(self, phase: str) -> None:
        """Write the progress file. It lists the trials with the oldest heartbeats first."""
        self._last_save_time = time.monotonic()
        running = sorted(self._running.values(), key=lambda trial: trial["heard"])
        write_progress(self._storage, self._build_state(phase) | {"running": running})

    def _build_state(self, phase: str) -> dict[str, Any]:
        total, finished, failed = self._queue.total, self._queue.finished, self._queue.failed
        seconds_left = None
        if self._completed_count:
            trial_s = (self._last_result_time - self._start_time) / self._completed_count
            elapsed_s = time.monotonic() - self._last_result_time
            seconds_left = max(0.0, (total - len(finished) - len(failed)) * trial_s - elapsed_s)
        counts = {"total": total, "finished": len(finished), "failed": len(failed)}
        return {"state": phase, **counts, "seconds_left": seconds_left, "updated": time.time()}

    def _render_terminal_bar(self) -> Group:
        state = self._build_state("running")
        bar = ProgressBar(state["total"], state["finished"] + state["failed"], width=40)
        return Group(bar, Text(), Text(format_progress(state)), Text(self._format_leaders()))

    def _render_notebook_bar(self, phase: str = "running") -> dict[str, str]:
        state = self._build_state(phase)
        text = self._format_line(state)
        bar = f'<progress max="{state["total"]}" value="{state["finished"]}"></progress>'
        return {"text/plain": text, "text/html": f"{bar} {escape(text)}"}

    def _format_line(self, state: dict[str, Any]) -> str:
        return f"{format_progress(state)}. {self._format_leaders()}"

    def _format_leaders(self) -> str:
        """List the best cells of each test set. Different test sets are never ranked together."""
        leaders = []
        for cells in list(self._scores.values())[:_MAX_LEADER_COUNT]:
            means = [(sign * sum(s) / len(s), sign, label) for label, sign, s in cells.values()]
            best = sorted(means)[: _MAX_LEADER_COUNT if len(self._scores) == 1 else 1]
            leaders += [f"{label} {sign * score:.2f}" for score, sign, label in best]
        return f"Leading: {', '.join(leaders)}" if leaders else ""
