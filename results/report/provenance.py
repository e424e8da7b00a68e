"""Describes the settings, data and software that produced the scores."""

from typing import Any

import pandas as pd

from ..analysis.experiment import Experiment
from ..analysis.labels import format_list, format_settings, format_value, strip_directories
from ..published import PROTOCOLS
from ..store.schema import parse_data_counts

_ENVIRONMENT_COLUMNS = ("code_version", "rotbench_version", "versions", "device", "threads")


def describe_conditions(experiment: Experiment, test_sets: list[str]) -> list[str]:
    """Describe the settings that no label shows, and the data of each of `test_sets`."""
    is_selected = experiment.test_set.isin(test_sets)
    settings, test_set = experiment.settings[is_selected], experiment.test_set[is_selected]
    label_keys = {"representation", "gradient", "category", *experiment.swept_keys}
    assignments = []
    for key in settings.columns.difference(label_keys, sort=False):
        values = settings[key][settings[key] != ""]
        texts = values.groupby(test_set).unique().map(lambda unique: " or ".join(sorted(unique)))
        if texts.nunique() == 1 and len(texts) == len(test_sets):
            assignments.append(f"{key}={texts.iloc[0]}")
        else:
            assignments += [f"{key}={text} on {name}" for name, text in texts.items()]
    notes = [f"Settings: {', '.join(assignments)}."] if assignments else []
    for name, rows in experiment.rows[is_selected].groupby(test_set):
        counts = filter(None, map(_format_counts, sorted(rows.data_counts.dropna().unique())))
        fingerprints = f"fingerprint {', '.join(sorted(rows.data_fingerprint.unique()))}"
        notes.append(f"Data of {name}: {'; '.join([*counts, fingerprints])}.")
    return notes


def describe_omitted_values(experiment: Experiment) -> list[str]:
    assignments = [f"{key}={value}" for key, value in experiment.omitted_values.items()]
    return [f"Unless a label says otherwise: {', '.join(assignments)}."] if assignments else []


def collect_caveats(experiment: Experiment, test_sets: list[str]) -> list[str]:
    """Return each caveat once, with the test sets or rows that it affects unless that is all."""
    selected = experiment.test_set.index[experiment.test_set.isin(test_sets)]
    trials = experiment.trials[experiment.trials.cell_id.isin(selected)]
    affected: dict[str, set[str]] = {}
    for text, cell_ids in trials.groupby("caveats").cell_id:
        for sentence in filter(None, text.splitlines()):
            affected.setdefault(sentence, set()).update(cell_ids)
    caveats, protocol = [], PROTOCOLS["tasks"].get(experiment.task, {})
    if trials.generated.eq(True).any() and not protocol.get("generated"):
        caveats.append("Generated data: its scores do not compare with published ones.")
    scored = set(trials.cell_id[trials.status != "failed"])
    for sentence, cell_ids in affected.items():
        with_unaffected_rows = set(experiment.test_set[list(scored - cell_ids)])
        names = {
            f"{experiment.label[id_]} on {name}" if name in with_unaffected_rows else name
            for id_, name in experiment.test_set[list(cell_ids)].items()
        }
        scope = f" ({format_list(sorted(names))})" if with_unaffected_rows else ""
        caveats.append(sentence + scope)
    if len(unlearned := experiment.unlearned_cells.intersection(selected)):
        rows = sorted(f"{experiment.label[id_]} on {experiment.test_set[id_]}" for id_ in unlearned)
        caveats.append(f"Not clearly better than the constant baseline: {format_list(rows, 20)}.")
    return caveats + _collect_version_caveats(experiment, selected)


def _collect_version_caveats(experiment: Experiment, cell_ids: pd.Index) -> list[str]:
    caveats = []
    if len(rerun := experiment.rerun_cells.intersection(cell_ids)):
        rows = format_list(sorted(set(experiment.label[rerun])))
        caveats.append(
            f"Older versions of the code also ran {rows}. Only the latest is shown; --where on "
            "code_version selects another."
        )
    versions = experiment.rows.code_version[cell_ids].dropna().str.split().explode()
    versions = versions[~versions.str.startswith("weights@")]  # Weights are a setting, not code.
    names = versions.str.replace(r"@.*", "", regex=True)
    counts = versions.groupby([experiment.test_set.loc[versions.index], names]).transform("nunique")
    if len(changed := names[counts > 1].unique()):
        caveats.append(
            f"These rows ran with different versions of {format_list(changed)}. Run them all again "
            "before you compare them."
        )
    return caveats


def build_cell_details(overview: Experiment) -> dict[str, Any]:
    """Return the settings and trials of each cell as text, for the dialog of cells.js."""
    keys = [key for key in overview.info["keys"] if key != "seed"]
    facts = overview.rows.reindex(columns=[*keys, "data_fingerprint", "data_counts"])
    facts = format_settings(facts.assign(data_counts=facts.data_counts.map(_format_counts)))
    facts, trials = strip_directories(facts), overview.trials
    for key, values in format_settings(trials.reindex(columns=_ENVIRONMENT_COLUMNS)).items():
        pairs = pd.DataFrame({"cell_id": trials.cell_id, "text": values})
        texts: dict[str, list[str]] = {}
        for cell_id, text in pairs[values != ""].drop_duplicates().to_numpy():
            texts.setdefault(cell_id, []).append(text)
        facts[key] = ["; ".join(texts.get(cell_id, [])) for cell_id in facts.index]
    headers = pd.DataFrame(
        {"label": overview.label, "method": overview.rows.method, "testSet": overview.test_set}
    )
    cells = headers.to_dict("index")
    for cell_id, *values in facts.itertuples():
        cells[cell_id] |= {"facts": values, "trials": []}
    columns = ["seed", "status", *(m["name"] for m in overview.info["metrics"]), "trial_id"]
    for cell_id, *values in trials[["cell_id", *columns]].to_numpy():
        cells[cell_id]["trials"].append([_format_trial_value(value) for value in values])
    layout = {"keys": list(facts), "columns": columns, "metric": overview.get_metric()["name"]}
    return {"name": overview.task, **layout, "cells": cells}


def _format_trial_value(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) and pd.notna(value) else format_value(value)


def _format_counts(text: Any) -> str:
    return ", ".join(f"{name} {count}" for name, count in parse_data_counts(text).items())
