"""The reader for the volumes that GenRe's test script writes."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from ....layers.errors import InputError
from ...data.caching import compute_fingerprint, fingerprint_files, get_or_create_arrays
from ...data.parallel import read_all
from ..config import VERSION
from ..data.collection import Collection, Sample, format_names
from .volume import Volume, compute_iou

_CAMERA_DISTANCE = 2.2
_SURFACE_LOGIT = np.log(0.25 / 0.75)
_MIN_MASK_IOU = 0.5


class GenReFiles:
    """The `batch*.npz` files of a directory, matched to photos by the file name in `rgb_path`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        paths = sorted(directory.rglob("batch*.npz"))
        if not paths:
            raise InputError(f"genre_files: {directory} has no batch*.npz; pass GenRe's output")
        self.fingerprint = fingerprint_files(paths)
        self._locations: dict[str, tuple[Path, int]] = {}
        for path in paths:
            for index, source in enumerate(_read_npz_array(path, "rgb_path").astype(str).ravel()):
                # PureWindowsPath splits at both slashes and backslashes.
                view = PureWindowsPath(source).stem.removesuffix("_rgb")
                if self._locations.setdefault(view, (path, index)) != (path, index):
                    first = self._locations[view][0]
                    raise InputError(f"{first} and {path} both reconstruct {view}; remove one")

    def load_volume(self, sample: Sample) -> Volume:
        from scipy.ndimage import binary_fill_holes

        path, index = self._locations[sample.view]
        logits = _read_npz_array(path, "pred_voxel")
        has_valid_shape = logits.ndim == 5 and logits.shape[1:] == (1, *[logits.shape[-1]] * 3)
        has_valid_values = logits.dtype.kind == "f" and not np.isnan(logits).any()
        if not has_valid_shape or not has_valid_values or index >= len(logits):
            raise InputError(
                f"{path}: pred_voxel must be logits of shape (images, 1, V, V, V) without NaN, "
                f"and is {logits.dtype} {logits.shape}; run GenRe again"
            )
        # GenRe's x points away from the camera and its z to the right. It predicts a hollow shell.
        shell = (logits[index, 0] > _SURFACE_LOGIT).transpose(2, 1, 0)[:, :, ::-1]
        return Volume(binary_fill_holes(shell), camera_distance=_CAMERA_DISTANCE)

    def validate(self, collection: Collection, samples: Sequence[Sample]) -> list[str]:
        """Raise InputError unless each sample has a distinct, readable volume. Return caveats."""
        by_view: dict[str, Sample] = {}
        for sample in samples:
            if sample.view not in self._locations:
                raise InputError(f"{self.directory} has no volume for {sample.name}; rerun GenRe")
            if by_view.setdefault(sample.view, sample) != sample:
                raise InputError(
                    f"{by_view[sample.view].name} and {sample.name} have the same file name, by "
                    "which photos are matched to volumes; rename one"
                )

        def compute_mask_iou(sample: Sample) -> float:
            volume = self.load_volume(sample)
            size = len(volume.solid) // 2
            return compute_iou(volume.render_mask(size), collection.load_image(sample, size).mask)

        def scan() -> dict[str, np.ndarray]:
            return {"iou": np.array(list(read_all(compute_mask_iou, samples)))}

        key = compute_fingerprint(VERSION, self.fingerprint, collection.fingerprint, list(by_view))
        ious = get_or_create_arrays("genre-overlaps", key, scan)["iou"]
        names = [samples[index].name for index in np.flatnonzero(ious < _MIN_MASK_IOU).tolist()]
        caveat = (
            f"{len(names)} GenRe volume(s) are empty or have an IoU below {_MIN_MASK_IOU} with "
            f"their photo's mask; check the cropping and the masks: {format_names(names)}."
        )
        return [caveat] if names else []


def _read_npz_array(path: Path, name: str) -> np.ndarray:
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} has no readable {name} ({error}); save it as a plain array, or run GenRe again"
        ) from None
