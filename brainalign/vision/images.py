"""Image files to pixels."""

import logging
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from brainalign._utils.files import digest, file_digest, is_litter
from brainalign.errors import UserError, listing, reading

log = logging.getLogger(__name__)

# Raise this when `read_image` changes its output: it is part of the feature cache's key.
DECODING_VERSION = 1
MAX_PIXELS = 80_000_000
# Naming them keeps out Pillow's EPS reader, which hands the file to an interpreter.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)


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


def as_seen(stored: Image.Image, name: object) -> Image.Image:
    """Turn a picture of any mode, depth and transparency into upright 8-bit RGB."""
    if getattr(stored, "is_animated", False) and stored.format in ("GIF", "PNG", "WEBP"):
        raise UserError(f"{name} is an animation. Save the frame that was shown as a picture.")
    image = ImageOps.exif_transpose(stored)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_grey_levels(np.asarray(image), stored, name))
    if image.has_transparency_data:
        pixels = np.asarray(image := image.convert("RGBA"))
        visible = pixels[pixels[..., 3] > 0]
        # White shapes would vanish on white, and cannot have been shown on it.
        is_lost = (
            pixels[..., 3].min() < 255 and (visible[:, :3].min(1) >= 230).sum() > len(visible) / 4
        )
        image = Image.alpha_composite(
            Image.new("RGBA", image.size, "gray" if is_lost else "white"), image
        )
    return image.convert("RGB")


def _grey_levels(values: np.ndarray, stored: Image.Image, name: object) -> np.ndarray:
    """Scale deep grey levels (height, width) to 8 bits, where Pillow would clip them."""
    if stored.mode == "F":
        ranges = [1, 255]
    else:
        ranges = [255, 2**16 - 1] if stored.mode == "I" and stored.format != "PPM" else [2**16 - 1]
    low, high = values.min(), values.max()
    # Levels just past one range would come out nearly black in the next.
    past = [0, *(16 * white for white in ranges)]
    fitting = [
        white
        for white, least in zip(ranges, past, strict=False)
        if low >= -1e-3 and least <= high <= white + 1e-3
    ]
    if not fitting:
        kind = "floating-point" if stored.mode == "F" else "32-bit"
        raise UserError(
            f"{name} has {kind} grey levels from {low:g} to {high:g}, so it is not clear which are "
            "black and white.\nSave it as it was shown, with 8 or 16 bits."
        )
    return (values * (255 / fitting[0])).round().clip(0, 255).astype(np.uint8)


def picture_digest(path: Path) -> str:
    """Return a digest that changes with a picture's file, and with the way its kind is read."""
    content = file_digest(path)
    if path.suffix.lower() in (".jpg", ".jpeg"):
        return content
    # Reading these kinds has changed, which is no reason to compute all other features again.
    with warnings.catch_warnings(action="ignore"), open_image(path) as image:
        is_unusual = image.mode in ("I", "F") or image.has_transparency_data
    return digest([content, 2]) if is_unusual else content


def read_image(path: Path, sizes: Iterable[int]) -> list[np.ndarray]:
    """The upright picture as uint8 RGB (3, size, size) at each size, resized without cropping."""
    with open_image(path) as stored:
        image = as_seen(stored, path)
    resized = (image.resize((size, size), Image.Resampling.BICUBIC) for size in sizes)
    return [np.asarray(picture).transpose(2, 0, 1) for picture in resized]


def read_images(paths: Sequence[Path], sizes: Sequence[int]) -> dict[int, np.ndarray]:
    """The pictures as (n, 3, size, size), by size."""
    by_size = zip(sizes, *(read_image(path, sizes) for path in paths), strict=True)
    return {size: np.stack(pictures) for size, *pictures in by_size}


def images_under(folder: Path) -> list[Path]:
    """List the pictures at any depth, and warn of any other files."""
    pictures, others = files_under(folder)
    if others:
        log.warning(others)
    return pictures


def files_under(folder: Path) -> tuple[list[Path], str]:
    """List the pictures at any depth, with a sentence on the other files, if there are any."""
    with reading(folder, "a folder of images", "Name the folder that holds them."):
        next(folder.iterdir(), None)
    # Concept folders may be links, which rglob would pass over.
    found = (
        Path(parent, name)
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
    )
    files = sorted(
        path
        for path in found
        if not any(is_litter(Path(part)) for part in path.relative_to(folder).parts)
    )
    others = [path.relative_to(folder) for path in files if path.suffix.lower() not in SUFFIXES]
    note = f"Not read, as they are no pictures of a known kind: {listing(others, limit=12)}."
    return [path for path in files if path.suffix.lower() in SUFFIXES], note * bool(others)
