"""Expands a sweep into validated trials and searches, without training."""

from collections import Counter
from dataclasses import dataclass, field

from ..layers.errors import InputError
from ..tasks import TrialConfig
from ..tasks.registry import Plugin, load_registry
from .resolve import DEFAULT_TASK, Resolver
from .search.cell_search import CellSearch
from .search.space import parse_space, select_ranges
from .sweep import MAX_TRIALS, Sweep, format_trial_limit_error
from .trial import Trial


@dataclass
class Plan:
    name: str
    resolver: Resolver
    trials: list[Trial] = field(default_factory=list)
    searches: list[CellSearch] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    @property
    def size(self) -> int:
        return len(self.trials) + sum(search.size for search in self.searches)


def plan_sweep(sweep: Sweep) -> Plan:
    """Return the trials and searches of `sweep`. Raise InputError if it or its data is invalid."""
    resolver = Resolver(load_registry(tuple(map(Plugin.read, sweep.plugins))))
    tasks = [name for axes in sweep.list_axes() for name in axes.get("task", [])]
    tasks += [] if "task" in sweep.axes else [DEFAULT_TASK]
    resolver.validate_keys([key for axes in sweep.list_axes() for key in axes], tasks)
    space = parse_space(sweep.search.space, resolver, tasks) if sweep.search else {}
    configs: list[TrialConfig] = []
    conflicts: Counter[str] = Counter()
    for config in dict.fromkeys(map(resolver.resolve_config, sweep.iterate_combinations())):
        if conflict := resolver.registry.find_conflict(config):
            conflicts[conflict] += 1
        else:
            configs.append(config)
    if not configs:
        raise InputError(f"nothing to train: {'; '.join(conflicts)}")

    plan = Plan(sweep.name, resolver, notices=list(resolver.registry.notices))
    plan.notices += [f"Left out {n} trial(s): {reason}." for reason, n in conflicts.items()]
    trials = [(resolver.build_trial(config), config) for config in configs]
    unique_trials = {trial.trial_id: (trial, config) for trial, config in trials}.values()
    plan.notices += dict.fromkeys(c for trial, _ in unique_trials for c in trial.dataset.caveats)
    cells: dict[str, CellSearch] = {}
    for trial, config in unique_trials:
        if not sweep.search or not (ranges := select_ranges(space, config, resolver)):
            plan.trials.append(trial)
            continue
        if trial.cell_id not in cells:
            cells[trial.cell_id] = CellSearch(trial, ranges, sweep.search, resolver)
        cells[trial.cell_id].seeds.append(config.seed)
    plan.searches = _merge_searches(list(cells.values()))
    if space and plan.trials:
        plan.notices.append(f"{len(plan.trials)} trial(s) use no searched key, and run untuned.")
    if plan.size > MAX_TRIALS:
        raise InputError(format_trial_limit_error(plan.size))
    return plan


def _merge_searches(searches: list[CellSearch]) -> list[CellSearch]:
    """Merge the searches of cells that differ only in the searched keys."""
    by_id: dict[str, CellSearch] = {}
    for search in searches:
        merged = by_id.setdefault(search.search_id, search)
        merged.seeds = list(dict.fromkeys(merged.seeds + search.seeds))
    return list(by_id.values())
