"""Reads a CSV file of image paths and rotations, whose column names give the rotation format."""

from collections import Counter
from pathlib import Path

from ....layers import InputError
from ...data.rotation_formats import detect_rotation_format
from ...data.splits import find_split_column, parse_split_name, select_holdout
from ...data.tables import parse_numbers, parse_table, read_text
from ..samples import Entry, Listing

_FILE_COLUMNS = ("file", "filename", "file_name", "image", "path", "image_path")
_GROUP_COLUMNS = ("object", "sequence", "group")


def find_label_tables(data: Path) -> dict[str, Path]:
    if data.is_file():
        return {data.stem: data}
    paths = sorted(data.glob("[!.]*"))
    return {path.stem: path for path in paths if path.suffix.lower() in (".csv", ".tsv")}


def read_label_table(path: Path) -> Listing:
    text = read_text(path)
    try:
        header, rows, _ = parse_table(text, _is_header, comments=False)
        _validate_header(header)
        file_column = _find_column(header, _FILE_COLUMNS)
        group_column = _find_column(header, _GROUP_COLUMNS)
        column_values = {
            name: {fields[index] if index < len(fields) else "" for _, fields in rows}
            for index, name in enumerate(header)
        }
        split_column = find_split_column(column_values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    columns, to_matrix = detect_rotation_format(path, header)
    listing, first_lines = Listing(path.stem), dict[Path, int]()
    for line, fields in rows:
        origin, row = f"{path}, line {line}", dict(zip(header, fields, strict=False))
        try:
            if len(fields) > len(header) or not {file_column, *columns} <= row.keys():
                raise InputError(f"the row has {len(fields)} fields, but the header {len(header)}")
            rotation = to_matrix(parse_numbers([row[column] for column in columns], len(columns)))
            split = "train" if split_column is None else parse_split_name(row.get(split_column, ""))
            name = row[file_column].replace("\\", "/")
            image_path = path.parent / name
            if first_lines.setdefault(image_path, line) != line:
                raise InputError(f"{name} is also on line {first_lines[image_path]}")
        except ValueError as error:
            listing.problems.append(f"{origin}: {error}")
        else:
            group = (group_column and row.get(group_column)) or name
            listing.entries[split].append(Entry(name, group, image_path, rotation, (), origin))
    for entries in listing.entries.values():
        entries.sort(key=lambda entry: entry.name)
    if split_column is None and len({entry.group for entry in listing.entries["train"]}) > 1:
        _split_off_test_set(listing)
    return listing


def _split_off_test_set(listing: Listing) -> None:
    entries = listing.entries.pop("train")
    test_mask = select_holdout([entry.group for entry in entries])
    for entry, is_test in zip(entries, test_mask, strict=True):
        listing.entries["test" if is_test else "train"].append(entry)
    if any(entry.group == entry.name for entry in entries):
        listing.caveats = (
            "The test images are a random 15%. If several images show one object or sequence, "
            "the scores are too optimistic: add a split, object or sequence column.",
        )


def _is_header(names: list[str]) -> bool:
    return len(names) > 3 and not set(names).isdisjoint(_FILE_COLUMNS)


def _validate_header(header: list[str]) -> None:
    if not header:
        raise InputError("the table needs a header with a column called file and rotation columns")
    if duplicates := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"two columns are called {duplicates[0]}; remove one")


def _find_column(header: list[str], candidates: tuple[str, ...]) -> str:
    """Return the only one of `candidates` in `header`, or "" if there is none."""
    matches = [name for name in candidates if name in header]
    if len(matches) > 1:
        raise InputError(f"the columns {matches[0]} and {matches[1]} conflict; rename one")
    return matches[0] if matches else ""
