"""Reads Cambridge Landmarks (Kendall et al., ICCV 2015) and 7-Scenes (Shotton et al., CVPR 2013).

Both become world-to-camera rotations with camera centers: x_camera = R (x_world − center).
"""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from ....layers import InputError
from ...data.rotation_formats import from_matrix, from_quaternion
from ...data.tables import parse_numbers, parse_table, read_text
from ...data.validation import resolve_category
from ..samples import Entry, Listing

_CAMBRIDGE_HEADER = re.compile(r"ImageFile\W+Camera\W+Position\W*\[([^]]*)]", re.IGNORECASE)
_COLUMN_PATTERNS = [
    r"(image|img|file|frame|path|name)_?(file|name|path)?",
    *(f"(t|p|c|pos|position)?_?{axis}" for axis in "xyz"),
    *(f"(q|quat)_?{axis}|{letter}" for axis, letter in zip("wxyz", "wpqr", strict=True)),
]
"""A pose list without a header has its columns in this order: file, x, y, z, qw, qx, qy, qz."""
_OUTLIER_FACTOR = 100
"""A camera is an outlier beyond this multiple of the 90th percentile of the cameras' distances."""


def find_scenes(root: Path) -> dict[str, Path]:
    paths = [root, *sorted(root.iterdir())] if root.is_dir() else []
    names = "dataset_train.txt", "TrainSplit.txt"
    return {path.name: path for path in paths if any((path / name).exists() for name in names)}


def read_scene(root: Path, category: str | None) -> Listing:
    if not (scenes := find_scenes(root)):
        raise InputError(f"data: {root} has no scene with dataset_train.txt or TrainSplit.txt")
    scene = scenes[resolve_category(root, category, scenes)]
    read_split = _read_cambridge if (scene / "dataset_train.txt").exists() else _read_seven_scenes
    listing = Listing(scene.name)
    problems = listing.problems
    # Test frames come first, so that a frame in both lists is never trained on.
    splits = "test", "train"
    frames = [(split, entry) for split in splits for entry in read_split(scene, split, problems)]
    centers = np.array([entry.extra for _, entry in frames]).reshape(-1, 3)
    distances = np.linalg.norm(centers - np.median(centers, 0), axis=1) if frames else np.zeros(1)
    max_distance = _OUTLIER_FACTOR * max(np.quantile(distances, 0.9, method="lower"), 1)
    origins: dict[str, str] = {}
    for (split, entry), distance in zip(frames, distances, strict=False):
        if distance > max_distance:
            problems.append(f"{entry.origin}: {entry.name} is {distance:.3g} m from the scene")
        elif entry.name in origins:
            problems.append(f"{entry.origin}: {entry.name} is also at {origins[entry.name]}")
        else:
            origins[entry.name] = entry.origin
            listing.entries[split].append(entry)
    for entries in listing.entries.values():
        entries.sort(key=lambda entry: entry.name)
    train = listing.entries["train"]
    if len({entry.group for entry in train}) == 1:
        # Adjacent frames are near duplicates, so validation takes one of six contiguous blocks.
        train[:] = [entry._replace(group=str(6 * i // len(train))) for i, entry in enumerate(train)]
    return listing


def _read_cambridge(scene: Path, split: str, problems: list[str]) -> Iterator[Entry]:
    path = scene / f"dataset_{split}.txt"
    text = _CAMBRIDGE_HEADER.sub(
        lambda match: " ".join(["file", *re.findall(r"\w+", match[1])]), read_text(path)
    )
    try:
        header, rows, _ = parse_table(text, _is_pose_header)
        name_index, *pose_indices = _find_pose_columns(header) if header else range(8)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    field_count = len(header) or 8
    for line, fields in rows:
        origin = f"{path}, line {line}"
        try:
            if len(fields) != field_count:
                raise InputError(f"expected {field_count} fields, found {len(fields)}")
            pose = parse_numbers([fields[index] for index in pose_indices], 7)
            rotation = from_quaternion(pose[3:])
        except ValueError as error:
            problems.append(f"{origin}: {error}")
        else:
            name = fields[name_index].replace("\\", "/")
            sequence = str(PurePosixPath(name).parent)
            yield Entry(name, sequence, scene / name, rotation, tuple(pose[:3]), origin)


def _is_pose_header(names: list[str]) -> bool:
    """Match ambiguous headers too, so that they are rejected instead of skipped as a title."""
    axes = [name for name in names if re.fullmatch(r"([a-z]{1,4}_?)?[wxyz]|[pqr]\d?", name)]
    return len(names) > 6 and len(axes) > 2


def _find_pose_columns(header: list[str]) -> list[int]:
    matches = [
        [index for index, name in enumerate(header) if re.fullmatch(pattern, name)]
        for pattern in _COLUMN_PATTERNS
    ]
    if any(len(indices) != 1 for indices in matches):
        raise InputError(
            f"the header {' '.join(header)[:80]!r} is ambiguous; name the columns "
            "file, x, y, z, qw, qx, qy, qz, in any order"
        )
    return [index for (index,) in matches]


def _read_seven_scenes(scene: Path, split: str, problems: list[str]) -> Iterator[Entry]:
    list_path = scene / f"{split.title()}Split.txt"
    for line_number, line in enumerate(read_text(list_path).split("\n"), 1):
        text = line.strip(' \t",;')
        if not text or text.startswith("#"):
            continue
        match = re.fullmatch(r"seq(?:uence|-)? *(\d+)", text, re.IGNORECASE)
        sequence = scene / (f"seq-{int(match[1]):02}" if match else "?")
        frames = {path.name.partition(".")[0]: path for path in sequence.glob("frame-*.color.*")}
        pose_stems = {path.name.partition(".")[0] for path in sequence.glob("frame-*.pose.txt")}
        if not (stems := sorted(pose_stems | frames.keys())):
            archive = sequence.with_suffix(".zip")
            cause = f"{text[:40]!r} is not a sequence directory with frames"
            remedy = f"; unzip {archive}" if archive.exists() else ""
            raise InputError(f"{list_path}, line {line_number}: {cause}{remedy}")
        for stem in stems:
            origin = str(sequence / f"{stem}.pose.txt")
            try:
                rows = parse_table(read_text(Path(origin))).rows
                pose = parse_numbers([f for row in rows for f in row.fields], 16).reshape(4, 4)
                if np.abs(pose[3] - (0, 0, 0, 1)).max() > 1e-3:
                    raise InputError(f"the last row must be 0 0 0 1, not {pose[3]}")
                rotation = from_matrix(pose[:3, :3]).T
            except ValueError as error:
                problems.append(str(error) if origin in str(error) else f"{origin}: {error}")
            else:
                frame = frames.get(stem, sequence / f"{stem}.color.png")
                name, center = f"{sequence.name}/{stem}", tuple(pose[:3, 3])
                yield Entry(name, sequence.name, frame, rotation, center, origin)
