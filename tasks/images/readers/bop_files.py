"""Reads a data set in the layout of the BOP benchmark (Hodaň et al., ECCV 2018)."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ....layers import InputError
from ...data.caching import cache_per_run, compute_fingerprint, fingerprint_files
from ...data.meshes import Mesh, read_shape
from ...data.rotation_formats import from_matrix
from ...data.tables import read_text
from ...data.validation import resolve_category
from ..samples import Entry, Listing

_MIN_VISIBLE_FRACTION = 0.1


class ObjectModel(NamedTuple):
    """An object's mesh and symmetries. Lengths are in millimeters."""

    object_id: int
    mesh: Mesh
    diameter: float
    discrete_symmetries: np.ndarray  # Rigid transforms (K, 3, 4), with the identity first.
    continuous_symmetries: np.ndarray  # Pairs (C, 2, 3) of an axis and a point on that axis.
    fingerprint: str


def list_objects(root: Path) -> list[str]:
    return list(_read_json(path)) if (path := _find_models_info(root)) else []


@cache_per_run(8)
def read_object_model(root: Path, category: str | None) -> ObjectModel:
    if not (path := _find_models_info(root)):
        raise InputError(f"data: {root} has no models/models_info.json, which BOP's layout needs")
    infos = _read_json(path)
    name = resolve_category(
        root, category and category.lower().removeprefix("obj_").lstrip("0"), infos
    )
    with _translate_errors(f"{path}, object {name}"):
        info, mesh_path = infos[name], path.with_name(f"obj_{int(name):06}.ply")
        transforms = [np.eye(4).ravel(), *info.get("symmetries_discrete", [])]
        discrete = _parse_array(transforms, -1, 4, 4)[:, :3]
        discrete[..., :3] = from_matrix(discrete[..., :3])
        axes = [[item["axis"], item["offset"]] for item in info.get("symmetries_continuous", [])]
        continuous, diameter = _parse_array(axes, -1, 2, 3), float(info["diameter"])
        if not diameter > 0 or not continuous[:, 0].any(1).all():
            raise InputError("the diameter must be positive, and each symmetry axis nonzero")
    mesh, key = read_shape(mesh_path), compute_fingerprint(info, fingerprint_files([mesh_path]))
    return ObjectModel(int(name), mesh, diameter, discrete, continuous, key)


def list_instances(root: Path, object_id: int, include_train: bool) -> Listing:
    """List an object's instances in `test*` and optionally `train*`, with allocentric rotations."""
    listing = Listing(str(object_id))
    targets, targets_path = None, root / "test_targets_bop19.json"
    if targets_path.exists():
        with _translate_errors(targets_path):
            targets = {(int(t["scene_id"]), int(t["im_id"])) for t in _read_json(targets_path)}
    test = [path for path in root.glob("test*") if path.is_dir()]
    # If several sensors recorded the scenes, the benchmark uses the Primesense.
    test = [path for path in test if path.name.endswith("primesense")] or test
    train = list(root.glob("train*")) if include_train else []
    for split, directories in (("test", test), ("train", train)):
        for scene in sorted(scene for path in directories for scene in path.glob("[0-9]*")):
            for image_id, entry in _read_instances(scene, object_id, listing):
                if split == "train" or targets is None or (int(scene.name), image_id) in targets:
                    listing.entries[split].append(entry)
    return listing


def egocentric_to_allocentric(rotation: np.ndarray, translation: np.ndarray) -> np.ndarray:
    """Return `rotation` as seen by a camera rotated by the smallest angle to face the object."""
    x, y, z = translation / np.linalg.norm(translation)
    cross = np.array([[0, 0, x], [0, 0, y], [-x, -y, 0]])
    return (np.eye(3) + cross + cross @ cross / (1 + z)).T @ rotation


def _read_instances(scene: Path, object_id: int, listing: Listing) -> Iterator[tuple[int, Entry]]:
    """Yield the image id and entry of each usable instance, and record the others in `listing`."""
    poses, infos = (_read_json(scene / f"scene_{name}.json") for name in ("gt", "gt_info"))
    photos = {path.stem: path for mode in ("gray", "rgb") for path in scene.glob(f"{mode}/*")}
    group = f"{scene.parent.name}/{scene.name}"
    with _translate_errors(scene / "scene_gt.json"):
        instances = [
            (int(image_id), index, pose)
            for image_id, image_poses in poses.items()
            for index, pose in enumerate(image_poses)
            if pose["obj_id"] == object_id
        ]
    for image_id, index, pose in sorted(instances, key=lambda instance: instance[:2]):
        origin = f"{scene / 'scene_gt.json'}, image {image_id}, instance {index}"
        try:
            with _translate_errors(origin):
                info = infos[str(image_id)][index]
                if info["visib_fract"] < _MIN_VISIBLE_FRACTION:
                    listing.counts["dropped: under 10% visible"] += 1
                    continue
                translation = _parse_array(pose["cam_t_m2c"], 3)
                box = _parse_array(info["bbox_obj"], 4)
                if not translation[2] > 0 or not box[2:].min() > 0:
                    raise InputError("cam_t_m2c is behind the camera, or bbox_obj is empty")
                rotation = from_matrix(_parse_array(pose["cam_R_m2c"], 3, 3))
        except InputError as error:
            listing.problems.append(str(error))
        else:
            photo = photos.get(f"{image_id:06}", scene / f"rgb/{image_id:06}.png")
            label = egocentric_to_allocentric(rotation, translation)
            entry = Entry(f"{group}/{image_id}/{index}", group, photo, label, tuple(box), origin)
            yield image_id, entry


def _find_models_info(root: Path) -> Path | None:
    paths = (root / name / "models_info.json" for name in ("models_eval", "models"))
    return next(filter(Path.is_file, paths), None)


def _read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: invalid JSON ({error.msg})") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None


def _parse_array(values: Any, *shape: int) -> np.ndarray:
    if not np.isfinite(array := np.array(values, float).reshape(shape)).all():
        raise InputError(f"the number {array[~np.isfinite(array)][0]} is not finite")
    return array


@contextmanager
def _translate_errors(location: object) -> Iterator[None]:
    """Convert the exceptions that malformed JSON content causes to InputError at `location`."""
    try:
        yield
    except LookupError as error:
        raise InputError(f"{location}: missing entry {error}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{location}: {error}") from None
