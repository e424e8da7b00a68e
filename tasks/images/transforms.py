"""Image preprocessing and augmentation: resizing, cropping and color jitter."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...layers import InputError
from ..core.devices import to_device
from ..data.image_decoding import remove_transparency
from .samples import StoredImage

MAX_BOX_JITTER = 7  # The maximum shift of a box's edge in training, in pixels of the photo.
_MIN_BACKGROUND_LEVEL = 245
_BICUBIC = Image.Resampling.BICUBIC


def resize_to_square(image: Image.Image, size: int) -> StoredImage:
    return StoredImage(np.asarray(remove_transparency(image).resize((size, size), _BICUBIC)))


def frame_silhouette(image: Image.Image, size: int, fraction: float) -> np.ndarray:
    """Return a gray square in which the non-white pixels are centered and span `fraction`."""
    gray = remove_transparency(image).convert("L")
    if not (box := gray.point(lambda level: 255 * (level < _MIN_BACKGROUND_LEVEL)).getbbox()):
        raise InputError("the image is all white, with no object")
    left, top, right, bottom = box
    step = max(right - left, bottom - top) / fraction / size
    x, y = (left + right - size * step) / 2, (top + bottom - size * step) / 2
    # Nearest-neighbor sampling matches the renderer, which casts one ray per pixel.
    affine = step, 0, x, 0, step, y
    return np.asarray(gray.transform((size, size), Image.Transform.AFFINE, affine, fillcolor=255))


def crop_with_margin(photo: Image.Image, box: tuple[float, ...], size: int) -> StoredImage:
    """Crop `box` (left, top, right, bottom) with a margin for jitter, to at most 2 * `size` a side.

    The geometry is the box's four edges within the crop, then the scale factor of each edge.
    """
    limits = np.tile(photo.size, 2)
    edges = np.clip(box, 0, limits)
    if (edges[2:] - edges[:2] < 1).any():
        raise InputError(f"the box {box} lies outside the {photo.width}×{photo.height} image")
    margin = MAX_BOX_JITTER * np.array([-1, -1, 1, 1])
    region = np.clip(edges.round() + margin, 0, limits).astype(int)
    extent = region[2:] - region[:2]
    stored_extent = np.minimum(extent, 2 * size)
    scales = np.tile(stored_extent / extent, 2)
    crop = remove_transparency(photo).crop(tuple(region.tolist()))
    pixels = np.asarray(crop.resize(tuple(stored_extent.tolist()), _BICUBIC))
    return StoredImage(pixels, (*((edges - np.tile(region[:2], 2)) * scales), *scales))


def crop_and_resize(
    pixels: np.ndarray, box: list[float], fallback: list[float], is_mirrored: bool, size: int
) -> np.ndarray:
    """Stretch `box` of `pixels` to (size, size, C). Use `fallback` if jitter has emptied `box`."""
    height, width, channels = pixels.shape
    for left, top, right, bottom in (box, fallback):
        edges = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
        if edges[2] - edges[0] >= 1 and edges[3] - edges[1] >= 1:
            break
    image = Image.frombytes("RGB" if channels == 3 else "L", (width, height), pixels.data)
    resized = image.resize((size, size), _BICUBIC, edges)
    if is_mirrored:
        resized = resized.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.frombuffer(resized.tobytes(), np.uint8).reshape(size, size, channels)


def jitter_colors(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Jitter brightness ±0.1, contrast ±0.5, saturation ±0.5 and hue ±0.2, in a random order."""
    draws = rng.uniform((0.9, 0.5, 0.5, -0.2), (1.1, 1.5, 1.5, 0.2), (len(images), 4))
    amounts = to_device(draws.T, images.device).to(images)[..., None, None, None]
    images = images.contiguous()
    for index in rng.permutation(4):
        images = COLOR_ADJUSTMENTS[index](images, amounts[index]).clamp_(0, 1)
    return images


def _rgb_to_gray(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, 1)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _shift_hue(images: Tensor, shifts: Tensor) -> Tensor:
    red, green, blue = images.split(1, 1)
    value, minimum = images.amax(1, keepdim=True), images.amin(1, keepdim=True)
    chroma = value - minimum
    # `distance` is the hue's angle from red in units of 60°, toward either green or blue.
    distance = (value - red + green + blue - 2 * minimum) / chroma.clamp(min=1e-12)
    hue = torch.copysign(distance, green - blue) + 6 * shifts
    offsets = hue - torch.arange(0, 6, 2, device=images.device)[:, None, None]
    channel_distance = offsets.sub_((offsets / 6).round_(), alpha=6).abs_()
    return torch.addcmul(value, chroma, channel_distance.sub_(1).clamp_(0, 1), value=-1)


# Brightness, contrast, saturation and hue. Each takes images (B, 3, H, W) in [0, 1] and amounts.
COLOR_ADJUSTMENTS = (
    torch.mul,
    lambda images, amounts: _rgb_to_gray(images).mean((2, 3), keepdim=True).lerp(images, amounts),
    lambda images, amounts: _rgb_to_gray(images).lerp(images, amounts),
    _shift_hue,
)
