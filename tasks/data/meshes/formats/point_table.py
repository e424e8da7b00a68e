"""A parser for point clouds in delimited text."""

import re

import numpy as np

from .....layers.errors import InputError
from ...tables import Table, parse_numeric_columns, parse_table
from ..mesh import NO_FACES, Mesh

_NON_POSITION = re.compile(r"^n_?\?|norm|rot|vel|dir")
_REMEDY = "add a header that names x, y and z"


def parse_point_table(content: bytes) -> Mesh:
    if b"\0" in content:
        raise InputError("the file is not UTF-8 text; save it again as UTF-8")
    table = parse_table(content.decode("utf-8-sig", errors="replace"), _is_header)
    if not table.rows:
        raise InputError("the file has no rows of numbers")
    if _find_xyz_columns(table.header):
        points = parse_numeric_columns(table, _select_position_columns(table.header))
    else:  # Any header consists of the numbers that pandas gives to unnamed columns.
        columns = [table.header.index(name) for name in "012"] if table.header else [0, 1, 2]
        points = parse_numeric_columns(table, columns)
        _validate_unnamed_columns(table, points)
    declared = table.titles[-1] if table.titles else ""
    if declared.isdecimal() and (len(declared) > 18 or int(declared) != len(points)):
        raise InputError(f"the file declares {declared[:18]} points but has {len(points)}")
    return Mesh(points, NO_FACES)


def _is_header(names: list[str]) -> bool:
    nonempty = list(filter(None, names))
    is_numbered = len(nonempty) > 2 and nonempty == list(map(str, range(len(nonempty))))
    return is_numbered or bool(_find_xyz_columns(names))


def _find_xyz_columns(names: list[str]) -> dict[str, list[int]]:
    """Map each name pattern, such as "pos_?", to the indices of its x, y and z columns."""
    indices = {name: index for index, name in enumerate(names)}
    short_names = (name for name in names if len(name) < 40)
    patterns = {f"{n[:i]}?{n[i + 1 :]}" for n in short_names for i, c in enumerate(n) if c == "x"}
    return {
        pattern: [indices[pattern.replace("?", axis)] for axis in "xyz"]
        for pattern in sorted(patterns)
        if all(pattern.replace("?", axis) in indices for axis in "xyz")
    }


def _select_position_columns(header: list[str]) -> list[int]:
    columns = _find_xyz_columns(header)
    matches = ["?"] if "?" in columns else [p for p in columns if not _NON_POSITION.search(p)]
    if len(matches) != 1 or any(header.count(header[index]) > 1 for index in columns[matches[0]]):
        raise InputError(f"the columns {', '.join(header)[:80]} are ambiguous; {_REMEDY}")
    return columns[matches[0]]


def _validate_unnamed_columns(table: Table, points: np.ndarray) -> None:
    width = len(table.rows[0].fields)
    if table.header and all(field.isdecimal() for row in table.rows for field in row.fields):
        raise InputError(f"the first row could be a point or column numbers; {_REMEDY}")
    if width > 3 and not table.header and len(points) > 2 and (np.diff(points[:, 0]) == 1).all():
        raise InputError(f"the first column holds row numbers; remove it, or {_REMEDY}")
    names = table.titles[-1].lower().split() if table.titles else []
    if len(names) == width and (width > 3 or set(names) & {"x", "y", "z", "id", "index"}):
        raise InputError(f"the columns {', '.join(names)[:80]} are unknown; {_REMEDY}")
