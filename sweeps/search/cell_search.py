"""Tunes one cell of the grid with Optuna's TPE sampler and ASHA pruner.

Trial n is proposed from, and pruned against, exactly the trials up to n − parallel. A search
therefore gives the same best trial on any cluster and after any interruption, and it resumes
from the stored rows alone.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from ...tasks.core.metrics import get_score_sign
from ..identity import hash_json
from ..resolve import Resolver
from ..sweep import Search
from ..trial import Proposal, Trial
from .space import Range, apply_params

Rows = Mapping[str, Mapping[str, Any]]
SEARCH_SEED = 999_983
"""Differs from the seeds of sweeps, so that final scores carry no selection bias from the seed."""


class CellSearch:
    def __init__(
        self, cell: Trial, space: dict[str, Range], settings: Search, resolver: Resolver
    ) -> None:
        self.cell, self.space, self.settings, self._resolver = cell, space, settings, resolver
        self.seeds: list[int] = []
        # Building both corners validates the space now, rather than hours into the sweep.
        lows = {key: bounds.low for key, bounds in space.items()}
        highs = {key: bounds.high for key, bounds in space.items()}
        cell_ids = [self._build_trial(corner, 0, "validation").cell_id for corner in (lows, highs)]
        # A schedule's curve enters the id only if its ends differ, which the corners' may not.
        rising = {key: lows[key] if key.endswith("start") else highs[key] for key in space}
        cell_ids.append(self._build_trial(rising, 0).cell_id)
        ranges = {key: vars(bounds) for key, bounds in space.items()}
        self.search_id = hash_json(cell_ids, ranges, settings.parallel)
        self.trial_ids = [
            hash_json(hash_json(self.search_id, number), SEARCH_SEED)
            for number in range(settings.trials)
        ]
        task = resolver.get_task(cell.config["task"])
        self._metric, self._sign = task.ranked_by, get_score_sign(task)
        self._issued_count = 0

    @property
    def size(self) -> int:
        return self.settings.trials + len(self.seeds)

    def advance(self, finished: Rows) -> list[Trial]:
        """Return the trials that the `finished` rows have unblocked since the last call."""
        budget, parallel = self.settings.trials, self.settings.parallel
        rows = [finished[key] for key in takewhile(finished.__contains__, self.trial_ids)]
        ready = []
        while self._issued_count < min(budget, len(rows) + parallel):
            number = self._issued_count
            self._issued_count += 1
            if stored := finished.get(self.trial_ids[number]):
                proposal = Proposal(number, json.loads(stored["search_params"]), ())
            else:
                visible_rows = rows[: max(0, number - parallel + 1)]
                curves = tuple(tuple(row["search_scores"]) for row in visible_rows)
                proposal = Proposal(number, self._propose(number, visible_rows), curves)
            trial = self._build_trial(proposal.params, SEARCH_SEED, "validation")
            ready.append(replace(trial, proposal=proposal))
        if len(rows) == budget == self._issued_count:
            self._issued_count += 1  # The final trials are issued only once.
            complete = [row for row in rows if row["status"] != "pruned"]
            best_row = min(complete, key=lambda row: self._sign * row[self._metric])
            params = json.loads(best_row["search_params"])
            ready += [self._build_trial(params, seed) for seed in self.seeds]
        return [replace(trial, search_id=self.search_id) for trial in ready]

    def _build_trial(self, params: dict[str, float], seed: int, split: str = "test") -> Trial:
        values = apply_params(self.cell.config, params) | {"seed": seed}
        return self._resolver.build_trial(self._resolver.resolve_config(values), split)

    def _propose(self, number: int, rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        optuna = _import_optuna()
        class_names = {int: "IntDistribution", float: "FloatDistribution"}
        distributions = {
            key: getattr(optuna.distributions, class_names[type(bounds.low)])(**vars(bounds))
            for key, bounds in self.space.items()
        }
        sampler = optuna.samplers.TPESampler(n_startup_trials=6, seed=number)
        study = optuna.create_study(sampler=sampler)
        for row in rows:
            is_pruned = row["status"] == "pruned"
            past_trial = optuna.trial.create_trial(
                state=optuna.trial.TrialState["PRUNED" if is_pruned else "COMPLETE"],
                value=None if is_pruned else self._sign * row[self._metric],
                params=json.loads(row["search_params"]),
                distributions=distributions,
                intermediate_values=dict(enumerate(row["search_scores"], 1)),
            )
            study.add_trial(past_trial)
        params = study.ask(distributions).params
        return {key: _round_proposal(value, self.space[key]) for key, value in params.items()}


def _round_proposal(value: float, bounds: Range) -> float:
    """Round to three significant digits, so that a value can be retyped from a table."""
    return min(max(type(bounds.low)(float(f"{value:.3g}")), bounds.low), bounds.high)


def build_asha_pruner(curves: Sequence[Sequence[float]]) -> Callable[[Sequence[float]], bool]:
    """Return a predicate on a trial's scores, one per tenth of its run, that is true to prune it.

    Compared with the earlier trials' `curves`, the better half continues after 2, 4 and 8 tenths.
    """
    optuna = _import_optuna()
    pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=2, reduction_factor=2)
    study = optuna.create_study(pruner=pruner, sampler=optuna.samplers.RandomSampler(0))

    def report(trial: Any, scores: Sequence[float]) -> bool:
        trial.report(scores[-1], len(scores))
        return bool(trial.should_prune())

    for scores in curves:
        previous_trial = study.ask()
        for count in (2, 4, 8):
            if count <= len(scores):
                report(previous_trial, scores[:count])
    current_trial, reported_count = study.ask(), 0

    def should_stop(scores: Sequence[float]) -> bool:
        nonlocal reported_count
        unreported = range(reported_count + 1, len(scores) + 1)
        reported_count = len(scores)
        return any(report(current_trial, scores[:count]) for count in unreported)

    return should_stop


def _import_optuna() -> Any:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna
