"""Writes small data sets in the native formats, so that every image task runs with no download."""

import csv
import itertools
import json
from pathlib import Path

import numpy as np
from PIL import Image

from ...data.meshes import Renderer
from ...data.meshes.generated import generate_chair, generate_room
from ...data.meshes.mesh import normalize_to_box
from ...data.rotation_sampling import random_rotations
from .pascal_files import SYNSETS, SYNTHETIC_DIRECTORY, viewpoint_to_matrix

_IMAGE_SIZE = 64


def write_labeled_images(root: Path) -> None:
    from scipy.spatial.transform import Rotation

    rng = np.random.default_rng(0)
    rows: list[tuple[str, ...]] = [("file", "split", "object", "qx", "qy", "qz", "qw")]
    for shape in range(60):
        rotations = Rotation.from_quat(rng.normal(size=(60, 4)))
        chair = _build_chair_renderer(rng)
        renders = chair.render_gray(rotations.as_matrix(), _IMAGE_SIZE, crop_to_silhouette=True)
        for view, (render, xyzw) in enumerate(zip(renders, rotations.as_quat(), strict=True)):
            Image.fromarray(render).save(root / (name := f"{shape}-{view}.png"))
            rows.append((name, "train" if shape < 54 else "test", str(shape), *xyzw))
    with (root / "chair-like.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def write_pascal3d(root: Path) -> None:
    from scipy.io import savemat

    rng = np.random.default_rng(0)
    for directory in ("Image_sets", "Images/chair_imagenet", "Annotations/chair_imagenet"):
        (root / directory).mkdir(parents=True)
    for split, count in (("train", 500), ("val", 200)):
        names = [f"{split}_{index:04}" for index in range(count)]
        (root / f"Image_sets/chair_imagenet_{split}.txt").write_text("\n".join(names))
        for name in names:
            photo, box, angles = _render_photo(_build_chair_renderer(rng), rng)
            photo.save(root / f"Images/chair_imagenet/{name}.JPEG", quality=95)
            viewpoint = dict(zip(("azimuth", "elevation", "theta"), angles, strict=True))
            annotation = {"class": "chair", "bbox": np.add(box, 1), "viewpoint": viewpoint}
            record = {"filename": f"{name}.JPEG", "objects": annotation}
            savemat(root / f"Annotations/chair_imagenet/{name}.mat", {"record": record})
    for model in range(100):
        chair, synset = _build_chair_renderer(rng), SYNSETS["chair"]
        (renders := root / SYNTHETIC_DIRECTORY / synset / str(model)).mkdir(parents=True)
        for _ in range(15):
            photo, box, (azimuth, elevation, theta) = _render_photo(chair, rng)
            name = f"{synset}_{model}_a{azimuth:03}_e{elevation:03}_t{-theta:03}_d002.png"
            photo.crop(box).save(renders / name)


def write_scene(root: Path) -> None:
    """Write views of a furnished room, in the layout of Cambridge Landmarks."""
    from scipy.spatial.transform import Rotation

    rng, scene = np.random.default_rng(0), root / "room"
    vertices, faces = generate_room(rng)
    renderer, colors = Renderer(vertices, faces), rng.integers(30, 226, (len(faces), 3), np.uint8)
    x, y = np.meshgrid(np.arange(64) - 31.5, np.arange(48) - 23.5)
    rays = np.stack([x, y, np.full_like(y, 36)], -1)
    for split, sequences in (("train", range(1, 11)), ("test", range(11, 13))):
        rows = ["A generated room", "ImageFile, Camera Position [X Y Z W P Q R]", ""]
        for sequence, frame in itertools.product(sequences, range(100)):
            center = rng.uniform((-0.8, -0.8, 1.2), (0.8, 0.8, 1.6))
            angles = rng.uniform((0, -105, -10), (360, -75, 10))
            to_world = Rotation.from_euler("ZXZ", angles, degrees=True)
            hit_faces = renderer.cast(center, rays @ to_world.as_matrix().T).face
            name = f"seq{sequence}/frame{frame:05}.png"
            (scene / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(colors[hit_faces]).save(scene / name)
            pose = (*center, *to_world.inv().as_quat(scalar_first=True))
            rows.append(" ".join([name, *(f"{value:.6f}" for value in pose)]))
        (scene / f"dataset_{split}.txt").write_text("\n".join(rows))


def write_bop(root: Path) -> None:
    """Write one object, a chair 200 mm across, on the optical axis of a distant camera."""
    import trimesh

    rng = np.random.default_rng(0)
    vertices, faces = generate_chair(np.random.default_rng(0))
    vertices = normalize_to_box(vertices)
    renderer = Renderer(vertices, faces)
    (root / "models").mkdir()
    trimesh.Trimesh(200 * vertices, faces, process=False).export(root / "models/obj_000001.ply")
    (root / "models/models_info.json").write_text(json.dumps({"1": {"diameter": 200}}))
    for scene, count in (("train/000001", 500), ("train/000002", 500), ("test/000001", 100)):
        (root / scene / "rgb").mkdir(parents=True)
        rotations = random_rotations("haar", count, rng).numpy()
        renders = renderer.render_gray(np.diag([1, -1, -1]) @ rotations, _IMAGE_SIZE)
        poses, infos = {}, {}
        for index, (rotation, render) in enumerate(zip(rotations, renders, strict=True)):
            Image.fromarray(render).save(root / scene / f"rgb/{index:06}.png")
            left, top, right, bottom = Image.fromarray(255 - render).getbbox() or (0, 0, 1, 1)
            pose = {"cam_R_m2c": rotation.ravel().tolist(), "cam_t_m2c": [0, 0, 5000]}
            poses[index] = [{"obj_id": 1, **pose}]
            infos[index] = [{"bbox_obj": [left, top, right - left, bottom - top], "visib_fract": 1}]
        (root / scene / "scene_gt.json").write_text(json.dumps(poses))
        (root / scene / "scene_gt_info.json").write_text(json.dumps(infos))


def _build_chair_renderer(rng: np.random.Generator) -> Renderer:
    vertices, faces = generate_chair(rng)
    return Renderer(normalize_to_box(vertices), faces)


def _render_photo(
    chair: Renderer, rng: np.random.Generator
) -> tuple[Image.Image, tuple[int, int, int, int], list[int]]:
    """Return a tinted chair on a random background, its bounding box and the viewpoint's angles."""
    angles = rng.integers((1, 0, -10), (360, 40, 11)).tolist()
    views = chair.render(viewpoint_to_matrix(*angles)[None], 2 * _IMAGE_SIZE)
    mask = Image.fromarray(views.mask[0])
    photo = Image.fromarray(rng.integers(170, 256, (4, 4, 3), np.uint8)).resize(mask.size)
    tinted = views.gray[0, ..., None] * rng.uniform(0.3, 0.8, 3)
    photo.paste(Image.fromarray(tinted.astype(np.uint8)), mask)
    return photo, mask.getbbox() or (0, 0, *mask.size), angles
