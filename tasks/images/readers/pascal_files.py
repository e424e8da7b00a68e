"""Reads PASCAL3D+ (Xiang et al., WACV 2014) and Render for CNN (Su et al., ICCV 2015)."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from ....layers import InputError
from ....layers.names import resolve_name
from ...data.tables import read_text
from ...data.validation import resolve_category
from ..samples import Entry, Listing

SYNTHETIC_DIRECTORY = "syn_images_cropped_bkg_overlaid"
SYNSETS = {
    **{"aeroplane": "02691156", "bicycle": "02834778", "boat": "02858304", "bottle": "02876657"},
    **{"bus": "02924116", "car": "02958343", "chair": "03001627", "diningtable": "04379243"},
    **{"motorbike": "03790512", "sofa": "04256520", "train": "04468005", "tvmonitor": "03211117"},
}
_EXCLUSION_FLAGS = ("occluded", "truncated", "difficult")
_SYNTHETIC_NAME_PATTERN = re.compile(r".*_a(-?\d+)_e(-?\d+)_t(-?\d+)_d-?\d+")


def viewpoint_to_matrix(azimuth: float, elevation: float, theta: float) -> np.ndarray:
    """Return the object-to-camera rotation. Angles are in degrees; x is right, y up, −z forward."""
    angles = map(math.radians, (azimuth, elevation, theta))
    (ca, sa), (ce, se), (ct, st) = ((math.cos(angle), math.sin(angle)) for angle in angles)
    upright = np.array([[ca, sa, 0], [-se * sa, se * ca, ce], [ce * sa, -ce * ca, se]])
    return np.array([[ct, -st, 0], [st, ct, 0], [0, 0, 1]]) @ upright


def list_categories(root: Path) -> list[str]:
    paths = root.glob("Image_sets/*_imagenet_train.txt")
    return sorted(path.name.removesuffix("_imagenet_train.txt") for path in paths)


def list_photos(root: Path, category: str | None, any_class: bool) -> Listing:
    """List one entry per object. An evenly spaced 30% of the training photos is for validation."""
    if not (categories := list_categories(root)):
        raise InputError(f"data: {root} has no Image_sets/*_imagenet_train.txt, as PASCAL3D+ does")
    category = resolve_category(root, category, categories)
    listing = Listing(category)
    train = _read_image_set(root / f"Image_sets/{category}_imagenet_train.txt")
    test = _read_image_set(root / f"Image_sets/{category}_imagenet_val.txt")
    held_out = {10 * k // 3 for k in range(math.ceil(3 * len(train) / 10))}
    splits = {name: "validation" if i in held_out else "train" for i, name in enumerate(train)}
    for name, split in (*splits.items(), *((name, "test") for name in test)):
        path = root / f"Annotations/{category}_imagenet/{name}.mat"
        try:
            if split != "test" and name in test:
                raise InputError(f"{name} is also in the test list")
            filename, annotations = _read_record(path)
        except ValueError as error:
            listing.problems.append(f"{(test if split == 'test' else train)[name]}: {error}")
            continue
        photo = root / f"Images/{category}_imagenet" / filename
        for index, annotation in enumerate(annotations):
            if reason := _find_drop_reason(annotation, None if any_class else category):
                listing.counts[f"dropped: {reason}"] += 1
                continue
            box = tuple((np.asarray(annotation["bbox"], float) - 1).tolist())
            rotation = viewpoint_to_matrix(*_parse_angles(annotation))
            entry = Entry(f"{name}/{index}", name, photo, rotation, box, str(path))
            listing.entries[split].append(entry)
    return listing


def add_synthetic_images(listing: Listing, pascal_root: Path, synthetic_root: str | None) -> None:
    """Add the split "synthetic". By default, `synthetic_root` is in or beside `pascal_root`."""
    parent = pascal_root if (pascal_root / SYNTHETIC_DIRECTORY).is_dir() else pascal_root.parent
    synset = SYNSETS[resolve_name("category of Render for CNN", listing.category, SYNSETS)]
    directory = Path(synthetic_root or parent / SYNTHETIC_DIRECTORY, synset)
    for path in sorted(directory.glob("*/[!.]*")):
        if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
            continue
        if match := _SYNTHETIC_NAME_PATTERN.fullmatch(path.stem):
            azimuth, elevation, tilt = map(int, match.groups())
            rotation = viewpoint_to_matrix(azimuth, elevation, -tilt)
            listing.entries["synthetic"].append(Entry(path.stem, path.parent.name, path, rotation))
        else:
            listing.problems.append(f"{path}: the name does not end in _aAAA_eEEE_tTTT_dDDD")
    if not listing.entries["synthetic"]:
        raise InputError(
            f"{directory} has no Render for CNN images; set synthetic=<path to "
            f"{SYNTHETIC_DIRECTORY}>, or train only on photos with synthetic_share=0"
        )


def _read_image_set(path: Path) -> dict[str, str]:
    """Map each image name, in sorted order, to the file and line that list it."""
    lines = enumerate(read_text(path).split("\n"), 1)
    return dict(sorted((line.strip(), f"{path}, line {n}") for n, line in lines if line.strip()))


def _read_record(path: Path) -> tuple[str, list[dict[str, Any]]]:
    """Return the photo's file name and the annotation of each object in it."""
    from scipy.io import loadmat

    if not path.is_file():
        raise InputError(f"{path} is missing")
    try:
        record = loadmat(path, simplify_cells=True)["record"]
        filename, objects = Path(record["filename"]).name, record["objects"]
        return filename, [objects] if isinstance(objects, dict) else list(objects)
    except Exception as error:  # SciPy's parser raises many exception types on corrupt files.
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{path} is not a valid annotation ({cause})") from None


def _find_drop_reason(annotation: dict[str, Any], category: str | None) -> str | None:
    try:
        if str(annotation["class"]) not in ([category] if category else SYNSETS):
            return "other class"
        if flags := [flag for flag in _EXCLUSION_FLAGS if np.any(annotation.get(flag, 0))]:
            return flags[0]
        left, top, right, bottom = np.asarray(annotation["bbox"], float)
        angles = _parse_angles(annotation)
        if not (left < right and top < bottom and np.isfinite(angles).all()):
            return "unparsable"
        return None if any(angles) else "no viewpoint"
    except (KeyError, TypeError, ValueError, AttributeError):
        return "unparsable"


def _parse_angles(annotation: dict[str, Any]) -> list[float]:
    viewpoint = annotation["viewpoint"]
    return [
        float(viewpoint[name if np.size(viewpoint.get(name, ())) else f"{name}_coarse"])
        for name in ("azimuth", "elevation", "theta")
    ]
