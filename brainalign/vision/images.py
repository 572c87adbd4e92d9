"""Image files to pixels."""

import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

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


def check_header(path: Path) -> None:
    with warnings.catch_warnings(action="ignore"), open_image(path):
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


def read_ahead(
    groups: Sequence[Sequence[Path]], sizes: Sequence[int]
) -> Generator[dict[int, np.ndarray]]:
    """Each group's pictures (n, 3, size, size) by size. The next is decoded while one is used."""
    with ThreadPoolExecutor() as pool:
        started = [pool.map(read_image, group, repeat(sizes)) for group in groups[:1]]
        for number in range(len(groups)):
            started += [
                pool.map(read_image, own, repeat(sizes)) for own in groups[number + 1 :][:1]
            ]
            by_size = zip(sizes, *started.pop(0), strict=True)
            yield {size: np.stack(pictures) for size, *pictures in by_size}
