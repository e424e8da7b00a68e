"""Parses Biovision BVH files, with any skeleton and any channel order.

The existing libraries either reject joints with position channels or pin their dependencies.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...layers.errors import InputError
from ..data.meshes.formats.number_rows import parse_number_rows
from ..data.tables import parse_numbers, read_text

MAX_NODES = 1000
_MOTION_HEADER = r"(?im)^[ \t]*motion\s+frames[ \t]*:\s*(\d{1,9})\s+frame[ \t]+time[ \t]*:.*"
_CHANNEL = re.compile(r"[xyz](position|rotation)")


class Node(NamedTuple):
    name: str
    parent: int
    offset: list[float]
    channels: list[str]


class Motion(NamedTuple):
    """F frames of a skeleton with J nodes, which include the end sites."""

    parents: list[int]
    names: list[str]
    rotations: np.ndarray  # (F, J, 3, 3), relative to the parent.
    offsets: np.ndarray  # (F, J, 3), in the parent's axes and the file's length unit.


def read_bvh(path: Path) -> Motion:
    text = read_text(path)
    try:
        if not (header := re.search(_MOTION_HEADER, text)):
            raise InputError("it lacks the lines MOTION, Frames: and Frame Time:, or is truncated")
        nodes = _parse_hierarchy(text[: header.start()])
        channel_count = sum(len(node.channels) for node in nodes)
        first_line = text.count("\n", 0, header.end()) + 1
        frames = _parse_frames(text[header.end() :], first_line, int(header[1]), channel_count)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return _build_motion(nodes, frames)


def _parse_hierarchy(text: str) -> list[Node]:
    nodes: list[Node] = []
    stack = [-1]  # The indices of the nodes whose braces are open.
    for line_number, keyword, words in _iter_statements(text):
        try:
            node = nodes[stack[-1]] if len(stack) > 1 else None
            if keyword in (("joint", "end") if nodes else ("root",)):
                if len(nodes) == MAX_NODES or (nodes and not node):
                    raise InputError(f"expected one skeleton of at most {MAX_NODES:,} nodes")
                nodes.append(Node("" if keyword == "end" else " ".join(words), stack[-1], [], []))
            elif keyword == "{" and len(nodes) - 1 > stack[-1] and not nodes[-1].offset:
                stack.append(len(nodes) - 1)
            elif keyword == "}" and node and node.offset:
                stack.pop()
            elif keyword == "offset" and node and not node.offset:
                node.offset.extend(parse_numbers(words, 3))
            elif keyword == "channels" and node and words[:1] == [str(len(words) - 1)]:
                node.channels.extend(word.lower() for word in words[1:])
                if not all(map(_CHANNEL.fullmatch, node.channels)):
                    raise InputError("a channel must be an X, Y or Z position or rotation")
            elif keyword != "hierarchy":
                raise InputError(f"unexpected statement {' '.join([keyword, *words])[:60]!r}")
        except InputError as error:
            raise InputError(f"line {line_number}: {error}") from None
    if len(stack) > 1 or len(nodes) < 2 or not all(node.offset for node in nodes):
        raise InputError("the hierarchy is incomplete: it lacks a brace, a joint or an OFFSET")
    return nodes


def _iter_statements(text: str) -> Iterator[tuple[int, str, list[str]]]:
    for line_number, line in enumerate(text.split("\n"), 1):
        for words in map(str.split, re.split(r"([{}])", line)):
            if words:
                yield line_number, words[0].lower(), words[1:]


def _parse_frames(text: str, first_line: int, frame_count: int, channel_count: int) -> np.ndarray:
    rows = None
    with suppress(InputError):  # The slow path below finds the invalid line.
        rows = parse_number_rows(text.replace(",", ".").encode())
    if rows and (rows.counts == channel_count).all() and np.isfinite(rows.values).all():
        if frame_count == 0 or len(rows.counts) != frame_count:
            raise InputError(f"it declares {frame_count} frames, but contains {len(rows.counts)}")
        return rows.values.reshape(frame_count, channel_count)
    for line_number, line in enumerate(text.split("\n"), first_line):
        try:
            parse_numbers(line.split(), channel_count if line.strip() else 0)
        except InputError as error:
            raise InputError(f"line {line_number}: {error}") from None
    raise InputError("the frames contain non-numeric values")


def _build_motion(nodes: list[Node], frames: np.ndarray) -> Motion:
    rotations = np.tile(np.eye(3), (len(frames), len(nodes), 1, 1))
    offsets = np.tile([node.offset for node in nodes], (len(frames), 1, 1))
    channels = [(index, name) for index, node in enumerate(nodes) for name in node.channels]
    for (index, name), values in zip(channels, frames.T, strict=True):
        axis = "xyz".index(name[0])
        if name.endswith("position"):
            offsets[:, index, axis] = values
        else:  # The Euler angles are intrinsic, so each rotation multiplies from the right.
            columns, angles = [(axis + 1) % 3, (axis + 2) % 3], np.deg2rad(values)[:, None]
            a, b = rotations[:, index, :, columns]
            cos, sin = np.cos(angles), np.sin(angles)
            rotations[:, index, :, columns] = a * cos + b * sin, b * cos - a * sin
    parents, names = [node.parent for node in nodes], [node.name for node in nodes]
    return Motion(parents, names, rotations, offsets)
