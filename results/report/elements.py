"""The elements of a report, independent of any file format."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from ..analysis.labels import choose_decimals
from ..store.sidecars import Visualization

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ABSENT = "–"


class Entry(NamedTuple):
    """One value of a table. The page sorts it by `number` and filters it by `cell_id`."""

    text: str
    number: float = math.nan
    bold: bool = False
    cell_id: str = ""

    @classmethod
    def from_number(cls, value: float, spec: str = "g") -> "Entry":
        return cls(ABSENT) if pd.isna(value) else cls(format(value, spec), value)

    @classmethod
    def from_interval(cls, mean: float, half_width: float, decimals: int) -> "Entry":
        return cls(format_interval(mean, half_width, decimals), mean)


class Column(NamedTuple):
    name: str
    group: str = ""
    is_text: bool = False
    metric: str = ""


class RowTags(NamedTuple):
    """The page's filters for a row. An extra row is hidden until the reader selects methods."""

    metric: str = ""
    is_extra: bool = False


@dataclass(frozen=True)
class Table:
    """A formatted table. `data` has its numbers unrounded, and `sql` recomputes them.

    The caption is `description` (by default `title`), followed by `notes`. Metrics outside
    `main_metrics` are hidden until the reader selects them; if it is empty, all are visible.
    """

    title: str
    columns: list[Column]
    rows: list[list[Entry]]
    data: pd.DataFrame
    sql: str = ""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    description: str = ""
    provenance: list[str] = field(default_factory=list)
    main_metrics: tuple[str, ...] = ()
    row_tags: list[RowTags] = field(default_factory=list)

    @property
    def caption(self) -> str:
        return " ".join([f"{self.description or self.title}.", *self.notes])

    @property
    def tagged_rows(self) -> list[tuple[list[Entry], RowTags]]:
        return list(zip(self.rows, self.row_tags or [RowTags()] * len(self.rows), strict=True))

    def is_main(self, metric: str) -> bool:
        return not metric or not self.main_metrics or metric in self.main_metrics

    def get_visible_indices(self) -> tuple[list[int], list[int]]:
        """Return the indices of the initially visible rows and columns."""
        all_tags = enumerate(tags for _, tags in self.tagged_rows)
        rows = [
            index for index, tags in all_tags if self.is_main(tags.metric) and not tags.is_extra
        ]
        columns = [
            index for index, column in enumerate(self.columns) if self.is_main(column.metric)
        ]
        return rows, columns


@dataclass(frozen=True)
class Plot:
    """A figure that is drawn on demand. `by_metric` draws its variants for other metrics."""

    title: str
    caption: str
    draw: Callable[[], "Figure | None"]
    panel_count: int = 1
    row_count: int = 1
    by_metric: Mapping[str, Callable[[], "Figure | None"]] = field(default_factory=dict)

    @property
    def cost(self) -> float:
        """An estimate that is roughly proportional to the drawing time."""
        return (1 + self.panel_count * (1 + self.row_count / 10)) * (1 + len(self.by_metric) / 2)


class Example(NamedTuple):
    """The visualizations of one cell's predictions. `is_extra` is as in `RowTags`."""

    cell_id: str
    title: str
    visualizations: list[Visualization]
    is_extra: bool


@dataclass(frozen=True)
class Section:
    """A section of the page. The tables in `details` are initially collapsed."""

    title: str
    tables: list[Table | None]
    plots: list[Plot] = field(default_factory=list)
    details: list[Table | None] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)


def make_text_columns(*names: str) -> list[Column]:
    return [Column(name, is_text=True) for name in names]


def format_interval(mean: float, half_width: float, decimals: int) -> str:
    if math.isnan(mean):
        return ABSENT
    interval = "" if math.isnan(half_width) else f" ± {half_width:.{decimals}f}"
    return f"{mean:.{decimals}f}{interval}"


def frame_to_table(title: str, frame: pd.DataFrame) -> Table:
    """Convert `frame` to a table, including its index unless that is an unnamed integer index."""
    if isinstance(frame.columns, pd.MultiIndex):
        frame = frame.set_axis([" ".join(map(str, levels)) for levels in frame.columns], axis=1)
    is_positional = frame.index.names == [None] and pd.api.types.is_integer_dtype(frame.index)
    frame = frame.reset_index(drop=is_positional)
    columns, entries = [], []
    for name, values in frame.items():
        is_float = pd.api.types.is_float_dtype(values)
        is_number = is_float or pd.api.types.is_integer_dtype(values)
        spec = f".{choose_decimals(values.dropna())}f" if is_float else ""
        columns.append(Column(str(name), is_text=not is_number))
        if is_number:
            entries.append([Entry.from_number(value, spec) for value in values])
        else:
            entries.append([Entry(ABSENT if pd.isna(value) else str(value)) for value in values])
    return Table(title, columns, [list(row) for row in zip(*entries, strict=True)], frame)
