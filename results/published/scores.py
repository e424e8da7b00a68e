"""Loads the published data. It imports no scipy, because every SQL query needs this module."""

import tomllib
from functools import cache
from pathlib import Path

import pandas as pd

PROTOCOLS = tomllib.loads(Path(__file__).with_name("protocols.toml").read_text("utf-8"))


@cache
def load_published_scores(task: str | None = None) -> pd.DataFrame:
    """Return one row per published score of `task` or of all tasks, with rotbench's labels."""
    if task is not None:
        scores = load_published_scores()
        return scores[scores.task == task]
    scores = pd.read_csv(Path(__file__).with_name("figures.csv"))
    return scores.assign(method=scores.method.replace(PROTOCOLS["labels"]))
