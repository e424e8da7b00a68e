"""The reference results load completely, and the docs quote them correctly."""

import runpy
from pathlib import Path

import pytest

from rotbench.results import load
from rotbench.results.store.storage import REFERENCE

ROOT = Path(__file__).parents[2]


def test_reference_results_are_complete_and_small():
    results = load(REFERENCE)
    trials = results.trials
    assert set(trials.status) <= {"done", "pruned"} and trials.host.isna().all()
    assert set(trials.data.dropna()) == {"modelnet40-points", "cmu-bvh", "ModelNet10", "7scenes"}
    recomputed = results.query(
        """SELECT abs(median(value) - any_value(coalesce(median_deg, root_deg))) AS gap
           FROM errors JOIN trials USING (trial_id) WHERE metric = 'angle_deg' GROUP BY trial_id"""
    )
    assert len(recomputed) == len(trials) and recomputed.gap.max() < 1e-4
    assert len(results.costs) and sum(p.stat().st_size for p in REFERENCE.rglob("*")) < 10e6


@pytest.mark.slow
def test_docs_tables_match_reference_results():
    script = runpy.run_path(ROOT / "docs/write_findings.py")
    for page in script["PAGES"]:
        text = page.read_text()
        assert text == script["render_page"](page), "run docs/write_findings.py"
        other_lines = script["TABLE_PATTERN"].sub("", text).splitlines()
        assert "±" in text
        assert not [line for line in other_lines if line.startswith("|") and "±" in line]
