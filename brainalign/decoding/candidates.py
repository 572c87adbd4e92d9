"""Candidate images, as files or as ready features, read a piece at a time."""

import os
import zipfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from PIL import Image

from brainalign._utils.files import file_digest
from brainalign.augmentations import View
from brainalign.augmentations.view import assembled
from brainalign.data.copies import PIXELS, Sketches, feature_sketches
from brainalign.data.features import Computation, ComputedFeatures
from brainalign.data.names import concept_of, image_id
from brainalign.data.ready_features import (
    PIXEL_SKETCHES,
    check_finite,
    check_rows,
    open_features,
    sketches_in,
)
from brainalign.errors import UserError, listing
from brainalign.registry import to_recipe
from brainalign.spec import Features
from brainalign.vision.images import SUFFIXES, as_seen

IMAGES_AT_ONCE = 4096


class Candidates(ABC):
    """Images to rank. `key` changes with their features, and `source` is any file of ready ones."""

    ids: list[str]
    key: object
    source: Path | None = None
    notes: Sequence[str] = ()
    _views: Mapping[str, View]

    @abstractmethod
    def pieces(self) -> Iterator[Features]:
        """The features of `ids` in order, by view role."""

    @abstractmethod
    def pixel_sketches(self, rows: slice = slice(None)) -> np.ndarray | None:
        """Return sketches (n, width) of some pictures' pixels, if those are known."""

    def sketched_pieces(self) -> Iterator[tuple[Features, Sketches]]:
        """Yield each of `pieces` with the sketches by which its pictures are recognised."""
        for number, features in enumerate(self.pieces()):
            pixels = self.pixel_sketches(
                slice(number * IMAGES_AT_ONCE, (number + 1) * IMAGES_AT_ONCE)
            )
            sketches = feature_sketches(features, self._views)
            yield features, sketches if pixels is None else sketches | {PIXELS: pixels}


class ImageFiles(Candidates):
    """Pictures in files, which are known by their folder and name unless they are given `ids`."""

    def __init__(
        self,
        paths: Sequence[Path],
        views: Mapping[str, View],
        how: Computation,
        ids: list[str] | None = None,
    ) -> None:
        self.ids = ids or [image_id(str(path.absolute())) for path in paths]
        _check_ids(self.ids, "The candidates")
        if missing := [path for path in paths if not path.is_file()]:
            raise UserError(f"These images do not exist: {listing(missing, limit=3)}.")
        concepts = {image: concept_of(image) for image in self.ids}
        if len(paths) > 1 == len(set(concepts.values())):
            concepts = {image: image for image in self.ids}  # One folder names no concepts.
        around = Path(os.path.commonpath([path.absolute().parent for path in paths]))
        how = replace(how, caption_folders=[around, *around.parents[:2]])
        self._computed = ComputedFeatures(views, concepts, paths, how)
        self.key, self._views = self._computed.key, views

    def pieces(self) -> Iterator[Features]:
        self._computed.check()
        self._computed.fill()
        for start in range(0, len(self.ids), IMAGES_AT_ONCE):
            yield self._computed.features(slice(start, start + IMAGES_AT_ONCE))

    def pixel_sketches(self, rows: slice = slice(None)) -> np.ndarray:
        return self._computed.pixel_sketches(rows)


