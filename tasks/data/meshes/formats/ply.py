"""A parser for the Polygon File Format (Turk, 1994), in ASCII or in either byte order."""

import re
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from .....layers.errors import InputError
from ..mesh import NO_FACES, Mesh, concatenate_ranges, triangulate
from .number_rows import normalize_newlines, parse_number_rows

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES |= {"float": "f4", "double": "f8", "float32": "f4", "float64": "f8"}
_TYPES |= {f"{sign}int{8 * n}": f"{sign or 'i'}{n}" for sign in ("", "u") for n in (1, 2, 4, 8)}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_HEADER = re.compile(
    rb"(?:\xef\xbb\xbf)?ply[ \t]*(\r\n|\r|\n)(.*?[\r\n])[ \t]*end_header[ \t]*", re.I | re.S
)
_USED_PROPERTIES = ("x", "y", "z", "vertex_indices", "vertex_index")
_Columns = dict[str, tuple[np.ndarray, np.ndarray | None]]
"""Maps a property name to its values and, for a list property, the length of each row's list."""


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    count_dtype: np.dtype | None = None  # Only a list property has one.


class _Element(NamedTuple):
    name: str
    row_count: int
    properties: list[_Property]

    def make_error(self) -> InputError:
        return InputError(f"the {self.row_count} {self.name} rows are truncated or corrupt")


def parse_ply(content: bytes) -> Mesh:
    if not (header := _HEADER.match(content)):
        raise InputError("the file is not a valid .ply file: it lacks a complete header")
    is_ascii, elements = _parse_header(header[2].decode("latin-1"))
    body, newline = content[header.end() :], header[1]
    newline_length = len(newline) if body.startswith(newline) else 1
    reader = _AsciiReader(body) if is_ascii else _BinaryReader(body[newline_length:])
    columns = {element.name: reader.read(element) for element in elements if element.row_count}
    if not reader.is_at_end():
        raise InputError("the file has more data than its header declares")
    vertex, face = columns.get("vertex", {}), columns.get("face", {})
    if "tristrips" in columns:
        raise InputError("the file has triangle strips; export it with plain faces")
    if any(axis not in vertex or vertex[axis][1] is not None for axis in "xyz"):
        raise InputError("the file has no vertices with x, y and z")
    vertices = np.stack([vertex[axis][0] for axis in "xyz"], 1).astype(np.float64)
    if "face" not in columns:
        return Mesh(vertices, NO_FACES)
    corners, counts = face.get("vertex_indices") or face.get("vertex_index") or (NO_FACES, None)
    if counts is None:
        raise InputError("the faces have no list property named vertex_indices")
    return triangulate(vertices, corners, counts)


def _parse_header(text: str) -> tuple[bool, list[_Element]]:
    """Return whether the body is ASCII, and the elements that have properties."""
    order, elements = "", list[_Element]()
    for line in re.split(r"[\r\n]+", text):
        match line.lower().split():
            case [] | ["comment" | "obj_info", *_]:
                pass
            case ["format", name, _] if name in _BYTE_ORDERS:
                order = _BYTE_ORDERS[name]
            case ["element", name, count] if count.isdecimal() and len(count) < 19 and order:
                elements.append(_Element(name, int(count), []))
            case ["property", scalar, name] if elements and scalar in _TYPES:
                elements[-1].properties.append(_Property(name, np.dtype(order + _TYPES[scalar])))
            case ["property", "list", count, item, name] if elements and {count, item} <= {*_TYPES}:
                dtypes = (np.dtype(order + _TYPES[type_name]) for type_name in (item, count))
                elements[-1].properties.append(_Property(name, *dtypes))
            case _:
                raise InputError(f"the header has the invalid line {line[:60]!r}")
    return order == "=", [element for element in elements if element.properties]


class _BodyReader(ABC):
    """Decodes each property for all rows at once. Offsets and sizes count tokens or bytes."""

    @abstractmethod
    def get_size(self, dtype: np.dtype) -> int: ...

    @abstractmethod
    def gather(self, offsets: np.ndarray, dtype: np.dtype) -> np.ndarray: ...

    def decode(self, element: _Element, offsets: np.ndarray, ends: np.ndarray) -> _Columns | None:
        """Return the columns, or None unless each row spans exactly from its offset to its end."""
        columns: _Columns = {}
        for name, dtype, count_dtype in element.properties:
            counts, size = None, self.get_size(dtype)
            if count_dtype is not None:
                if (offsets + self.get_size(count_dtype) > ends).any():
                    return None
                counts = self.gather(offsets, count_dtype)
                offsets = offsets + self.get_size(count_dtype)
                if not ((counts >= 0) & (counts <= ends - offsets)).all():
                    return None
                counts = counts.astype(np.int64)
            next_offsets = offsets + size * (1 if counts is None else counts)
            if (next_offsets > ends).any():
                return None
            if name in _USED_PROPERTIES:
                starts = offsets if counts is None else concatenate_ranges(offsets, counts, size)
                columns[name] = self.gather(starts, dtype), counts
            offsets = next_offsets
        return columns if (offsets == ends).all() else None


class _AsciiReader(_BodyReader):
    def __init__(self, body: bytes) -> None:
        self._unread = parse_number_rows(normalize_newlines(body))

    def get_size(self, dtype: np.dtype) -> int:
        return 1

    def gather(self, offsets: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return self._unread.values[offsets]

    def read(self, element: _Element) -> _Columns:
        _, starts, counts = self._unread.take(slice(element.row_count))
        columns = self.decode(element, starts, starts + counts)
        if len(starts) < element.row_count or columns is None:
            raise element.make_error()
        self._unread = self._unread.take(slice(element.row_count, None))
        return columns

    def is_at_end(self) -> bool:
        return not len(self._unread.starts)


class _BinaryReader(_BodyReader):
    def __init__(self, body: bytes) -> None:
        self._body, self._offset = body, 0

    def get_size(self, dtype: np.dtype) -> int:
        return dtype.itemsize

    def gather(self, offsets: np.ndarray, dtype: np.dtype) -> np.ndarray:
        # With a stride of one byte, the array has a value at every offset.
        return np.ndarray(len(self._body) - dtype.itemsize + 1, dtype, self._body, 0, 1)[offsets]

    def read(self, element: _Element) -> _Columns:
        if element.row_count > len(self._body):
            raise element.make_error()
        # All rows are nearly always as long as the first, so try that before scanning them.
        row_size = self._find_row_end(element, self._offset) - self._offset
        bounds = self._offset + row_size * np.arange(element.row_count + 1)
        fits = bounds[-1] <= len(self._body)
        if not fits or (columns := self.decode(element, bounds[:-1], bounds[1:])) is None:
            offsets = [self._offset]
            for _ in range(element.row_count):
                offsets.append(self._find_row_end(element, offsets[-1]))
            bounds = np.array(offsets)
            if (columns := self.decode(element, bounds[:-1], bounds[1:])) is None:
                raise element.make_error()
        self._offset = int(bounds[-1])
        return columns

    def is_at_end(self) -> bool:
        return not self._body[self._offset :].strip()

    def _find_row_end(self, element: _Element, offset: int) -> int:
        for _, dtype, count_dtype in element.properties:
            count = 1
            if count_dtype is not None:
                prefix = self._body[offset : offset + count_dtype.itemsize]
                count = int.from_bytes(prefix, "big" if count_dtype.str[0] == ">" else "little")
                offset += count_dtype.itemsize
            offset += count * dtype.itemsize
        if offset > len(self._body):
            raise element.make_error()
        return offset
