"""Regenerates the tables and figures of findings.md and the README from the reference results.

python docs/write_findings.py

Each table follows a comment such as <!-- median_deg,mean_deg: PLAIN and category = 'chair' -->,
which names its metrics and selects its trials with an SQL condition.
"""

import re
from functools import cache
from pathlib import Path

from rotbench.results import experiments, figures, load
from rotbench.results.analysis.overview import build_overviews
from rotbench.results.report.elements import ABSENT, Entry
from rotbench.results.report.tables.scores import build_score_entries

DOCS = Path(__file__).parent
PAGES = DOCS / "findings.md", DOCS.parent / "README.md"
TABLE_PATTERN = re.compile(r"(<!-- ([\w,]+): (.+) -->\n)(?:\|.*\n)*")
PLAIN = """task = 'pointcloud' and backbone = 'pointnet-small' and optimizer = 'adam'
    and not partial and search_id is null and gradient not in ('mg', 'pmg')
    and (gradient != 'rpmg' or (tau = 'auto' and lam = '0.01'))"""
load_reference = cache(lambda: load("reference"))


def render_table(metric_names: list[str], condition: str) -> str:
    """Return a Markdown table. The metric name `ranking` selects each task's ranking metric."""
    overviews = build_overviews(load_reference().where(condition.replace("PLAIN", PLAIN)))
    columns, labels = {}, []
    for overview in overviews:
        table = overview.select_cells(overview.rows.index, overview.task, "methods")
        labels += table.row_order
        for name in metric_names:
            metric = table.get_metric(None if name == "ranking" else name)
            entries = build_score_entries(table, table.cells, [metric])
            for test_set, cells in table.cells.groupby("test_set"):
                heading = [table.task] if len(overviews) > 1 else []
                if len(table.test_sets) > 1:
                    heading.append(test_set.removesuffix(" (generated)"))
                if len(table.test_sets) == 1 or len(metric_names) > 1:
                    heading.append(metric["label"])
                columns[": ".join(heading)] = {v: entries[k][0] for k, v in cells.label.items()}
    rows = [["Method", *columns], ["---", *["--:"] * len(columns)]]
    for label in dict.fromkeys(labels):
        scores = (column.get(label, Entry(ABSENT)) for column in columns.values())
        rows.append([label, *(f"**{e.text}**" if e.bold else e.text for e in scores)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def render_page(page: Path) -> str:
    text = page.read_text(encoding="utf-8")
    return TABLE_PATTERN.sub(lambda m: m[1] + render_table(m[2].split(","), m[3]), text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(render_page(page), encoding="utf-8")
    (ablation,) = (each for each in experiments(load_reference()) if each.table_type == "ablation")
    heat_map = figures.tau_lambda_heat_map(load_reference(), ablation)
    heat_map.savefig(DOCS / "figures/study-ablation.png", dpi=150, bbox_inches="tight")
