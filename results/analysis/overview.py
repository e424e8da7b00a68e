"""Groups trials into one overview per task, and splits it into tables of equal conditions."""

from collections.abc import Sequence
from functools import cached_property

import pandas as pd

from ..published import PROTOCOLS
from ..query.tables import ResultTables
from . import labels
from .experiment import Experiment, get_sign

_MAX_METHOD_TABLES = 8
_MAX_ABLATIONS = 12


class Overview(Experiment):
    """All cells of one task."""

    @cached_property
    def tables(self) -> list[Experiment]:
        ablations = _build_ablations(self)
        excluded = [id_ for ablation in ablations for id_ in _find_ablation_only(ablation, self)]
        return [*_build_method_tables(self, self.rows.index.difference(excluded)), *ablations]

    def count_missing_seeds(self) -> pd.Series:
        """Count within each cell's table, because another sweep may have more seeds."""
        counts = super().count_missing_seeds()
        if not counts.any():
            return counts
        counts = pd.concat(table.count_missing_seeds() for table in self.tables)
        return counts.groupby(level=0).first()


def experiments(results: ResultTables) -> list[Experiment]:
    """Return the report's tables, which the functions of `figures` take as `experiment`.

    Returns:
        Task by task: the tables of methods, largest first, then the ablations. Each has a `title`.
    """
    return [table for overview in build_overviews(results) for table in overview.tables]


def build_overviews(
    results: ResultTables, role: str = "final", metrics: Sequence[str] = ()
) -> list[Overview]:
    """Return one overview per task. For `role="search"`, each search is one cell."""
    overviews = []
    # A fixed order makes floating-point sums independent of the order in which trials finished.
    all_trials = results.trials.sort_values(["cell_id", "seed"])
    searches = all_trials[all_trials.role == "search"]
    if role == "search":
        all_trials = searches.assign(cell_id=searches.search_id)
    for task, trials in all_trials[all_trials.role == role].groupby("task"):
        info = results.tasks[task]
        trials = trials.assign(test_fingerprint=_fill_test_fingerprints(trials))
        # A failed trial may lack some columns, so a finished one represents its cell if possible.
        rows = trials.sort_values("status", kind="stable").drop_duplicates("cell_id")
        rows = rows.set_index("cell_id").sort_index()
        settings = labels.extract_settings(rows, info, searches)
        version_counts = _count_code_versions(rows, settings, results.code_versions)
        rows, settings = rows.loc[version_counts.index], settings.loc[version_counts.index]
        trials = trials[trials.cell_id.isin(rows.index)]
        test_set = labels.build_test_set_names(rows, settings, info)
        settings["data"] = labels.build_training_data_names(rows, settings, test_set, info)
        title = f"{task}, all settings"
        cells = rows, settings, test_set, rows.index[version_counts > 1]
        overviews.append(Overview(title, "overview", task, info, trials, *cells, tuple(metrics)))
    return overviews


def compute_search_history(searches: Experiment) -> pd.DataFrame:
    """Return each search trial's validation score, and the running best of the unpruned trials."""
    metric = searches.get_metric()
    trials = searches.trials.sort_values(["cell_id", "search_number"])
    scores = trials[metric["name"]].astype(float)
    losses = (get_sign(metric) * scores).where(trials.status.isin(["done", "diverged"]))
    best = losses.groupby(trials.cell_id).cummin().groupby(trials.cell_id).ffill()
    columns = ["cell_id", "search_number", "search_params", "status"]
    return trials[columns].assign(score=scores, loss=losses, best=get_sign(metric) * best)


def _count_code_versions(rows: pd.DataFrame, settings: pd.DataFrame, order: list[str]) -> pd.Series:
    """Return, for the latest cell of each setting, how many code versions ran that setting."""
    indices = rows.code_version.map({version: index for index, version in enumerate(order)})
    groups = [rows.data_fingerprint, rows.search_id.notna(), *(settings[key] for key in settings)]
    versions = indices.astype(float).fillna(-1).groupby(groups, dropna=False)
    return versions.transform("nunique")[versions.obj == versions.transform("max")]


def _fill_test_fingerprints(trials: pd.DataFrame) -> pd.Series:
    """Fill nulls from another trial on the same data, or else with the data fingerprint."""
    same_data = trials.groupby("data_fingerprint").test_fingerprint.transform("first")
    return trials.test_fingerprint.fillna(same_data).fillna(trials.data_fingerprint)


