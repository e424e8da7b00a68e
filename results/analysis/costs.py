"""Groups the time and memory measurements of `rotbench cost`."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from ..query.tables import ResultTables
from .labels import format_settings, sort_labels

MEASURES = {
    "forward_ms": "Forward (ms)",
    "backward_ms": "Backward (ms)",
    "peak_memory_mib": "Peak memory (MiB)",
}
_PER_ROW_COLUMNS = ("representation", "gradient", "method", "repeat", *MEASURES)
_SCOPES = {"layer": "the layer alone", "step": "a training step"}


@dataclass(frozen=True)
class CostGroup:
    """The repeated measurements of several methods under the same conditions."""

    conditions: dict[str, str]
    repeats: pd.DataFrame

    @property
    def title(self) -> str:
        scope, backbone, batch_size, device = (
            self.conditions[key] for key in ("scope", "backbone", "batch_size", "device")
        )
        words = [f"Cost of {_SCOPES.get(scope, scope)}", backbone, f"batch {batch_size}", device]
        return ", ".join(filter(None, words))

    @property
    def methods(self) -> pd.DataFrame:
        """The representation and gradient of each method, indexed by label in table order."""
        rows = self.repeats.drop_duplicates("method").set_index("method", drop=False)
        settings = format_settings(rows[["representation", "gradient"]])
        return settings.loc[sort_labels(rows.method, settings, [])]


def group_costs(results: ResultTables) -> Iterator[CostGroup]:
    costs = results.costs
    keys = [key for key in costs if key not in _PER_ROW_COLUMNS]
    for values, rows in format_settings(costs[keys]).groupby(keys):
        yield CostGroup(dict(zip(keys, values, strict=True)), costs.loc[rows.index])
