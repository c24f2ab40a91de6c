"""Decoding images, from arrays or files, to bytes of one size."""

import io
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from privjax.data.paths import any_path
from privjax.data.rows import allocate

SIZE = 28
_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_SIGNATURES = (b"\x89PNG", b"\xff\xd8", b"GIF8", b"BM", b"II*", b"MM\0*", b"RIFF")
_WHITES = (255, 2**16 - 1, 2**31 - 1, 2**32 - 1)
_SAMPLE_FORMAT, _SIGNED = 339, (2,)  # A TIFF tag.


def looks_like_images(values: Any) -> bool:
    """Whether `values` is a stack of images, or holds images, their files or paths to them."""
    if getattr(values, "ndim", 1) > 1:
        return values.ndim in (3, 4)
    return len(values) > 0 and all(map(_is_image, values))


def _is_image(value: Any) -> bool:
    if isinstance(value, str | os.PathLike):
        return str(value).lower().endswith(_SUFFIXES)
    if isinstance(value, bytes):
        return value.startswith(_SIGNATURES)
    if isinstance(value, dict):
        return value.keys() == {"bytes", "path"}
    shaped = value if hasattr(value, "ndim") else np.asarray(value, object)
    return hasattr(value, "getbands") or shaped.ndim in (2, 3)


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
        if isinstance(value, dict):  # As Hugging Face data sets keep them.
            value = value.get("bytes") or value.get("path")
        if isinstance(value, str | os.PathLike):
            value = any_path(value).read_bytes()
        if isinstance(value, bytes):
            value = Image.open(io.BytesIO(value))
        if isinstance(value, Image.Image):
            image = ImageOps.exif_transpose(value)
            if image.mode[0] in "IF":  # Pillow would clip these, not scale them.
                signed = getattr(value, "tag_v2", {}).get(_SAMPLE_FORMAT) == _SIGNED
                image = Image.fromarray(_deep(np.asarray(image), signed))
        else:
            image = Image.fromarray(_bytes(np.asarray(value)))
    except (OSError, ValueError, TypeError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read the image in row {row} (counting from 0): {error}") from None
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BICUBIC))


def _deep(array: np.ndarray, signed: bool) -> np.ndarray:
    """Floats and 32-bit pixels declare no white, so it is the least usual one that covers them."""
    if array.dtype.itemsize == 2:
        return _bytes(array.astype(np.uint16))
    if array.dtype.kind == "i" and not signed:
        array = array.view(np.uint32)
    whites = (1, *_WHITES) if array.dtype.kind == "f" else _WHITES
    if not (array.min() >= 0 and array.max() <= whites[-1]):
        raise ValueError("its pixels must be finite and not negative")
    return _bytes(array.astype(float) / next(white for white in whites if array.max() <= white))


def _bytes(array: np.ndarray) -> np.ndarray:
    if array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[2] > 4):
        raise ValueError(f"its shape is {array.shape}, not (height, width[, channels])")
    white = 65535 if array.dtype == np.uint16 else 255 if array.dtype.kind in "iu" else 1
    if not ((array >= 0) & (array <= white)).all():
        raise ValueError(f"pixels of type {array.dtype} must lie between 0 and {white}")
    array = np.rint(array * (255 / white)).astype(np.uint8)
    return array[..., 0] if array.shape[2:] == (1,) else array
