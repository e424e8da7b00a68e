"""The table of each search's trial counts and best settings."""

import json

import pandas as pd

from ...analysis.experiment import Experiment
from ...analysis.labels import choose_decimals
from ...analysis.overview import compute_search_history
from ...query import sql
from ..elements import ABSENT, Column, Entry, Table, make_text_columns

_STATUSES = ("pruned", "diverged", "failed")


def build_search_table(searches: Experiment) -> Table:
    metric, trials = searches.get_metric(), compute_search_history(searches)
    best = trials.dropna(subset="loss").sort_values("loss", kind="stable")
    best = best.drop_duplicates("cell_id").set_index("cell_id")[["score", "search_params"]]
    flags = pd.DataFrame({"trials": True} | {name: trials.status == name for name in _STATUSES})
    frame = pd.DataFrame({"test_set": searches.test_set, "label": searches.label})
    frame = frame.join(flags.groupby(trials.cell_id).sum()).join(best)
    frame = frame.rename_axis("search_id").reset_index().sort_values(["test_set", "label"])
    spec = f".{choose_decimals(frame.score)}f"
    rows = [
        [
            *(Entry(row[key]) for key in ("test_set", "label")),
            *(Entry.from_number(row[key]) for key in flags),
            Entry.from_number(row["score"], spec),
            Entry(_format_params(row["search_params"])),
        ]
        for row in frame.to_dict("records")
    ]
    columns = [*make_text_columns("Test set", "Method"), *(Column(k.capitalize()) for k in flags)]
    columns += [Column(metric["label"]), Column("Best settings", is_text=True)]
    counts = "".join(f"\n  count(*) FILTER (status = '{name}') AS {name}," for name in _STATUSES)
    aggregate = "max" if metric["higher_is_better"] else "min"
    query = f"""SELECT search_id, count(*) AS trials,{counts}
  {aggregate}({sql.quote_identifier(metric["name"])})
    FILTER (status IN ('done', 'diverged')) AS score
FROM trials WHERE role = 'search' AND search_id IN {sql.format_list(frame.search_id)}
GROUP BY search_id ORDER BY search_id"""
    note = (
        "The best score on validation data. It was selected for, and so is optimistic; the tuned "
        "rows of the other tables are new runs, scored on test data."
    )
    return Table(f"{searches.task}: searches", columns, rows, frame, query, [note])


def _format_params(params: str | float | None) -> str:
    if not isinstance(params, str):
        return ABSENT
    return " ".join(f"{key}={value:g}" for key, value in json.loads(params).items())
