"""The `bop` task: the rotation of a known object, from its crop."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from PIL import Image, ImageOps
from pydantic import Field
from torch import Tensor

from ...layers import Symmetry
from ..core.devices import to_device
from ..core.keys import Integer, Role, restrict_to
from ..core.metrics import ANGLE_METRICS, Metric
from ..data.caching import compute_fingerprint
from ..data.image_decoding import remove_transparency
from ..data.meshes.mesh import normalize_mesh
from ..data.meshes.rendering import SILHOUETTE_FRACTION, Renderer
from ..data.rotation_sampling import random_rotations
from ..data.validation import add_caveat
from .readers.bop_files import ObjectModel, list_instances, list_objects, read_object_model
from .readers.generated import write_bop
from .samples import Entry, ImageData, ImageStore, Samples, StoredImage, build_image_data
from .task import OPENCV_TO_RENDERER, ImageConfig, ImageTask

_RECALL_THRESHOLDS = np.arange(5, 51, 5)  # In percent of the object's diameter.
_RENDER_BATCH_SIZE = 256
_CONTINUOUS_STEP_COUNT = 315  # MSSD discretizes a continuous symmetry into this many rotations.


def _compute_recall(mssd_percent: np.ndarray) -> float:
    return 100 * float(np.mean(mssd_percent[:, None] < _RECALL_THRESHOLDS))


class Mssd:
    """BOP's maximum symmetry-aware surface distance (Hodaň et al., ECCV Workshops 2020)."""

    def __init__(self, model: ObjectModel) -> None:
        from scipy.spatial import ConvexHull
        from scipy.spatial.transform import Rotation

        # The maximum distance is always attained at a vertex of the convex hull.
        hull = model.mesh.vertices[ConvexHull(model.mesh.vertices, qhull_options="QJ").vertices]
        self._points = np.vstack([hull.T, np.ones(len(hull))])
        angles = 2 * np.pi * np.arange(_CONTINUOUS_STEP_COUNT)[:, None] / _CONTINUOUS_STEP_COUNT
        transforms = []
        for axis, point in model.continuous_symmetries:
            rotations = Rotation.from_rotvec(angles * axis / np.linalg.norm(axis)).as_matrix()
            transforms.append(rotations[:, None] @ model.discrete_symmetries)
            transforms[-1][..., 3] += (point - rotations @ point)[:, None]
        self._symmetries = np.reshape(transforms or model.discrete_symmetries, (-1, 3, 4))

    def __call__(self, prediction: np.ndarray, target: np.ndarray) -> float:
        """Return the distance in millimeters between two rotations (3, 3) at one translation."""
        offsets = (target @ self._symmetries - np.pad(prediction, ((0, 0), (0, 1)))) @ self._points
        return float(np.sqrt(np.square(offsets).sum(1).max(1).min()))


class BopConfig(ImageConfig):
    training: Annotated[str, restrict_to("auto", "renders"), Role.TRAINING_DATA] = "auto"
    views: Annotated[Integer, Field(ge=10, le=10**6), Role.TRAINING_DATA] = 5000


