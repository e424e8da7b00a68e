"""The ranked tables as plain text, for a terminal or a notebook."""

from collections.abc import Iterator
from html import escape
from typing import NamedTuple

import pandas as pd

from ..analysis.curves import query_group_scores
from ..analysis.experiment import Experiment
from ..analysis.labels import choose_decimals
from ..analysis.overview import build_overviews
from ..query.tables import ResultTables
from .elements import format_interval
from .provenance import collect_caveats, describe_conditions
from .tables import scores


class Leaderboard(NamedTuple):
    headers: list[str]
    rows: list[list[str]]
    title: str


def build_leaderboards(results: ResultTables) -> tuple[list[Leaderboard], list[str]]:
    """Return the tables, and the notes to print below them."""
    boards, notes = [], []
    for overview in build_overviews(results):
        boards += [*_build_group_boards(results, overview), *_build_test_set_boards(overview)]
        notes += scores.describe_notation(overview, "*")
        notes += describe_conditions(overview, overview.test_sets)
        notes += collect_caveats(overview, overview.test_sets)
    return boards, list(dict.fromkeys(notes))


def render_leaderboard_html(results: ResultTables) -> str:
    boards, notes = build_leaderboards(results)
    tables = (
        f"<h4>{escape(title)}</h4>{pd.DataFrame(rows, columns=headers).to_html(index=False)}"
        for headers, rows, title in boards
    )
    text = "<br>".join(map(escape, notes or ["No final trial has finished."]))
    return f"{''.join(tables)}<p><small>{text}</small></p>"


def _build_test_set_boards(overview: Experiment) -> Iterator[Leaderboard]:
    metrics = overview.info["metrics"]
    entries = scores.build_score_entries(overview, overview.cells, metrics)
    constants = scores.build_constant_entries(overview, metrics)
    headers = ["method", *(metric["name"] for metric in metrics), "seeds"]
    for test_set, labels in overview.cells.groupby("test_set").label:
        rows = [
            [label, *(f"{entry.text}*" if entry.bold else entry.text for entry in entries[cell_id])]
            for cell_id, label in labels.items()
        ]
        if test_set in constants:
            rows.append([scores.CONSTANT_LABEL, *(entry.text for entry in constants[test_set])])
        yield Leaderboard(headers, rows, f"{overview.task} · {test_set}")


def _build_group_boards(results: ResultTables, overview: Experiment) -> Iterator[Leaderboard]:
    """Yield the ranking metric per test set, with a row per group and a column per method."""
    frame, name = query_group_scores(results, overview)[0], overview.get_metric()["name"]
    for test_set, cells in frame.groupby("test_set") if len(frame) else ():
        decimals, intervals = choose_decimals(cells[name]), cells[[name, f"{name}_ci95"]].to_numpy()
        texts = cells.assign(text=[format_interval(mean, ci, decimals) for mean, ci in intervals])
        table = texts.pivot(index="group", columns="label", values="text")[texts.label.unique()]
        rows = table.fillna("").reset_index().to_numpy().tolist()
        yield Leaderboard(["group", *table], rows, f"{overview.task} · {test_set}: {name} by group")