def _build_method_tables(overview: Overview, cell_ids: pd.Index) -> list[Experiment]:
    """Return one table per condition with several methods, and one for all remaining cells."""
    label_keys = [*overview.method_keys, *overview.info["training_keys"]]
    keys = [key for key in overview.swept_keys if key not in label_keys]
    is_tuned = overview.rows.search_id.notna()
    groups = [
        group
        for subset in (cell_ids[~is_tuned[cell_ids]], cell_ids[is_tuned[cell_ids]])
        for group in _group_cells(overview.settings.loc[subset], keys)
        if overview.rows.method[group].nunique() > 1
    ]
    groups.sort(key=lambda group: (-len(group), overview.test_set[group].nunique()))
    if len(groups) > _MAX_METHOD_TABLES:
        groups = []
    tables = []
    for group, assignments in zip(groups, _describe_groups(overview, groups, keys), strict=True):
        title = ", ".join([overview.task, *assignments])
        if is_tuned[group[0]]:
            title += f", {labels.TUNED}"
        tables.append(overview.select_cells(group, title, "methods"))
    remaining = cell_ids.difference([cell_id for group in groups for cell_id in group])
    if len(remaining):
        title = f"{overview.task}, other settings" if groups else overview.task
        # Labels name only the keys that vary within a table, so the title names the others.
        shared = [key for key in keys if overview.settings[key][remaining].nunique() == 1]
        assignments = (
            _describe_groups(overview, [groups[0], remaining], shared)[1] if groups else []
        )
        if assignments:
            title += f": {', '.join(assignments)}"
        tables.append(overview.select_cells(remaining, title, "methods"))
    return tables


def _build_ablations(overview: Overview) -> list[Experiment]:
    """Return tables of cells that differ only in gradient and component keys, if one is swept."""
    if not overview.component_keys.keys() & overview.swept_keys:
        return []
    conditions = [key for key in overview.swept_keys if key not in overview.component_keys]
    keys = ["representation", *conditions]
    settings = overview.settings[overview.rows.search_id.isna()]
    values = settings[list(overview.component_keys)]
    group_by = [overview.test_set[settings.index], *(settings[key] for key in keys)]
    has_several = values.mask(values == "").groupby(group_by).transform("nunique") > 1
    is_varied = overview.is_varied.loc[settings.index].groupby(group_by).transform("any")
    is_swept = (has_several & is_varied).any(axis=1)
    groups = sorted(_group_cells(settings[is_swept], keys), key=len, reverse=True)[:_MAX_ABLATIONS]
    descriptions, tables = _describe_groups(overview, groups, conditions), []
    for group, assignments in zip(groups, descriptions, strict=True):
        title = f"{overview.task}, ablation of {settings.representation[group[0]]}"
        tables.append(overview.select_cells(group, ", ".join([title, *assignments]), "ablation"))
    return tables


def _find_ablation_only(ablation: Experiment, overview: Overview) -> pd.Index:
    """Return the cells of `ablation` that the tables of methods omit.

    Either their method also ran with the default (or published) values of the component keys, or it
    pins a key to one end of its range, as MG pins λ, and is missing from the other test sets.
    """
    values, method = ablation.settings[list(ablation.component_keys)], ablation.rows.method
    is_default = ~ablation.is_varied
    for key in values:
        published = ablation.settings.loss.map(PROTOCOLS["by_loss"].get(key, {}))
        is_default[key] |= values[key] == published
    is_reference = is_default.all(axis=1)
    has_reference = is_reference.groupby([ablation.test_set, method]).transform("any")
    elsewhere = overview.rows.method[~overview.test_set.isin(ablation.test_sets)]
    is_pinned = (ablation.get_component_values("pinned") != "").any(axis=1)
    leaves_gaps = ~method.isin(elsewhere) & (len(elsewhere) > 0)
    return values.index[(has_reference & ~is_reference) | (is_pinned & leaves_gaps)]


def _group_cells(settings: pd.DataFrame, keys: list[str]) -> list[pd.Index]:
    if keys and len(settings):
        return [settings.index[indices] for indices in settings.groupby(keys).indices.values()]
    return [settings.index] if len(settings) else []


def _describe_groups(
    overview: Overview, groups: list[pd.Index], keys: list[str]
) -> list[list[str]]:
    """Return, for each of `groups`, key=value for those of `keys` that differ between groups."""
    rows = overview.settings.loc[[group[0] for group in groups]]
    keys = [key for key in keys if rows[key].nunique() > 1]
    return [[f"{key}={row[key]}" for key in keys if row[key]] for _, row in rows.iterrows()]
