"""Decoding of image files to 8 bits per channel, with errors that name the file."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from ...layers.errors import InputError

# The formats are restricted because Pillow passes some others to external programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF")


class FileAccessError(InputError):
    """A file could not be read. The cause may be transient, so the failure must not be cached."""


def read_image(
    source: Path | bytes, name: str | None = None, white_level: float | None = None
) -> Image.Image:
    """Decode `source` to 8 bits per channel. Errors refer to it as `name`, if that is given.

    `white_level` is the full-scale value of the data set. It defaults to that of the image.
    """
    with _open_image(source, name) as (image, content):
        return _convert_to_8_bit(image, _decode_high_bit_depth(image, content), white_level)


def detect_white_level(source: Path | bytes) -> float:
    """Return the smallest full-scale value that fits an image of over 8 bits, and otherwise 0.

    Cameras store 10 or 12 bits in 16-bit files, so a data set uses the maximum over its images.
    """
    try:
        with _open_image(source, None) as (image, content):
            pixels = _decode_high_bit_depth(image, content)
            return 0 if pixels is None else _infer_full_scale(pixels)
    except FileAccessError:
        raise
    except InputError:
        return 0  # `read_image` reports the error later.


def convert_to_image(source: Any, white_level: float | None = None) -> Image.Image:
    """Convert a path, a Pillow image, or uint8 pixels (H, W) or (H, W, C) to an 8-bit image."""
    if isinstance(source, str | os.PathLike):
        return read_image(Path(source), white_level=white_level)
    if isinstance(source, Image.Image):
        raw_pixels = np.asarray(source) if source.mode[0] in "IF" else None
        return _convert_to_8_bit(source, raw_pixels, white_level)
    pixels = np.asarray(source)
    if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((), (3,), (4,)) or pixels.ndim < 2:
        raise InputError(f"expected uint8 pixels (H, W, 3), got {pixels.dtype} {pixels.shape}")
    return Image.fromarray(pixels)


def remove_transparency(image: Image.Image) -> Image.Image:
    """Return `image` in grayscale or RGB, composited onto a white background."""
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


@contextmanager
def _open_image(source: Path | bytes, name: str | None) -> Iterator[tuple[Image.Image, bytes]]:
    try:
        content = source if isinstance(source, bytes) else source.read_bytes()
    except OSError as error:
        cause = "is missing" if isinstance(error, FileNotFoundError) else f"is unreadable ({error})"
        raise FileAccessError(f"{source!s} {cause}") from None
    try:
        yield Image.open(io.BytesIO(content), formats=_FORMATS), content
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = "no known format" if isinstance(error, UnidentifiedImageError) else str(error)
        raise InputError(f"{name or source!s} is not a valid image ({cause})") from None


def _decode_high_bit_depth(image: Any, content: bytes) -> np.ndarray | None:
    """Return the raw pixels of a file with over 8 bits per channel, and otherwise None."""
    if image.mode[0] in "IF":
        return np.asarray(image)
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return None
    arguments = image.tile[0].args or ""
    raw_mode = arguments if isinstance(arguments, str) else str(arguments[0])
    if ";16" not in raw_mode:
        return None
    # Pillow keeps only the high byte of 16-bit color. Swapping the byte order gives the low byte.
    channels, _, byte_order = raw_mode.partition(";16")
    is_big_endian = byte_order == "B" or (byte_order == "N" and sys.byteorder == "big")
    swapped = "RGBA" if channels == "LA" else f"{channels};16{'L' if is_big_endian else 'B'}"
    low_image: Any = Image.open(io.BytesIO(content), formats=_FORMATS)
    low_image.tile = [
        tile._replace(args=swapped if isinstance(tile.args, str) else (swapped, *tile.args[1:]))
        for tile in low_image.tile
    ]
    low_bytes = np.asarray(low_image)[..., [1, 1, 1] if channels == "LA" else [0, 1, 2]]
    return np.asarray(image)[..., :3].astype(np.uint16) << 8 | low_bytes


def _infer_full_scale(pixels: np.ndarray) -> float:
    peak = float(pixels.max())
    if pixels.dtype.kind == "f" and peak <= 1:
        return 1.0
    return next((2.0**bits - 1 for bits in range(8, 33, 2) if peak < 2**bits), peak)


def _convert_to_8_bit(image: Image.Image, raw_pixels: Any, full_scale: float | None) -> Image.Image:
    if raw_pixels is None:
        image.load()
        return image
    if not (raw_pixels >= 0).all() or not np.isfinite(raw_pixels).all():
        raise InputError("the image has pixels that are negative or not finite")
    full_scale = full_scale or _infer_full_scale(raw_pixels)
    scaled = raw_pixels * (256 / (full_scale + 1 if full_scale > 1 else 1))
    converted = Image.fromarray(scaled.clip(max=255).astype(np.uint8))
    if "A" in image.getbands():
        converted.putalpha(image.getchannel("A"))
    converted.getexif().update(image.getexif())
    return converted
