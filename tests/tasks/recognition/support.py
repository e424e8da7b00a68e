"""Small configurations and generated input files for the recognition tests."""

import numpy as np
from PIL import Image, ImageDraw

from ...harness.support import make_task

SMALL_CONFIG = {
    **{"task": "recognition", "image_size": 16, "voxels": 16, "bandwidth": 8},
    **{"spherical_epochs": 20, "object_bandwidth": 1, "object_epochs": 6, "object_batch": 6},
    **{"view_rings": 1, "view_azimuths": 3, "view_rolls": 2, "views_epochs": 10, "views_decay": 8},
    **{"views_batch": 16, "selection_steps": 5, "image_epochs": 25, "image_decay": 20, "turns": 4},
    **{"reconstruction": "inflation", "reconstruction_shapes": 4, "reconstruction_width": 4},
    **{"reconstruction_batch": 4, "depth_steps": 5, "completion_steps": 30},
}


def build_small_task(data, split="test", **values):
    return make_task(split, **SMALL_CONFIG | {"data": data and str(data)} | values)


def inspect_small_task(data, split="test", **values):
    task = build_small_task(data, split, **values)
    return task.inspect(task.config, split)


def draw_object(class_name, rng):
    """Return a grayscale image with alpha of a dark disc or a light bar."""
    image = Image.new("LA", (48, 40), (90, 0))
    x, y, radius = rng.integers((20, 17, 10), (28, 23, 15))
    if class_name == "disc":
        box = x - radius, y - radius, x + radius, y + radius
        ImageDraw.Draw(image).ellipse(box, (int(rng.integers(20, 80)), 255))
    else:
        box = x - radius, y - 3, x + radius, y + 3
        ImageDraw.Draw(image).rectangle(box, (int(rng.integers(140, 200)), 255))
    return image


def write_photos(root, layout="miro", objects=5, views=3):
    rng = np.random.default_rng(0)
    for class_name in ("disc", "tape_cutter"):
        for number in range(8, 8 + objects):
            for view in range(1, views + 1):
                image = draw_object(class_name, rng)
                if layout == "miro":
                    path = root / class_name / f"{class_name}_{number}_{view:03}.png"
                    white = Image.new("RGBA", image.size, "white")
                    image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
                else:
                    path = (
                        root
                        / class_name
                        / f"{class_name}{number}"
                        / f"{class_name}{number}-090-{view:03}.png"
                    )
                path.parent.mkdir(parents=True, exist_ok=True)
                image.save(path)
    return root


def write_genre_files(directory, photos, logits):
    directory.mkdir(exist_ok=True)
    for index, path in enumerate(sorted(photos.rglob("*.png"))):
        rgb_path = np.array([f"./input/{path.stem}_rgb.png"])
        np.savez(
            directory / f"batch{index:04}.npz",
            pred_voxel=logits(path)[None, None],
            rgb_path=rgb_path,
        )
    return str(directory)


def build_ball(voxels, radius, center=(0, 0, 0)):
    offsets = (np.indices((voxels,) * 3) + 0.5) / voxels - 0.5 - np.reshape(center, (3, 1, 1, 1))
    return np.linalg.norm(offsets, axis=0) < radius
