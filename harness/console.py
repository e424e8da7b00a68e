"""Terminal output: the console for messages, and plain-text tables."""

import itertools
import json
import os
import re
import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from rich.cells import cell_len
from rich.console import Console

_PLAIN: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False, "soft_wrap": True}
_MAX_TABLE_ROWS = 1000
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def is_in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


class _PipeTolerantConsole(Console):
    def on_broken_pipe(self) -> None:
        """Discard further output, so that training continues after `| head` has exited."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


stderr_console = _PipeTolerantConsole(
    stderr=True, force_jupyter=False, force_terminal=False if is_in_notebook() else None, **_PLAIN
)


def print_table(headers: Sequence[str], rows: Sequence[Sequence[Any]], title: str = "") -> None:
    # rich's Table takes over a second for a thousand rows, and truncates numbers to fit.
    lines = [
        line
        for row in (headers, *rows[:_MAX_TABLE_ROWS])
        for line in itertools.zip_longest(*map(format_lines, row), fillvalue="")
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, tuple("─" * width for width in widths))
    if title:
        Console(force_jupyter=False, **_PLAIN).print(*format_lines(title), style="bold")
    for line in lines:
        padding = (" " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True))
        print("   ".join(map(str.__add__, line, padding)).rstrip())
    print()
    if len(rows) > _MAX_TABLE_ROWS:
        stderr_console.print(f"Only the first {_MAX_TABLE_ROWS:,} of {len(rows):,} rows are shown.")


def format_lines(value: Any) -> list[str]:
    """Return the lines of a table cell, without control characters. None and NaN are blank."""
    text = "" if value is None or value != value else format_value(value)
    return _CONTROL_CHARACTERS.sub(" ", text).split("\n")


def format_value(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def print_dataframe(frame: Any, file_format: str) -> None:
    """Print `frame` to stdout as "csv", "json" or a table."""
    if file_format == "csv":
        from ..results.report.formats import to_csv

        sys.stdout.write(to_csv(frame))
        return
    cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    rows = [
        [value.tolist() if hasattr(value, "tolist") else value for value in row] for row in cells
    ]
    if file_format == "json":
        print(json.dumps([dict(zip(frame.columns, row, strict=True)) for row in rows], default=str))
    else:
        print_table(list(frame.columns), rows)
