"""Sketches of decoded pictures, by which a copy is known in any file and at any size."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
import xxhash
from torch.nn import functional

from brainalign._utils.files import lock_for
from brainalign._utils.resources import map_ahead
from brainalign._utils.sketches import SKETCH_WIDTH, sketches_of
from brainalign.augmentations.view import IMAGE_SIZE
from brainalign.vision.feature_cache import FeatureCache
from brainalign.vision.images import DECODING_VERSION, read_images

_IMAGES_AT_ONCE = 32
# The mean over a cell of this many pixels a side hardly changes with compression or resizing.
_CELL = 14


class PixelSketches:
    """The cached sketch of each image's pixels. An image is known by its file's digest."""

    def __init__(self, cache_dir: Path) -> None:
        self._cache = FeatureCache(cache_dir / "pixels", ["sketches", DECODING_VERSION])
        self._unsaved: dict[str, np.ndarray] = {}

    def note(self, images: Sequence[str], pictures: np.ndarray) -> None:
        """Take the sketches of pictures (n, 3, 224, 224) that have been decoded anyway."""
        if is_new := [at for at, image in enumerate(images) if image not in self._cache]:
            thumbnails = functional.avg_pool2d(torch.from_numpy(pictures[is_new]).float(), _CELL)
            # Whole grey levels, and one picture at a time, give the same bits in any batch.
            for at, thumbnail in zip(is_new, thumbnails.round().numpy(), strict=True):
                sketch = self._unsaved[images[at]] = sketches_of(thumbnail[None])[0]
                # This is far below a grey level, and keeps apart what differs only in fine detail.
                sketch[-1] = xxhash.xxh3_64_intdigest(pictures[at].tobytes()) % 2**24 / 2**24

    def save(self) -> None:
        if self._unsaved:
            with lock_for(self._cache.folder):
                self._cache.add(list(self._unsaved), np.stack(list(self._unsaved.values())))
            self._unsaved.clear()

    def of(self, images: Sequence[str], files: Mapping[str, Path]) -> np.ndarray:
        """Return the sketches (images, width), and decode the files whose sketch is not cached."""
        self._cache.refresh()
        new = [image for image in dict.fromkeys(images) if image not in self._cache]
        batches = [new[at : at + _IMAGES_AT_ONCE] for at in range(0, len(new), _IMAGES_AT_ONCE)]
        paths = [[files[image] for image in batch] for batch in batches]
        decoded = map_ahead(partial(read_images, sizes=[IMAGE_SIZE]), paths)
        for batch, pictures in zip(batches, decoded, strict=True):
            self.note(batch, pictures[IMAGE_SIZE])
        self.save()
        return self._cache.get(images) if images else np.empty((0, SKETCH_WIDTH), np.float32)
