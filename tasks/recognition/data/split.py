"""The train/test split of a collection. It depends on `split_seed`, never on `seed`."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ....layers.errors import InputError
from ...data.caching import compute_file_digest, compute_fingerprint
from ...data.meshes.mesh import MESH_SUFFIXES
from ...data.splits import select_train_subset
from ..config import VERSION, RecognitionConfig
from .collection import Collection, Sample, find_files, get_class_name
from .mesh_collection import build_mesh_collection, generate_collection, scan_mesh_files
from .photo_collection import IMAGE_SUFFIXES, build_photo_collection

_HOLDOUT_FRACTION = 0.2


@dataclass(frozen=True)
class Split:
    """The samples of one split.

    `train` has one view of each seen object, `seen` has the other views of those objects, and
    `unseen` has the views of the held-out objects.
    """

    collection: Collection
    train: list[Sample]
    seen: list[Sample]
    unseen: list[Sample]

    @property
    def eval_samples(self) -> list[Sample]:
        return [*self.seen, *self.unseen]

    @property
    def train_fingerprint(self) -> str:
        names = [sample.name for sample in self.train]
        return compute_fingerprint(VERSION, self.collection.fingerprint, names)

    def find_duplicates(self) -> list[str]:
        """Return a message for each evaluation file that is a copy of a training file."""
        get_path = self.collection.get_path
        train_paths = dict.fromkeys(filter(None, map(get_path, self.train)))
        eval_paths = set(filter(None, map(get_path, self.eval_samples))) - train_paths.keys()
        sizes = {path.stat().st_size for path in train_paths}
        originals = {compute_file_digest(path): path for path in train_paths}
        return [
            f"the test file {path} is the training file {original}"
            for path in sorted(eval_paths)
            if path.stat().st_size in sizes
            if (original := originals.get(compute_file_digest(path)))
        ]

    def labels(self, samples: Sequence[Sample]) -> np.ndarray:
        """Return the class index of each sample."""
        indices = {name: index for index, name in enumerate(self.collection.classes)}
        return np.array([indices[get_class_name(sample.object_id)] for sample in samples], np.int64)


def open_collection(data: str | None) -> Collection:
    if data is None:
        return generate_collection()
    root = Path(data)
    if meshes := find_files(root, MESH_SUFFIXES):
        return build_mesh_collection(scan_mesh_files(root, meshes))
    if images := find_files(root, IMAGE_SUFFIXES):
        return build_photo_collection(root, images)
    raise InputError(f"data: {root} has no photos or meshes; use one subdirectory per class")


def load_split(config: RecognitionConfig, split: str) -> Split:
    """Load `split`. "validation" holds out a fifth of the training samples, all as unseen."""
    collection, seed = open_collection(config.data), config.split_seed
    candidates, unseen = split_holdout(collection.views, seed, "test")
    seen: list[str] = []
    for _, group in itertools.groupby(candidates, get_class_name):
        members = list(group)
        seen += itertools.compress(members, select_train_subset(members, config.train_share))
    _validate_class_sizes(collection, seen, config, split)
    views = {
        name: [Sample(name, view) for view in _shuffle_names(view_names, seed, name)]
        for name, view_names in collection.views.items()
    }
    if split == "validation":
        train, held_out = ([views[n][0] for n in ids] for ids in split_holdout(seen, seed, split))
        return Split(collection, train, [], held_out)
    return Split(
        collection,
        [views[name][0] for name in seen],
        [sample for name in seen for sample in sorted(views[name][1:][: config.test_views])],
        [sample for name in unseen for sample in sorted(views[name][: config.test_views])],
    )


def split_holdout(object_ids: Iterable[str], seed: int, salt: str) -> tuple[list[str], list[str]]:
    """Return (train, held_out). A fifth of each class, and at least one object, is held out."""
    train, held_out = [], []
    for class_name, members in itertools.groupby(sorted(object_ids), get_class_name):
        shuffled = _shuffle_names(members, seed, f"{salt}/{class_name}")
        holdout_count = max(1, round(_HOLDOUT_FRACTION * len(shuffled)))
        held_out += shuffled[:holdout_count]
        train += shuffled[holdout_count:]
    return sorted(train), sorted(held_out)


def _shuffle_names(names: Iterable[str], seed: int, salt: str) -> list[str]:
    return sorted(names, key=lambda name: compute_fingerprint(seed, salt, name))


def _validate_class_sizes(
    collection: Collection, seen: list[str], config: RecognitionConfig, split: str
) -> None:
    if len(collection.classes) < 2:
        raise InputError(f"data: {config.data} has one class; pass a directory with two or more")
    for object_id, views in collection.views.items():
        if len(views) < 2:
            raise InputError(
                f"{config.data}: {object_id} has {len(views)} view(s) with a foreground, and needs "
                "one for training and one for testing; add views or remove the object"
            )
    roles = ["for training", "as an unseen object"]
    if split == "validation":
        roles.append("to validate a search")
    if config.fits_selection:
        roles.append("to fit the view selection")
    for class_name in collection.classes:
        count = 1 + sum(get_class_name(object_id) == class_name for object_id in seen)
        if count < len(roles):
            raise InputError(
                f"{config.data}: class {class_name!r} has {count} object(s), too few to split: it "
                f"needs one {', one '.join(roles)}. Add objects or remove the class."
                + (" Alternatively, increase train_share." if config.train_share < 1 else "")
            )
