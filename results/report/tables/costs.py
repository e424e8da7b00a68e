"""The table of time and memory."""

import pandas as pd

from ...analysis.costs import MEASURES, CostGroup
from ...analysis.labels import choose_decimals
from ...published import PROTOCOLS, load_published_scores
from ...query import sql
from ..elements import ABSENT, Column, Entry, Table

_PUBLISHED_METRIC_TO_MEASURE = {"backward_ms": "backward_ms", "memory_mib": "peak_memory_mib"}
_PUBLISHED_TASK = PROTOCOLS["costs"]["task"]
_QUANTILE_BY_SUFFIX = {"": 0.5, "_q1": 0.25, "_q3": 0.75}


def build_cost_table(group: CostGroup) -> Table:
    repeats = group.repeats.astype(dict.fromkeys(MEASURES, float)).groupby("method")
    frame = repeats.size().to_frame("repeats").loc[group.methods.index]
    for suffix, quantile in _QUANTILE_BY_SUFFIX.items():
        frame = frame.join(repeats[list(MEASURES)].quantile(quantile).add_suffix(suffix))
    columns = [Column("Method", is_text=True)]
    columns += [Column(name, "Ours") for name in (*MEASURES.values(), "Repeats")]
    entries = [[Entry(method) for method in frame.index]]
    entries += [_format_quartiles(frame, measure) for measure in MEASURES]
    entries.append([Entry.from_number(count) for count in frame.repeats])
    settings = [f"{k}={v}" for k, v in group.conditions.items() if v and k != "folder"]
    notes = ["The median over repeats, and its quartiles.", f"Settings: {', '.join(settings)}."]
    warnings = []
    if group.conditions["scope"] == "step":
        published = load_published_scores(_PUBLISHED_TASK).set_index("method")
        for metric, measure in _PUBLISHED_METRIC_TO_MEASURE.items():
            frame[f"{measure}_published"] = published.value[published.metric == metric]
            columns.append(
                Column(MEASURES[measure], f"Published ({PROTOCOLS['costs']['hardware']})")
            )
            entries.append([Entry.from_number(value) for value in frame[f"{measure}_published"]])
        notes.append("Our backward pass includes the optimizer, and our memory excludes the model.")
        notes.append(PROTOCOLS["credit"])
        warnings.append(
            "Not comparable: the published costs are of other code on another machine. Compare "
            "the methods within a column."
        )
    rows, query = [list(row) for row in zip(*entries, strict=True)], _build_sql(group)
    return Table(group.title, columns, rows, frame.reset_index(), query, notes, warnings)


def _format_quartiles(frame: pd.DataFrame, measure: str) -> list[Entry]:
    minimum, entries = frame[measure].min(), []
    # Show three significant digits, because methods differ little in cost.
    spec = f".{1 if minimum >= 10 else choose_decimals([minimum / 10])}f"
    for median, low, high in frame[[measure + suffix for suffix in _QUANTILE_BY_SUFFIX]].to_numpy():
        spread = f" [{low:{spec}}, {high:{spec}}]" if low < high else ""
        entries.append(Entry(ABSENT if pd.isna(median) else f"{median:{spec}}{spread}", median))
    return entries


def _build_sql(group: CostGroup) -> str:
    conditions = {sql.quote_identifier(key): value for key, value in group.conditions.items()}
    where = "\n  AND ".join(
        f"{name} = {sql.quote_literal(value)}" if value else f"coalesce({name}::TEXT, '') = ''"
        for name, value in conditions.items()
    )
    columns = [
        f"quantile_cont({measure}::DOUBLE, {quantile}) AS {measure}{suffix}"
        for measure in MEASURES
        for suffix, quantile in _QUANTILE_BY_SUFFIX.items()
    ]
    columns += [
        f"(SELECT value FROM published WHERE task = '{_PUBLISHED_TASK}' AND metric = '{metric}'\n"
        f"    AND method = costs.method) AS {measure}_published"
        for metric, measure in _PUBLISHED_METRIC_TO_MEASURE.items()
        if group.conditions["scope"] == "step"
    ]
    selected = ",\n  ".join(["method", "count(*) AS repeats", *columns])
    return f"SELECT {selected}\nFROM costs WHERE {where}\nGROUP BY method ORDER BY method"
