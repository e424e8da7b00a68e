"""Formats SQL text for the queries that reproduce a table. It does not import DuckDB."""

from collections.abc import Iterable
from typing import Any


def quote_literal(value: Any) -> str:
    return "'" + str(value).replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def format_list(values: Iterable[Any]) -> str:
    return f"({', '.join(map(quote_literal, values))})"


def format_values_clause(frame: Any) -> str:
    """Return the frame's rows as string literals, to follow the name in a WITH clause."""
    rows = ",\n  ".join(map(format_list, frame.to_numpy()))
    return f"({', '.join(frame.columns)}) AS (VALUES\n  {rows})"
