"""A tolerant parser for delimited text, as scanners, scripts and spreadsheets write it."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...layers.errors import InputError

MAX_TEXT_MIB = 512
_MAX_TITLE_LINES = 200
_DELIMITERS = "\t;|, "
# A spreadsheet error such as #DIV/0! or #N/A is an invalid value, not a comment.
_COMMENT_MARKER = re.compile(r"\s*(?:#(?![A-Z][A-Z/0]+[!?]|N/?[AV]\b)|//|%)[#/%]*")
_UNIT_SUFFIX = re.compile(r"\s*[(\[]\w{1,2}[)\]]")


class Row(NamedTuple):
    line: int
    fields: list[str]


class Table(NamedTuple):
    header: list[str]  # The column names are normalized. The list is empty without a header.
    rows: list[Row]
    titles: list[str]  # These are the other lines above the rows, except for comments.


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_MIB * 2**20:
            raise InputError(f"{path} exceeds the limit of {MAX_TEXT_MIB} MiB for text; split it")
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8") from None


def parse_table(
    text: str, is_header: Callable[[list[str]], bool] = lambda names: False, comments: bool = True
) -> Table:
    """Split `text` into title lines, an optional header and data rows.

    Args:
        is_header: tests whether a line's normalized fields are the header, even in a comment.
        comments: whether # starts a comment among the data rows.
    """
    lines = text.replace("\r\n", "\n").replace("\r", "\n").replace("−", "-").split("\n")
    header: list[str] = []
    titles: list[Row] = []
    header_delimiter = ""
    for index, line in enumerate(lines):
        marker = _COMMENT_MARKER.match(line)
        candidate = _parse_header(line[marker.end() :] if marker else line, is_header)
        is_comment = marker and (comments or not header)
        if candidate and not (header and _count_numbers(candidate[1]) > 1):
            header_delimiter, header = candidate
        elif line.strip(_DELIMITERS + '"') and not is_comment:
            content = _strip_comment(line) if comments else line
            delimiter, fields = _detect_delimiter(content, header_delimiter)
            if _is_data_row(fields, header):
                rows = list(_parse_rows(lines[index:], index, delimiter, comments))
                return _build_table(header, rows, titles)
            if len(titles) == _MAX_TITLE_LINES:
                break
            titles.append(Row(index + 1, fields))
    return Table(header, [], [" ".join(title.fields) for title in titles])


def normalize_column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def parse_numbers(fields: Sequence[str], count: int) -> np.ndarray:
    """Parse exactly `count` finite numbers. A comma within a field is a decimal comma."""
    values = [_parse_number(field) for field in fields]
    if len(values) != count or None in values or not np.isfinite(np.array(values)).all():
        raise InputError(f"expected {count} finite numbers, found {_quote_fields(fields)}")
    return np.array(values)


def parse_numeric_columns(table: Table, columns: Sequence[int]) -> np.ndarray:
    """Return the values (rows, columns), or raise InputError for the first invalid line."""
    width = max(len(table.header) or len(table.rows[0].fields), max(columns) + 1)
    for line, fields in table.rows:
        if not max(columns) < len(fields) <= width or (not table.header and len(fields) < width):
            raise InputError(f"line {line} should hold {width} numbers: {_quote_fields(fields)}")
    joined = "\0".join([fields[column] for _, fields in table.rows for column in columns])
    if "," in joined and "." in joined:
        line = next(line for line, fields in table.rows if any("," in fields[c] for c in columns))
        raise InputError(f"line {line} has commas within numbers that use decimal points")
    try:
        values = np.array(list(map(float, joined.replace(",", ".").split("\0"))))
    except ValueError:
        bad_rows = (r for r in table.rows for c in columns if _parse_number(r.fields[c]) is None)
        line, fields = next(bad_rows)
        raise InputError(f"line {line} should hold numbers: {_quote_fields(fields)}") from None
    return values.reshape(len(table.rows), len(columns))


def _parse_header(line: str, is_header: Callable[..., bool]) -> tuple[str, list[str]] | None:
    """Return the delimiter and the column names, or None if `line` is not a header."""
    for delimiter in _DELIMITERS:
        names = list(map(normalize_column_name, _split_line(_UNIT_SUFFIX.sub("", line), delimiter)))
        if len(names) > 1 and is_header(names):
            return delimiter, names
    return None


def _is_data_row(fields: list[str], header: list[str]) -> bool:
    number_count = _count_numbers(fields)
    if number_count == 1 and sum(map(bool, fields)) == 1:  # A single number is the row count.
        return False
    return bool(header) or number_count >= 3 or 2 * number_count > len(fields)


def _parse_rows(lines: list[str], offset: int, delimiter: str, comments: bool) -> Iterator[Row]:
    if comments:
        lines = ["" if _COMMENT_MARKER.match(line) else _strip_comment(line) for line in lines]
    if delimiter == " ":
        lines = [line.replace("\t", " ") for line in lines]
    reader, width = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    try:
        for fields in filter(None, map(_strip_fields, reader)):
            if len(fields) < width:  # This row may use another delimiter.
                _, other_fields = _detect_delimiter(lines[reader.line_num - 1])
                fields = max(fields, other_fields, key=_count_numbers)
            width = width or len(fields)
            yield Row(offset + reader.line_num, fields)
    except csv.Error as error:
        raise InputError(f"line {offset + reader.line_num} is not a valid row: {error}") from None


def _build_table(header: list[str], rows: list[Row], titles: list[Row]) -> Table:
    # A title with as many fields as a row, and a number among them, is really a corrupt row.
    width = len(rows[0].fields)
    while titles and len(titles[-1].fields) == width and _count_numbers(titles[-1].fields):
        rows.insert(0, titles.pop())
    first = min(next(i for i, field in enumerate(fields) if field) for _, fields in rows)
    if first and not any(header[:first]):  # Drop the empty leading columns.
        header, rows = header[first:], [Row(line, fields[first:]) for line, fields in rows]
    return Table(header, rows, [" ".join(title.fields).strip() for title in titles])


def _detect_delimiter(line: str, preferred: str = "") -> tuple[str, list[str]]:
    """Return the delimiter that yields the most numbers (or else fields), and those fields."""
    options = [(delimiter, _split_line(line, delimiter)) for delimiter in preferred + ";|, \t"]
    best = max(options, key=lambda option: _count_numbers(option[1]))
    return best if _count_numbers(best[1]) else max(options, key=lambda option: len(option[1]))


def _split_line(line: str, delimiter: str) -> list[str]:
    line = line.replace("\t", " ").strip() if delimiter == " " else line
    try:
        reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        return _strip_fields(next(reader, []))
    except csv.Error:
        return [line]


def _strip_fields(fields: list[str]) -> list[str]:
    fields = [field.strip() for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _strip_comment(line: str) -> str:
    return re.sub(r"(?<=\s)#(?![A-Z]).*", "", line) if "#" in line else line


def _quote_fields(fields: Sequence[str]) -> str:
    return repr(" ".join(fields)[:60])


def _count_numbers(fields: list[str]) -> int:
    return sum(_parse_number(field) is not None for field in fields)


def _parse_number(field: str) -> float | None:
    try:
        return None if field.endswith(",") else float(field.replace(",", "."))
    except ValueError:
        return None
