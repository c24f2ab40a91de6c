"""Decoding images, from arrays or files, to bytes of one size."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from privjax.data.paths import local_path
from privjax.data.rows import allocate

SIZE = 28
_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")


def looks_like_images(values: Any) -> bool:
    """Whether `values` is a stack of images, or holds images or paths to them."""
    if getattr(values, "ndim", 1) > 1:
        return values.ndim in (3, 4)
    return len(values) > 0 and all(
        str(value).lower().endswith(_SUFFIXES)
        if isinstance(value, str | os.PathLike)
        else hasattr(value, "getbands") or np.ndim(value) in (2, 3)
        for value in values
    )


def decode(values: Any, channels: int | None = None, first_row: int = 0) -> np.ndarray:
    """Bytes of shape (images, SIZE, SIZE, channels). By default, one channel if all are grey."""
    if isinstance(values, np.ndarray) and values.dtype == np.uint8:
        stack = values[..., None] if values.ndim == 3 else values
        if stack.shape[1:] == (SIZE, SIZE, channels or 1):
            return stack
    pixels = allocate((len(values), SIZE, SIZE, 3), np.uint8)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for row, image in enumerate(pool.map(_rgb, values, range(first_row, 2**62))):
            pixels[row] = image
    if channels is None:
        channels = 3 if any((image != image[..., :1]).any() for image in pixels) else 1
    return pixels if channels == 3 else np.rint(pixels @ [[0.299], [0.587], [0.114]]).astype("u1")


def _rgb(value: Any, row: int) -> np.ndarray:
    """Upright, on white where it is transparent, and squeezed to the CNN's size."""
    from PIL import Image, ImageOps

    try:
        if isinstance(value, str | os.PathLike):
            with Image.open(local_path(value)) as file:
                image = ImageOps.exif_transpose(file)
        elif isinstance(value, Image.Image):
            image = ImageOps.exif_transpose(value)
        else:
            image = Image.fromarray(_bytes(np.asarray(value)))
        if image.mode.startswith("I;16"):  # Pillow would clip these, not scale them.
            image = Image.fromarray(_bytes(np.asarray(image).astype(np.uint16)))
    except (OSError, ValueError, TypeError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read the image in row {row} (counting from 0): {error}") from None
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BICUBIC))


def _bytes(array: np.ndarray) -> np.ndarray:
    if array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[2] > 4):
        raise ValueError(f"its shape is {array.shape}, not (height, width[, channels])")
    white = 65535 if array.dtype == np.uint16 else 255 if array.dtype.kind in "iu" else 1
    if not ((array >= 0) & (array <= white)).all():
        raise ValueError(f"pixels of type {array.dtype} must lie between 0 and {white}")
    array = np.rint(array * (255 / white)).astype(np.uint8)
    return array[..., 0] if array.shape[2:] == (1,) else array
