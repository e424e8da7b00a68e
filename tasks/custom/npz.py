"""Reads inputs, rotations, and optional splits and groups from an .npz file."""

import hashlib
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...layers import InputError
from ..core.task import Dataset
from ..data import caching, splits
from ..data.rotation_formats import detect_rotation_format, from_matrix
from ..data.rotation_sampling import random_rotations
from ..data.splits import HOLDOUT_FRACTION, SPLIT_NAMES
from ..data.tables import normalize_column_name

_MAX_GIB = 32
_READER_VERSION = 1  # Increment it whenever the same file would give different samples.
_RANDOM_SPLIT_CAVEAT = (
    f"The test samples are a random {HOLDOUT_FRACTION:.0%}. If several samples come from one "
    "object, person or sequence, the scores are too optimistic: add an array called split or group."
)


@dataclass(frozen=True, eq=False)
class Arrays:
    """Validated arrays with one row per sample. The field names are the cache's file names."""

    inputs: np.ndarray
    rotations: np.ndarray
    splits: np.ndarray  # Indices into `SPLIT_NAMES`.
    groups: np.ndarray
    digests: np.ndarray  # A hash of each input.
    names: np.ndarray  # The names of the file's arrays; the only field that is not per sample.

    def find_rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.splits == SPLIT_NAMES.index(split))

    def select_rows(self, split: str, train_share: float) -> tuple[np.ndarray, np.ndarray]:
        """Return a trial's training rows and evaluation rows."""
        train_rows, eval_rows = self.find_rows("train"), self.find_rows(split)
        if split == "validation" and not len(eval_rows):
            is_held_out = splits.select_holdout(self.groups[train_rows])
            train_rows, eval_rows = train_rows[~is_held_out], train_rows[is_held_out]
        subset = splits.select_train_subset(self.groups[train_rows].tolist(), train_share)
        return train_rows[subset], eval_rows


@caching.cache_per_run(4)
def load_arrays(data: str | None) -> tuple[Dataset, Arrays]:
    """Return the data, cached per run so that training uses what `inspect` hashed."""
    if data is not None and not Path(data).is_file():
        raise InputError(f"data: no .npz file at {data}")
    file_key = data and caching.fingerprint_files([Path(data)])
    key = caching.compute_fingerprint(_READER_VERSION, file_key)
    load = (lambda: _read_npz(Path(data))) if data else _generate_arrays
    arrays = Arrays(**caching.get_or_create_arrays("arrays", key, load))
    counts = {split: count for split in SPLIT_NAMES if (count := len(arrays.find_rows(split)))}
    caveats = () if {"split", "group"} & set(arrays.names) else (_RANDOM_SPLIT_CAVEAT,)
    test_rows = arrays.find_rows("test")
    test_hash = hashlib.sha256(arrays.digests[test_rows].tobytes())
    test_hash.update(np.rint(1e4 * arrays.rotations[test_rows]).astype(np.int16).tobytes())
    category = Path(data).stem if data else "turned points"
    return Dataset(key, category, not data, counts, caveats, (), test_hash.hexdigest()[:16]), arrays


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_GIB * 2**30:
                raise InputError(f"the arrays exceed {_MAX_GIB} GiB; pass a Dataset to from_torch")
        with np.load(path, allow_pickle=False) as file:
            return _parse_arrays({normalize_column_name(name): file[name] for name in file})
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is not a valid .npz file ({error}); use np.savez") from None
    except ValueError as error:
        is_pickled = "allow_pickle" in str(error)
        cause = "an array has Python objects; store text with .astype(str)" if is_pickled else error
        raise InputError(f"{path}: {cause}") from None


def _parse_arrays(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Validate a file's arrays, and return the fields of `Arrays`."""
    if "inputs" not in arrays:
        raise InputError(f"the file needs an array called inputs, but has {', '.join(arrays)}")
    columns = {name: array for name, array in arrays.items() if array.ndim == 1}
    distinct = {name: np.unique(array).astype(str).tolist() for name, array in columns.items()}
    if split_column := splits.find_split_column(distinct):
        arrays = arrays | {"split": arrays[split_column]}
    inputs = _parse_numeric_array(arrays, "inputs").astype(np.float32)
    if not inputs.ndim or len(inputs) < 4:
        raise InputError(f"inputs needs at least 4 rows, one per sample, not shape {inputs.shape}")
    inputs = inputs[:, None] if inputs.ndim == 1 else inputs
    count, rotations = len(inputs), _parse_rotations(arrays)
    if len(rotations) != count:
        raise InputError(f"inputs has {count} samples, but rotations is {rotations.shape}")
    for name in ("split", "group"):
        if name in arrays and arrays[name].shape != (count,):
            raise InputError(f"inputs has {count} samples, but {name} is {arrays[name].shape}")
    groups = arrays.get("group", np.arange(count)).astype(str)
    if "split" in arrays:
        labels, inverse = np.unique(arrays["split"].astype(str), return_inverse=True)
        names = map(splits.parse_split_name, labels.tolist())
        split_indices = np.array(list(map(SPLIT_NAMES.index, names)))[inverse]
    else:
        is_test = splits.select_holdout(groups)
        split_indices = np.where(is_test, SPLIT_NAMES.index("test"), SPLIT_NAMES.index("train"))
    digests = np.array([hashlib.blake2b(row, digest_size=12).digest() for row in inputs], "S12")
    rotations = rotations.astype(np.float32)
    return vars(Arrays(inputs, rotations, split_indices, groups, digests, np.array(list(arrays))))


def _parse_rotations(arrays: dict[str, np.ndarray]) -> np.ndarray:
    if "rotations" in arrays:
        matrices = _parse_numeric_array(arrays, "rotations")
        if matrices.ndim not in (3, 4) or matrices.shape[-2:] != (3, 3):
            raise InputError(
                f"rotations must be (N, 3, 3) or (N, K, 3, 3), not {matrices.shape}. For another "
                "format, store each component as a separate array, such as qw, qx, qy and qz"
            )
        return from_matrix(matrices)
    names, to_matrices = detect_rotation_format("no array is called rotations", list(arrays))
    columns = [_parse_numeric_array(arrays, name) for name in names]
    if len({column.shape for column in columns}) > 1 or columns[0].ndim not in (1, 2):
        raise InputError(f"{', '.join(names)} must all be (N,), or all (N, K)")
    return to_matrices(np.stack(columns, -1))


def _parse_numeric_array(arrays: dict[str, np.ndarray], name: str) -> np.ndarray:
    if (values := arrays[name]).dtype.kind not in "fiub":
        raise InputError(f"{name} must hold numbers, not {values.dtype}")
    if not (is_finite := np.isfinite(values)).all():
        raise InputError(f"{name}{np.argwhere(~is_finite)[0].tolist()} is not finite")
    return np.asarray(values, np.result_type(values, np.float32), order="C")


def _generate_arrays() -> dict[str, np.ndarray]:
    """Generate samples with two joints, each of which rotates eight noisy points."""
    rng = np.random.default_rng(0)
    rotations = random_rotations("haar", 2 * 4000, rng).numpy().reshape(-1, 2, 3, 3)
    points = rng.standard_normal((8, 3)) @ rotations.mT + rng.normal(0, 0.05, (4000, 2, 8, 3))
    return _parse_arrays({"inputs": points, "rotations": rotations, "group": np.arange(4000)})
