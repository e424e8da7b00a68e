"""The queue of a plan's trials, which are finished, ready, or waiting for a search."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from ...sweeps.plan import Plan
from ...sweeps.trial import Trial

Row = dict[str, Any]


class TrialQueue:
    """A stored row counts as finished, without training, if `is_reusable(row)` is true."""

    def __init__(
        self, plan: Plan, stored_rows: dict[str, Row], is_reusable: Callable[[Row], bool]
    ) -> None:
        self.total = plan.size
        self.ready: deque[Trial] = deque()
        self.finished: dict[str, Row] = {}
        self.failed: dict[str, Row] = {}
        self.reused: list[Trial] = []
        self._rows = {key: row for key, row in stored_rows.items() if is_reusable(row)}
        self._searches = {search.search_id: search for search in plan.searches}
        self._queued_ids: set[str] = set()
        self._add_trials(plan.trials)
        for search_id in self._searches:
            self._advance_search(search_id)

    @property
    def is_complete(self) -> bool:
        return len(self.finished) == self.total

    def record_row(self, row: Row) -> None:
        if row["status"] == "failed":
            self.failed[row["trial_id"]] = row
            return
        self.finished[row["trial_id"]] = self._rows[row["trial_id"]] = row
        if row["role"] == "search":
            self._advance_search(row["search_id"])

    def _advance_search(self, search_id: str) -> None:
        self._add_trials(self._searches[search_id].advance(self._rows))

    def _add_trials(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            trial_id = trial.trial_id
            if trial_id in self._queued_ids:
                self.total -= 1  # Two searches chose the same winner.
            elif trial_id in self._rows:
                self.finished[trial_id] = self._rows[trial_id]
                self.reused.append(trial)
            else:
                self.ready.append(trial)
            self._queued_ids.add(trial_id)
