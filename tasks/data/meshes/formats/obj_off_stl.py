"""Parsers for Wavefront OBJ, Geomview OFF, and ASCII or binary STL."""

import re

import numpy as np

from .....layers.errors import InputError
from ..mesh import Mesh, concatenate_ranges, triangulate
from .number_rows import normalize_newlines, parse_number_rows

_OBJ_VERTEX, _OBJ_FACE = (re.compile(rb"\n[ \t]*%s[ \t]([^\n#]*)" % key) for key in (b"v", b"f"))
_OBJ_KEYWORD = re.compile(rb"\n[ \t]*([vf])[ \t]")
# In some ModelNet40 files, no whitespace separates the keyword from the counts.
_OFF_HEADER = re.compile(
    rb"\s*(?:ST)?C?N?OFF\s*(\d{1,10})[ \t]+(\d{1,10})(?:[ \t]+\d+)?[ \t]*\n", re.IGNORECASE
)
_STL_HEADER_BYTES = 84
_STL_RECORD = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def parse_obj(content: bytes) -> Mesh:
    """Merge the vertices and faces of all objects and groups."""
    text = b"\n" + normalize_newlines(content)
    if b"\\\n" in text:  # A backslash continues a line, except at the end of a comment.
        text = re.sub(rb"#.*", b"", text).replace(b"\\\n", b" ")
    vertex_lines, face_lines = _OBJ_VERTEX.findall(text), _OBJ_FACE.findall(text)
    if not vertex_lines:
        raise InputError("the file is not a valid .obj file: no line starts with v")
    if b"\nsurf " in text:
        raise InputError("the file has free-form surfaces; export it as a mesh")
    vertices = parse_number_rows(b"\n".join(vertex_lines))
    faces = parse_number_rows(re.sub(rb"/\S*", b"", b"\n".join(face_lines)))
    if len(vertices.counts) != len(vertex_lines) or len(faces.counts) != len(face_lines):
        raise InputError("a vertex or a face is empty")
    corners = faces.values[: faces.counts.sum()] - 1
    if (is_relative := corners < -1).any():  # A negative index counts back from the last vertex.
        is_vertex = np.array(_OBJ_KEYWORD.findall(text)) == b"v"
        corners += is_relative * (1 + is_vertex.cumsum()[~is_vertex].repeat(faces.counts))
    return triangulate(vertices.to_points(), corners, faces.counts)


def parse_off(content: bytes) -> Mesh:
    text = normalize_newlines(content)
    text = re.sub(rb"#.*", b"", text) if b"#" in text else text
    if not (header := _OFF_HEADER.match(text)):
        raise InputError("the file must start with OFF and the vertex and face counts, as text")
    vertex_count, face_count = map(int, header.groups())
    rows = parse_number_rows(text[header.end() :])
    if len(rows.counts) != vertex_count + face_count:
        declared = f"{vertex_count} vertices and {face_count} faces"
        raise InputError(f"the header declares {declared}, but {len(rows.counts)} lines follow")
    vertices, faces = rows.take(slice(vertex_count)), rows.take(slice(vertex_count, None))
    counts = rows.values[faces.starts]
    if not (is_complete := (counts >= 0) & (counts < faces.counts)).all():
        raise InputError(f"face {is_complete.argmin() + 1} has fewer corners than it declares")
    counts = counts.astype(int)
    corners = rows.values[concatenate_ranges(faces.starts + 1, counts)]
    return triangulate(vertices.to_points(), corners, counts)


def parse_stl(content: bytes) -> Mesh:
    face_count = int.from_bytes(content[_STL_HEADER_BYTES - 4 : _STL_HEADER_BYTES], "little")
    # The length identifies a binary file, because its header may also start with "solid".
    if len(content) == _STL_HEADER_BYTES + face_count * _STL_RECORD.itemsize:
        records = np.frombuffer(content, _STL_RECORD, offset=_STL_HEADER_BYTES)
        vertices = records["corners"].reshape(-1, 3)
    else:
        text = normalize_newlines(content).lower()
        vertex_lines = re.findall(rb"\n[ \t]*vertex[ \t](.*)", text)
        vertices = parse_number_rows(b"\n".join(vertex_lines)).to_points()
        if len(vertices) % 3 or b"endsolid" not in text.rstrip().rpartition(b"\n")[2]:
            raise InputError("the file is truncated or not a valid .stl file")
    return Mesh(vertices, np.arange(len(vertices)).reshape(-1, 3))
