"""Cameras, and grayscale images of one object on white with uniform framing.

In the camera frame, x points right and y up, and the camera looks along −z.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from ....layers.errors import InputError
from ...data.image_decoding import read_image, remove_transparency
from ...data.meshes import Mesh, Renderer, Views

FILL_RATIO = 310 / 480 * 256 * 2.2 / 418.3
"""The silhouette's longer side over the image's side. At this value it spans a GenRe volume."""
_MIN_BACKGROUND_LEVEL = 245
_MAX_FOREGROUND_FRACTION = 0.98


class MaskedImage(NamedTuple):
    gray: np.ndarray  # The uint8 intensities, white outside the mask.
    mask: np.ndarray


def build_camera_grid(rings: int, azimuths: int, rolls: int = 1) -> np.ndarray:
    """Return object-to-camera rotations (N, 3, 3) for a y-up object, those without roll first.

    With 2b rings and 2b azimuths, the cameras lie on the spherical grid of bandwidth b.
    """
    from scipy.spatial.transform import Rotation

    roll = 360 * np.arange(rolls) / rolls
    elevation = 180 * (np.arange(rings) + 0.5) / rings - 90
    azimuth = 360 * np.arange(azimuths) / azimuths
    angles = np.stack(np.meshgrid(roll, elevation, azimuth, indexing="ij"), -1)
    return Rotation.from_euler("ZXY", angles.reshape(-1, 3), degrees=True).as_matrix()


def find_nearest_view(rotations: np.ndarray) -> int:
    """Return the index of the smallest rotation, the camera nearest to the input's viewpoint."""
    return int(np.trace(rotations, axis1=1, axis2=2).round(9).argmax())


def read_masked_image(path: Path, white_level: float | None = None) -> MaskedImage:
    """Read an unframed image. The mask is its alpha channel, or else its non-white pixels."""
    image = read_image(path, white_level=white_level)
    gray = remove_transparency(image).convert("L")
    mask = np.asarray(image.convert("RGBA"))[..., 3] > 127
    if mask.all():
        mask = np.asarray(gray.filter(ImageFilter.MedianFilter(3))) < _MIN_BACKGROUND_LEVEL
    if mask.mean() > _MAX_FOREGROUND_FRACTION:
        raise InputError(f"{path} has no white background; store a mask in its alpha channel")
    return MaskedImage(np.where(mask, np.asarray(gray), 255).astype(np.uint8), mask)


def frame_image(image: MaskedImage, size: int) -> MaskedImage:
    """Center and scale the mask's bounding box to `FILL_RATIO`. The mask must not be empty."""
    rows, columns = (np.flatnonzero(image.mask.any(axis)) for axis in (1, 0))
    half_side = (max(np.ptp(rows), np.ptp(columns)) + 1) / FILL_RATIO / 2
    margin = int(half_side) + 1
    x, y = (margin + (indices[0] + indices[-1] + 1) / 2 for indices in (columns, rows))
    box = x - half_side, y - half_side, x + half_side, y + half_side

    def resize(pixels: np.ndarray, background: int) -> np.ndarray:
        padded = Image.fromarray(np.pad(pixels, margin, constant_values=background))
        return np.asarray(padded.resize((size, size), Image.Resampling.BILINEAR, box))

    return MaskedImage(resize(image.gray, 255), resize(255 * image.mask.astype(np.uint8), 0) > 127)


def frame_mesh(mesh: Mesh, rotation: np.ndarray) -> Mesh:
    """Rotate `mesh` into the camera frame, and fit it to [−0.5, 0.5]² as `frame_image` would."""
    vertices = mesh.vertices @ rotation.T
    low, high = vertices.min(0), vertices.max(0)
    return Mesh((vertices - (low + high) / 2) * FILL_RATIO / (high - low)[:2].max(), mesh.faces)


def render_mesh(framed: Mesh, size: int) -> Views:
    """Render one shaded view of a mesh from `frame_mesh`. The arrays have no view axis."""
    front = framed.vertices[:, 2].max()  # A long mesh could otherwise extend behind the camera.
    renderer = Renderer(framed.vertices - (0, 0, front), framed.faces)
    view = Views(*(maps[0] for maps in renderer.render(np.eye(3)[None], size)))
    return view._replace(depth=np.where(view.mask, view.depth + front, 0))
