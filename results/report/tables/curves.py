"""The tables that derive from `curves`: scores per group of test samples, and steps to a target."""

import math

from ...analysis.curves import query_group_scores, query_steps_to_target
from ...analysis.experiment import Experiment
from ...analysis.labels import choose_decimals
from ...query.tables import ResultTables
from ..elements import Column, Entry, Table, make_text_columns


def build_group_table(results: ResultTables, experiment: Experiment) -> Table | None:
    frame, query = query_group_scores(results, experiment)
    if frame.empty:
        return None
    metrics = experiment.info["metrics"]
    decimals = {metric["name"]: choose_decimals(frame[metric["name"]]) for metric in metrics}
    rows = [
        [
            *(Entry(row[key]) for key in ("test_set", "group")),
            Entry(row["label"], cell_id=row["cell_id"]),
            *(Entry.from_interval(row[m], row[f"{m}_ci95"], decimals[m]) for m in decimals),
            Entry.from_number(row["seeds"]),
        ]
        for row in frame.to_dict("records")
    ]
    columns = make_text_columns("Test set", "Group", "Method")
    columns += [*(Column(m["label"], metric=m["name"]) for m in metrics), Column("Seeds")]
    note = "The same models as above, on each group of their test samples alone."
    return Table(f"{experiment.title}: by group", columns, rows, frame, query, [note])


def build_target_table(results: ResultTables, experiment: Experiment) -> Table | None:
    if len(experiment.row_order) < 2:
        return None
    metric = experiment.get_metric()
    frame, query = query_steps_to_target(results, experiment, metric)
    if frame.empty or not frame.reached.any():
        return None
    rows = [
        [
            Entry(row.test_set),
            Entry(row.label, cell_id=row.cell_id),
            Entry.from_number(row.target),
            Entry(f"{row.reached} of {row.seeds}", row.reached),
            Entry("not reached" if math.isinf(row.steps) else f"{row.steps:.0f}", row.steps),
        ]
        for row in frame.itertuples()
    ]
    columns = make_text_columns("Test set", "Method")
    columns += map(Column, (f"Target: {metric['label']}", "Seeds that reach it", "Steps"))
    note = (
        "The first evaluation by which more than half of the seeds had reached the target, which "
        "is the median of the rows' final scores, to two digits. A diverged trial never reaches it."
    )
    return Table(f"{experiment.title}: steps to a target", columns, rows, frame, query, [note])
