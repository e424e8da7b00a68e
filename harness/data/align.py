"""The `data align` command, which copies a category with all its shapes in one orientation."""

import csv
import tempfile
from pathlib import Path

import numpy as np

from ...layers.errors import InputError
from ...tasks.data.meshes import Mesh
from ...tasks.data.meshes.categories import get_category_name, open_category
from ...tasks.data.shapes.alignment import assess_aligned_copy

_Y_UP_TO_Z_UP = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])


def write_aligned_copy(data: Path, category: str | None, output_directory: Path) -> str:
    """Create `output_directory`/<category> atomically, and return a summary for the user."""
    source = open_category(str(data), category)
    target = output_directory / str(source.dataset.category)
    if target.exists() or output_directory.resolve().is_relative_to(data.resolve()):
        raise InputError(f"{target} exists or is inside {data}; pass a new directory as --out")
    if any(map(get_category_name, source.shapes["train"])):
        raise InputError(f"category={category} merges several categories; align one at a time")
    rotations, alignment = assess_aligned_copy(str(data), category)
    if alignment.finding:
        raise InputError(
            f"90° rotations do not align {source.dataset.category}: after them, "
            f"{alignment.finding}. Rotate or remove the shapes that `rotbench data check` marks."
        )
    rotated_count = int((rotations != np.eye(3)).any((1, 2)).sum())
    if source.up == "y":
        rotations = _Y_UP_TO_Z_UP @ rotations
    shapes = [(split, name) for split, readers in source.shapes.items() for name in readers]
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output_directory) as staging:
        copy = Path(staging, "copy")
        rows = [["file", *(f"r{row}{column}" for row in "123" for column in "123")]]
        for (split, name), rotation in zip(shapes, rotations, strict=True):
            (copy / split).mkdir(parents=True, exist_ok=True)
            vertices, faces = source.shapes[split][name]()
            path = _write_shape(Mesh(vertices @ rotation.T, faces), copy / split, name)
            rows.append([f"{split}/{path.name}", *rotation.ravel().tolist()])
        with (copy / "model-labelled-turns.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
        copy.rename(target)
    return (
        f"Wrote {len(shapes)} shapes to {target}, {rotated_count} of them rotated. The "
        "orientations are model-labelled; review them with `rotbench data check`."
    )


def _write_shape(shape: Mesh, directory: Path, name: str) -> Path:
    if not len(shape.faces):
        np.save(path := directory / f"{name}.npy", shape.vertices)
        return path
    with (path := directory / f"{name}.off").open("w") as file:
        file.write(f"OFF\n{len(shape.vertices)} {len(shape.faces)} 0\n")
        np.savetxt(file, shape.vertices, "%.12g")
        np.savetxt(file, shape.faces, "3 %d %d %d")
    return path