class BopTask(ImageTask):
    """An object's rotation from its crop, for any data set in BOP's layout."""

    name = "bop"
    Config = BopConfig
    is_y_down = True
    metrics = (
        *ANGLE_METRICS[:2],
        Metric("mssd_mm", "Median MSSD (mm)", "mssd_mm", np.median),
        Metric(
            "mssd_recall", "MSSD recall (%)", "mssd_percent", _compute_recall, higher_is_better=True
        ),
    )
    worst_errors = {"angle_deg": 180.0, "mssd_mm": 1e4, "mssd_percent": 200.0}  # noqa: RUF012
    generate = staticmethod(write_bop)

    @classmethod
    def find_categories(cls, data: Path) -> list[str | None]:
        return list(list_objects(data))

    @classmethod
    def read_data(cls, path: Path, config: Any) -> ImageData:
        model = read_object_model(path, config.category)
        listing = list_instances(path, model.object_id, config.training == "auto")
        uses_renders = not listing.entries["train"]

        def preprocess(image: Image.Image, entry: Entry) -> StoredImage:
            return StoredImage(_crop_square(image, entry.extra, config.size, uses_renders))

        data = build_image_data(listing, preprocess, ("square", config.size, uses_renders))
        dataset, view_count = data.dataset, uses_renders and config.views
        if uses_renders:
            data.splits["train"] = _render_train_samples(model, view_count, config.size)
            caveat = "The training images are gray renders of the mesh, unlike the test photos."
            dataset = add_caveat(dataset, caveat)
        key = compute_fingerprint(dataset.fingerprint, view_count, model.fingerprint)
        test_key = compute_fingerprint(dataset.test_fingerprint, model.fingerprint)
        dataset = replace(dataset, fingerprint=key, test_fingerprint=test_key)
        return data._replace(dataset=dataset, object_model=model)

    @cached_property
    def layout(self) -> Any:
        data = self.load_data(self.config)
        return {"white": data.white_level, "is_grey": "train" not in data.dataset.counts}

    def preprocess_input(self, image: Image.Image) -> np.ndarray:
        """Treat the entire image as the object's bounding box."""
        return _crop_square(image, (0, 0, *image.size), self.config.size, self.layout["is_grey"])

    def get_symmetry(self, samples: Samples) -> Symmetry | None:
        return self._symmetry

    def compute_errors(self, model: Any, batch: tuple[Any, ...]) -> dict[str, Tensor]:
        predictions = model(batch[0])
        arrays = (rotations.cpu().double().numpy() for rotations in (predictions, batch[1]))
        mssd = torch.tensor(list(map(self._mssd, *arrays)))
        errors = super().compute_errors(lambda images: predictions, batch)
        return errors | {"mssd_mm": mssd, "mssd_percent": 100 * mssd / self._object_model.diameter}

    @cached_property
    def _object_model(self) -> ObjectModel:
        return self.load_data(self.config).object_model

    @cached_property
    def _mssd(self) -> Mssd:
        return Mssd(self._object_model)

    @cached_property
    def _symmetry(self) -> Symmetry | None:
        rotations = self._object_model.discrete_symmetries[..., :3]
        axes = self._object_model.continuous_symmetries[:, 0]
        if len(rotations) == 1 and not len(axes):
            return None
        arrays = rotations, *axes[:1]
        return Symmetry(*(to_device(array.astype(np.float32), self.device) for array in arrays))


def _crop_square(image: Image.Image, box: tuple[float, ...], size: int, gray: bool) -> np.ndarray:
    """Crop a square around `box` (left, top, width, height), with the same margin as a render."""
    corner, extent = np.array(box[:2]), np.array(box[2:])
    side = min(extent.max() / SILHOUETTE_FRACTION, 4 * max(image.size))
    edges = (corner + extent / 2 + np.array([[-side], [side]]) / 2).round().astype(int)
    square = remove_transparency(image).crop(tuple(edges.ravel().tolist())).resize((size, size))
    return np.asarray(ImageOps.grayscale(square) if gray else square)


def _render_train_samples(model: ObjectModel, count: int, size: int) -> Samples:
    """Render the mesh on random backgrounds, so that the network cannot rely on a white one."""
    rng = np.random.default_rng(0)
    rotations = random_rotations("haar", count, rng).numpy()

    def render_images() -> Iterator[StoredImage]:
        renderer = Renderer(*normalize_mesh(model.mesh, f"object {model.object_id}"))
        for start in range(0, count, _RENDER_BATCH_SIZE):
            batch = OPENCV_TO_RENDERER @ rotations[start : start + _RENDER_BATCH_SIZE]
            for render in renderer.render_gray(batch, size, crop_to_silhouette=True):
                noise = rng.uniform(0, 300) + rng.uniform(0, 60) * rng.standard_normal((6, 6))
                background = Image.fromarray(noise.clip(0, 255).astype(np.uint8))
                background_pixels = np.asarray(background.resize((size, size)))
                shaded = (render * rng.uniform(0.5, 1.15)).astype(np.uint8)
                yield StoredImage(np.where(render < 255, shaded, background_pixels))

    store = ImageStore(compute_fingerprint("bop", model.fingerprint, count, size), render_images)
    names = np.char.add("render/", np.arange(count).astype(str))
    return Samples(names, names, rotations, np.empty((count, 0)), np.arange(count), store)
