"""Selects the experiment, the test sets and the rows that a figure shows."""

from collections.abc import Callable, Sequence

import pandas as pd

from ...layers.errors import InputError
from ..analysis.experiment import Experiment, get_sign
from ..analysis.labels import sort_labels
from ..query import sql
from ..query.tables import ResultTables
from .style import Style, assign_styles, make_tag

Selector = Experiment | str | None
"""An experiment, its title, or None for the first experiment that the figure can draw."""
MAX_ROW_COUNT = 20
MAX_PANEL_COUNT = 6
_MAX_ABLATION_ROW_COUNT = 8


def select_experiment(
    list_candidates: Callable[[ResultTables], Sequence[Experiment]],
    results: ResultTables,
    selector: Selector,
) -> Experiment:
    if isinstance(selector, Experiment):
        return selector
    by_title = {experiment.title: experiment for experiment in list_candidates(results)}
    if not by_title:
        raise InputError("`results` has no trials of the type that this figure draws")
    if selector is not None and selector not in by_title:
        raise InputError(f"experiment={selector!r} is unknown; choose from {list(by_title)}")
    return by_title[selector] if selector else next(iter(by_title.values()))


def select_ablated_keys(experiment: Experiment) -> list[str]:
    """Return the first swept component key, and one more key of its component if there is one."""
    swept = [key for key in experiment.component_keys if key in experiment.swept_keys]
    has_default = experiment.get_component_values("defaults") != ""
    has_key = has_default | (experiment.get_component_values("pinned") != "")
    related = has_key.columns[has_key[has_key[swept[0]]].any()]
    selected = sorted(related, key=lambda key: key not in swept)[:2]
    return [key for key in related if key in selected]


def select_drawn_cells(experiment: Experiment) -> pd.DataFrame:
    metric = experiment.get_metric()
    cells = experiment.cells.dropna(subset=metric["name"])
    limit = _MAX_ABLATION_ROW_COUNT if experiment.table_type == "ablation" else MAX_ROW_COUNT
    return select_best_cells(cells, get_sign(metric) * cells[metric["name"]], limit)


def select_best_cells(
    cells: pd.DataFrame, losses: pd.Series, limit: int = MAX_ROW_COUNT
) -> pd.DataFrame:
    """Return the cells of the `limit` best-ranked labels on the drawn test sets, best first."""
    cells = cells[cells.test_set.isin(get_panel_names(cells))]
    ranks = losses[cells.index].groupby(cells.test_set).rank(pct=True)
    best = ranks.groupby(cells.label).mean().sort_values(kind="stable").index[:limit]
    cells = cells[cells.label.isin(best)]
    return cells.iloc[best.get_indexer(cells.label).argsort(kind="stable")]


def get_panel_names(cells: pd.DataFrame) -> list[str]:
    return sorted(cells.test_set.unique())[:MAX_PANEL_COUNT]


def get_styles(experiment: Experiment, cells: pd.DataFrame) -> dict[str, Style]:
    settings = experiment.settings.loc[cells.index]
    order = sort_labels(cells.label, settings, experiment.swept_keys)
    styles = assign_styles(settings.groupby(cells.label).first().loc[order])
    methods = get_methods(experiment, cells)
    return {label: styles[label] | {"gid": make_tag(method=methods[label])} for label in styles}


def get_methods(experiment: Experiment, cells: pd.DataFrame) -> pd.Series:
    """Return the method of each label, in the order of `cells`."""
    return experiment.rows.method[cells.index].groupby(cells.label, sort=False).first()


def build_drawn_condition(experiment: Experiment) -> str:
    return f"cell_id IN {sql.format_list(['', *select_drawn_cells(experiment).index])}"
