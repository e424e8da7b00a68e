"""The public entry point to results, which adds notebook rendering to the tables."""

import os

from .query.tables import ResultTables
from .store.storage import locate


class Results(ResultTables):
    """The tables `trials`, `curves`, `errors` and `costs`, with each trial counted once.

    `load` returns one. `trials` and `costs` are DataFrames, `query` reaches all four in SQL, and
    `where` selects trials. docs/results.md lists the columns.
    """

    def _repr_html_(self) -> str:
        from .report.leaderboard import render_leaderboard_html

        return render_leaderboard_html(self)


def load(*locations: str | os.PathLike[str]) -> Results:
    """Open the results of one or several runs.

    Args:
        locations: results directories or URIs, or "reference" for the packaged results.

    Returns:
        Their trials, merged by `trial_id`.
    """
    return Results([locate(location) for location in locations])
