"""Side-by-side images of ground truth and prediction, viewed from +z with x right and y up."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

_SUPERSAMPLING = 2  # Panels are drawn enlarged and then downsampled, for antialiasing.
_CANVAS_SIZE = (128 * _SUPERSAMPLING, 128 * _SUPERSAMPLING)
_AXIS_COLORS = {"x": "#D55E00", "y": "#009E73", "z": "#0072B2"}


def draw_cloud_prediction(cloud: np.ndarray, truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """Draw `cloud` (N, 3) under the rotations `truth` and `estimate`."""
    cloud = cloud / max(np.linalg.norm(cloud, axis=1).max(), 1e-12)
    panels = []
    for title, rotation in (("truth", truth), ("prediction", estimate)):
        panel, points = _Panel(title), cloud @ rotation.T
        for point in np.nan_to_num(points[np.argsort(points[:, 2])]):
            panel.draw.circle(panel.project(point), 2.5, (int(140 - 100 * point[2]),) * 3)
        panels.append(panel.draw_axes(rotation))
    return _concatenate_panels(*panels)


def draw_image_prediction(image: np.ndarray, truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """Draw a uint8 `image` (H, W, 3) next to the axes of the rotations `truth` and `estimate`."""
    padded = ImageOps.pad(Image.fromarray(image), _CANVAS_SIZE, color="white")
    axes = _Panel("truth").draw_axes(truth), _Panel("prediction").draw_axes(estimate)
    return _concatenate_panels(padded, *axes)


def draw_skeleton_prediction(
    parents: Sequence[int], truth: np.ndarray, estimate: np.ndarray
) -> np.ndarray:
    """Draw two sets of joint positions (J, 3). `truth` also appears in gray behind `estimate`."""
    center = (truth.min(0) + truth.max(0)) / 2
    scale = max(np.abs(truth - center).max(), 1e-12)
    left, right = _Panel("truth"), _Panel("prediction")
    layers = (left, truth, "black"), (right, truth, "#cccccc"), (right, estimate, _AXIS_COLORS["x"])
    for panel, joints, color in layers:
        pixels = [panel.project(joint) for joint in (joints - center) / scale]
        for child, parent in enumerate(parents[1:], 1):
            panel.draw.line([pixels[parent], pixels[child]], color, 3)
    return _concatenate_panels(left.image, right.image)


class _Panel:
    def __init__(self, title: str) -> None:
        self.image = Image.new("RGB", _CANVAS_SIZE, "white")
        self.draw = ImageDraw.Draw(self.image)
        self.draw.text((4, 0), title, "#555555", font_size=20)

    def project(self, point: np.ndarray) -> tuple[float, float]:
        """Return the pixel coordinates of `point`. The unit ball fills the area below the title."""
        x, y = np.nan_to_num(point[:2]).clip(-2, 2)
        return self.image.width * (0.5 + 0.42 * x), self.image.height * (0.54 - 0.42 * y)

    def draw_axes(self, rotation: np.ndarray) -> Image.Image:
        """Draw the columns of `rotation`, thinner if they point away, and return the image."""
        for (name, color), axis in zip(_AXIS_COLORS.items(), rotation.T, strict=True):
            endpoints = self.project(np.zeros(3)), self.project(0.85 * axis)
            self.draw.line(endpoints, color, 6 if axis[2] >= 0 else 2)
            self.draw.text(self.project(0.98 * axis), name, color, anchor="mm", font_size=22)
        return self.image


def _concatenate_panels(*images: Image.Image) -> np.ndarray:
    return np.hstack([np.asarray(image.reduce(_SUPERSAMPLING)) for image in images])
