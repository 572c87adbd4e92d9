"""Image files to pixels."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from brainalign._utils.files import is_litter
from brainalign.errors import UserError, reading

# Raise this when `read_image` changes its output: it is part of the feature cache's key.
DECODING_VERSION = 1
MAX_PIXELS = 80_000_000
# Naming them keeps out Pillow's EPS reader, which hands the file to an interpreter.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Read the header only, and refuse what is no image or too large."""
    too_large = UserError(f"{path} has over {MAX_PIXELS:,} pixels. Scale it down.")
    with reading(path, "an image"):
        try:
            image = Image.open(path, formats=_FORMATS)
        except Image.DecompressionBombError:
            raise too_large from None
        with image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image


def check_headers(paths: Iterable[Path]) -> None:
    with warnings.catch_warnings(action="ignore"):
        for path in paths:
            with open_image(path):
                pass


def read_image(path: Path, sizes: Iterable[int]) -> list[np.ndarray]:
    """The upright picture as uint8 RGB (3, size, size) at each size, resized without cropping."""
    with open_image(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):
            # Pillow would clip 16-bit grey levels, not scale them.
            image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert("RGB")
    resized = (image.resize((size, size), Image.Resampling.BICUBIC) for size in sizes)
    return [np.asarray(picture).transpose(2, 0, 1) for picture in resized]


def read_images(paths: Sequence[Path], sizes: Sequence[int]) -> dict[int, np.ndarray]:
    """The pictures as (n, 3, size, size), by size."""
    by_size = zip(sizes, *(read_image(path, sizes) for path in paths), strict=True)
    return {size: np.stack(pictures) for size, *pictures in by_size}


def images_under(folder: Path) -> list[Path]:
    with reading(folder, "a folder of images", "Name the folder that holds them."):
        next(folder.iterdir(), None)
    # Concept folders may be links, which rglob would pass over.
    found = (
        Path(parent, name)
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
    )
    return sorted(
        path
        for path in found
        if path.suffix.lower() in SUFFIXES
        and not any(is_litter(Path(part)) for part in path.relative_to(folder).parts)
    )
