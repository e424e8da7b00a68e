"""The rendered meshes on which the learned reconstruction is trained and evaluated."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from ....layers.errors import InputError
from ...data.caching import compute_fingerprint, get_or_create_arrays
from ...data.meshes.mesh import MESH_SUFFIXES
from ...data.rotation_sampling import random_rotations
from ..config import VERSION, RecognitionConfig
from ..data.collection import find_files, get_class_name
from ..data.generated import generate_assembly
from ..data.images import frame_mesh, render_mesh
from ..data.mesh_collection import generate_mesh_set, scan_mesh_files
from ..data.split import split_holdout
from .volume import voxelize_mesh

VIEWS_PER_SHAPE = 20


class ReconstructionDataset:
    def __init__(self, config: RecognitionConfig) -> None:
        self._directory, self._voxels = config.reconstruction_data, config.voxels
        if self._directory is None:
            generators = {"assembly": generate_assembly}
            self.meshes = generate_mesh_set(generators, config.reconstruction_shapes)
        elif files := find_files(Path(self._directory), MESH_SUFFIXES):
            self.meshes = scan_mesh_files(Path(self._directory), files)
        else:
            raise InputError(f"reconstruction_data: {self._directory} has no <class>/<mesh> files")
        self.train_names, self.eval_names = split_holdout(self.meshes.names, 0, "reconstruction")
        if not self.train_names:
            raise InputError(
                f"reconstruction_data: each class in {self._directory} has a single mesh, "
                "which is held out; add meshes"
            )

    def validate_disjoint_classes(self, classes: Sequence[str]) -> None:
        mesh_classes = {get_class_name(name).lower() for name in self.meshes.names}
        shared = [name for name in classes if name.lower() in mesh_classes]
        if self._directory and shared:
            raise InputError(
                f"reconstruction_data: {self._directory} and `data` share the classes "
                f"{', '.join(shared)}, which would inflate the scores; remove them from either"
            )

    def load_views(self, name: str) -> np.ndarray:
        """Return one record per random view: the fields of `Views` and the bit-packed solid."""
        voxels, shape = self._voxels, (2 * self._voxels,) * 2
        fields = [
            ("grey", np.uint8, shape),
            ("depth", np.float16, shape),
            ("normals", np.float16, (*shape, 3)),
            ("mask", bool, shape),
            ("solid", np.uint8, (voxels, voxels, voxels // 8)),
        ]

        def render() -> dict[str, np.ndarray]:
            rng = np.random.default_rng([*name.encode(), VIEWS_PER_SHAPE])
            rotations = random_rotations("haar", VIEWS_PER_SHAPE, rng).numpy()
            meshes = (frame_mesh(self.meshes.load(name), rotation) for rotation in rotations)
            records = [
                (*render_mesh(mesh, shape[0]), np.packbits(voxelize_mesh(mesh, voxels), -1))
                for mesh in meshes
            ]
            return {"views": np.array(records, fields)}

        key = compute_fingerprint(VERSION, self.meshes.fingerprint, name, voxels)
        return get_or_create_arrays("reconstruction-examples", key, render)["views"]

    def load_example(self, name: str, view: int) -> dict[str, np.ndarray]:
        record = self.load_views(name)[view]
        example = {field: np.array(record[field]) for field in record.dtype.names}
        return example | {"solid": np.unpackbits(example["solid"], -1).view(bool)}

    def load_batch(
        self, fields: tuple[str, ...], indices: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        """Return augmented training images, their masks, and the targets that `fields` names."""
        pairs = (divmod(index, VIEWS_PER_SHAPE) for index in indices)
        examples = [self.load_example(self.train_names[mesh], view) for mesh, view in pairs]
        gray = np.stack([_augment_texture(each["grey"], each["mask"], rng) for each in examples])
        return gray, *(np.stack([each[field] for each in examples]) for field in ("mask", *fields))


def _augment_texture(gray: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Randomize brightness and contrast and add smooth noise, to mimic real texture and light."""
    coarse_noise = torch.from_numpy(rng.standard_normal((1, 1, *rng.integers(2, 12, 2))))
    noise = functional.interpolate(coarse_noise, gray.shape, mode="bilinear")[0, 0].numpy()
    brightness, contrast, noise_scale = rng.uniform((60, 0.2, 0), (210, 1.1, 30))
    augmented = brightness + contrast * (gray - 170.0) + noise_scale * noise
    return np.where(mask, augmented.clip(0, 255), 255).astype(np.uint8)
