"""Loads or generates motion clips, and splits them by subject or by clip, never by frame."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ...layers.errors import InputError
from ..core.task import Dataset
from ..data.caching import (
    cache_per_run,
    compute_file_digest,
    compute_fingerprint,
    fingerprint_files,
    get_or_create_arrays,
)
from ..data.parallel import read_all
from ..data.splits import HOLDOUT_FRACTION, select_holdout
from .bvh import Motion, read_bvh
from .skeleton import Skeleton

_VERSION = 1  # Increment it whenever the same files, or the generator, give different frames.
_GENERATED_CLIP_COUNT = 60
# The limbs of the generated body: the index of the parent node, and the bone offsets in cm.
_LIMBS = (
    (0, [(0, 20, 0), (0, 25, 0), (0, 12, 2), (0, 15, 0)]),
    *((0, [(side * 10, -5, 2), (0, -42, 0), (0, -40, 0), (0, -6, 15)]) for side in (1, -1)),
    *((2, [(side * 18, 2, 0), (side * 28, 0, 0), (side * 25, 0, 0)]) for side in (1, -1)),
)


@dataclass(frozen=True, eq=False)
class Frames:
    """The F frames of C clips with J nodes. The field names are also file names in the cache."""

    positions: np.ndarray  # (F, J, 3), in the files' length unit, with the root at the origin.
    offsets: np.ndarray  # (F, J, 3), relative to the parent.
    roots: np.ndarray  # (F, 3, 3), the rotation of the root.
    clip_of: np.ndarray  # (F,), the clip index.
    parents: np.ndarray  # (J,)
    clips: np.ndarray  # (C,), the clip names. The remaining fields are per clip too.
    groups: np.ndarray
    is_test: np.ndarray
    digests: np.ndarray

    @property
    def longest_chain(self) -> float:
        """The longest path along the bones in the first frame, such as from toe to fingertip."""
        ancestry = Skeleton(self.parents.tolist()).ancestry.numpy()
        shared = ancestry * np.linalg.norm(self.offsets[0], axis=1) @ ancestry.T
        return float((shared.diagonal()[:, None] + shared.diagonal() - 2 * shared).max())


def find_clips(root: Path) -> list[Path]:
    paths = (path for path in root.rglob("[!.]*") if path.suffix.lower() == ".bvh")
    return sorted(path for path in paths if "__MACOSX" not in path.parts)


@cache_per_run(4)
def load_frames(data: str | None) -> tuple[Dataset, Frames]:
    """Load the BVH files in the directory `data`, or generate clips if it is None."""
    readers: dict[str, Callable[[], Motion]]
    if data is None:
        readers = {f"{n}/0": partial(_generate_motion, n) for n in range(_GENERATED_CLIP_COUNT)}
        paths = []
    elif paths := find_clips(Path(data)):
        readers = {path.relative_to(data).as_posix(): partial(read_bvh, path) for path in paths}
    else:
        raise InputError(f"data: no .bvh files in {data}")
    names = list(readers)
    key = compute_fingerprint(_VERSION, names, fingerprint_files(paths))
    groups, is_test, caveats = _split_clips(names)

    def build_arrays() -> dict[str, np.ndarray]:
        digests = [compute_file_digest(path).hex() for path in paths] or names
        clip_fields = map(np.array, (names, groups, is_test, digests))
        return vars(Frames(*_read_clips(readers), *clip_fields))

    frames = Frames(**get_or_create_arrays("motion", key, build_arrays))
    test_names, test_digests = frames.clips[is_test].tolist(), frames.digests[is_test].tolist()
    test_key = compute_fingerprint(_VERSION, test_names, test_digests)
    return Dataset(key, "motion", data is None, caveats=caveats, test_fingerprint=test_key), frames


def _split_clips(clips: list[str]) -> tuple[list[str], np.ndarray, tuple[str, ...]]:
    """Return the groups, test mask and caveats. A group is a subject's directory, or one clip."""
    splits = [clip.lower().partition("/")[0] for clip in clips]
    is_predefined = "train" in splits or "test" in splits
    names = [clip.partition("/")[2] for clip in clips] if is_predefined else clips
    directories = [name.rpartition("/")[0] or name for name in names]
    groups = directories if len(set(directories)) > 1 else names
    if is_predefined:
        if set(splits) != {"train", "test"}:
            raise InputError("data: if train/ or test/ exists, both must, and must hold all clips")
        return groups, np.array(splits) == "test", ()
    if len(clips) < 2:
        raise InputError("data: found one clip, but training and testing need at least one each")
    caveat = (
        f"A fixed {HOLDOUT_FRACTION:.0%} of the clips are tested, and their subjects may be in "
        "training too. To test on new subjects, put each subject's clips in a separate directory."
    )
    return groups, select_holdout(groups), (caveat,) if groups == names else ()


def _read_clips(readers: dict[str, Callable[[], Motion]]) -> list[np.ndarray]:
    """Return the first five fields of `Frames`. Skip each first frame, which is often a T-pose."""
    arrays = []
    first_name, first_joints = next(iter(readers)), None
    motions = read_all(lambda read: read(), readers.values())
    for index, (name, motion) in enumerate(zip(readers, motions, strict=True)):
        first_joints = first_joints or (motion.parents, motion.names)
        if (motion.parents, motion.names) != first_joints:
            raise InputError(f"{name} and {first_name} have different joints; use one skeleton")
        rotations, offsets = map(torch.from_numpy, (motion.rotations[1:], motion.offsets[1:]))
        offsets[:, 0] = 0
        chunks = zip(rotations.split(1024), offsets.split(1024), strict=True)
        positions = torch.cat([Skeleton(motion.parents)(*chunk) for chunk in chunks])
        fields = (values.float().numpy() for values in (positions, offsets, rotations[:, 0]))
        arrays.append((*fields, np.full(len(offsets), index)))
    return [*map(np.concatenate, zip(*arrays, strict=True)), np.array(motion.parents)]


def _generate_motion(seed: int, length: int = 100, wave_count: int = 3) -> Motion:
    """Return a clip whose joints follow sums of slow sine waves, while the body rotates about y."""
    from scipy.spatial.transform import Rotation

    parents, offsets = [-1], [(0, 0, 0)]
    for parent, bones in _LIMBS:
        parents += [parent, *range(len(parents), len(parents) + len(bones) - 1)]
        offsets += bones
    rng, times = np.random.default_rng(seed), np.arange(length)[:, None, None, None]
    speeds, phases = rng.random((2, wave_count, len(parents), 3))
    rotvecs = 0.25 * np.sin(0.3 * speeds * times + 2 * np.pi * phases).sum(1)
    rotations = Rotation.from_rotvec(rotvecs.reshape(-1, 3)).as_matrix().reshape(length, -1, 3, 3)
    headings = Rotation.from_rotvec(np.outer(rng.uniform(0, 7) + 0.1 * times.ravel(), (0, 1, 0)))
    rotations[:, 0] = headings.as_matrix() @ rotations[:, 0]
    names = [str(node) for node in range(len(parents))]
    return Motion(parents, names, rotations, np.tile(np.array(offsets, float), (length, 1, 1)))
