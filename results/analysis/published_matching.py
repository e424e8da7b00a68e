"""Matches cells with published scores, and lists each deviation from the published protocol."""

from typing import Any

import pandas as pd

from ..published import PROTOCOLS, load_published_scores
from ..store.schema import parse_data_counts
from .experiment import Experiment

_JOIN_KEYS = ["category", "loss", "method"]


def join_published(experiment: Experiment, *, keep_unmatched: bool = False) -> pd.DataFrame:
    """Return the cells that have published scores, with those, `comparable` and `reasons`.

    `keep_unmatched` adds the other cells on their test sets, such as those of a new method.
    """
    published = load_published_scores(experiment.task)
    metrics = [metric["name"] for metric in experiment.info["metrics"]]
    published = published[published.metric.isin(metrics)]
    if published.empty:
        return pd.DataFrame()
    scores = published.pivot(index=_JOIN_KEYS, columns="metric", values="value")
    keys = experiment.settings.reindex(columns=_JOIN_KEYS).assign(method=experiment.rows.method)
    matches = keys.astype(str).join(scores.add_suffix("_published"), on=_JOIN_KEYS)
    is_kept = matches.filter(like="_published").notna().any(axis=1)
    if keep_unmatched:
        is_kept = is_kept.groupby(experiment.test_set).transform("any")
    matches = matches[is_kept]
    settings = experiment.settings.loc[matches.index].to_dict("index")
    reasons = [
        find_setting_differences(experiment.task, settings[cell_id])
        + _find_data_differences(experiment.task, trial)
        + (["a search chose its settings"] if pd.notna(trial["search_id"]) else [])
        for cell_id, trial in experiment.rows.loc[matches.index].to_dict("index").items()
    ]
    is_comparable = [not cell_reasons for cell_reasons in reasons]
    matches = matches.assign(comparable=is_comparable, reasons=list(map("; ".join, reasons)))
    cells = experiment.cells.drop(columns=experiment.cells.filter(like="_verdict").columns)
    return cells.join(matches, how="inner")


def find_setting_differences(task: str, settings: dict[str, str]) -> list[str]:
    """Describe each of `settings` (as text) that differs from the published protocol of `task`."""
    if_set = dict(PROTOCOLS["if_set"])
    for column in ("loss", "category"):
        for key, values in PROTOCOLS[f"by_{column}"].items():
            if_set[key] = values.get(settings[column], if_set.get(key, ""))
    protocol = PROTOCOLS["tasks"][task]
    expected = PROTOCOLS["settings"].get(protocol.get("like"), {}) | protocol.get("settings", {})
    expected |= {k: v for k, v in if_set.items() if settings.get(k) and k not in expected}
    return [
        f"{key}={settings.get(key) or 'unset'} (published: {value})"
        for key, value in expected.items()
        if settings.get(key) != value and key not in protocol.get("free", ())
    ]


def _find_data_differences(task: str, trial: dict[str, Any]) -> list[str]:
    protocol, counts = PROTOCOLS["tasks"][task], parse_data_counts(trial["data_counts"])
    if trial["generated"]:
        return [] if protocol.get("generated") else ["the data is generated"]
    if "doubt" in protocol:
        return [protocol["doubt"]]
    category, reasons = trial["category"], []
    actual, official = [counts.get("train"), counts.get("test")], protocol["counts"][category]
    if None in actual:
        reasons.append("the size of the data was not recorded")
    elif actual != official:
        template = "{} training and {} test samples (published: {} and {})"
        reasons.append(template.format(*actual, *official))
    reasons += [text for name, text in protocol.get("counted", {}).items() if name not in counts]
    if (archive := PROTOCOLS["archives"].get(category, "")) not in str(trial.get("data")):
        reasons.append(f"the {category}s are not from {archive}")
    return reasons