class FeatureFile(Candidates):
    def __init__(self, path: Path, views: Mapping[str, View]) -> None:
        self._path, self._views, self.source = path, views, path
        with open_features(path, ["images"]) as archive:
            self.ids = [image_id(name) for name in archive["images"].astype(str).tolist()]
            self._stored = archive.files
        _check_ids(self.ids, str(path))
        self.key = [file_digest(path), to_recipe(dict(views))]

    def pieces(self) -> Iterator[Features]:
        streams: dict[str, Iterator[np.ndarray]] = {}
        piece: dict[str, np.ndarray] = {}

        def fetch(view: View) -> np.ndarray:
            if view.name not in piece:
                piece[view.name] = next(streams.setdefault(view.name, self._rows(view.name)))
            return piece[view.name]

        for _ in range(0, len(self.ids), IMAGES_AT_ONCE):
            piece.clear()
            yield {role: assembled(view, fetch, self._stored) for role, view in self._views.items()}

    def pixel_sketches(self, rows: slice = slice(None)) -> np.ndarray | None:
        return self._pixel_sketches[rows] if PIXEL_SKETCHES in self._stored else None

    @cached_property
    def _pixel_sketches(self) -> np.ndarray:
        with open_features(self._path, []) as archive:
            return sketches_in(archive, self.ids, self._path)

    def _rows(self, name: str) -> Iterator[np.ndarray]:
        """np.load would read the whole array."""
        with (
            open_features(self._path, [name]) as archive,
            zipfile.Path(archive.zip, f"{name}.npy").open("rb") as file,
        ):
            old = npy.read_magic(file) == (1, 0)
            header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, by_column, dtype = header(file)
            check_rows(shape, self.ids, name, self._path)
            whole = archive[name] if by_column else None
            for start in range(0, len(self.ids), IMAGES_AT_ONCE):
                ids = self.ids[start : start + IMAGES_AT_ONCE]
                if whole is None:
                    content = file.read(len(ids) * shape[1] * dtype.itemsize)
                    rows = np.frombuffer(content, dtype).reshape(len(ids), shape[1])
                else:
                    rows = whole[start : start + len(ids)]
                yield check_finite(rows.astype(np.float32), ids, self._path)


def by_name(pictures: Any) -> dict[Any, Any]:
    """Name several pictures by their keys, or else by their positions."""
    shape: tuple[int, ...] = getattr(pictures, "shape", ())
    is_one = len(shape) == 2 or (len(shape) == 3 and shape[2] in (3, 4))
    if is_one or not isinstance(pictures, Iterable):
        raise UserError("The candidates must be several pictures, as in a list or a dictionary.")
    return dict(pictures.items() if hasattr(pictures, "items") else enumerate(pictures))


def saved_in(folder: Path, pictures: Mapping[Any, Any]) -> list[Path]:
    """Write pictures that are in memory to files, from which they are read like any others."""
    paths = [folder / f"{number}.png" for number in range(len(pictures))]
    for (name, picture), path in zip(pictures.items(), paths, strict=True):
        image = picture if isinstance(picture, Image.Image) else _as_image(picture, name)
        try:
            image.load()
        except (AssertionError, ValueError, OSError) as error:
            raise UserError(f"The picture {name} cannot be read. Is its file closed?") from error
        as_seen(image, f"The picture {name}").save(path, compress_level=0)
    return paths


def _as_image(picture: Any, name: object) -> Image.Image:
    values = np.asarray(picture)
    is_fraction = values.dtype.kind in "fbiu" and ((values >= 0) & (values <= 1)).all()
    is_level = values.dtype.kind in "iu" and ((values >= 0) & (values <= 255)).all()
    has_shape = values.size and (values.ndim == 2 or values.shape[2:] in ((3,), (4,)))
    if not (has_shape and (is_fraction or is_level)):
        raise UserError(
            f"The picture {name} must be a PIL image, or an array (height, width) or (height, "
            "width, 3) of whole numbers from 0 to 255 or of fractions from 0 to 1. This is a "
            f"{type(picture).__name__} of {values.dtype}, with the shape {values.shape}."
        )
    return Image.fromarray((255 * values if is_fraction else values).round().astype(np.uint8))


def _check_ids(ids: list[str], where: str) -> None:
    if not ids:
        raise UserError(f"{where}: there are no images. They may be {listing(SUFFIXES, limit=12)}.")
    if repeated := [name for name, count in Counter(ids).items() if count > 1]:
        raise UserError(
            f"{where}: these images come more than once: {listing(repeated)}.\n"
            "An image is known by its folder and file name, so these must be unique."
        )
