"""Checksums of decoded pictures, by which a copy is known in any file and on any machine."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import xxhash

from brainalign._utils.files import lock_for
from brainalign._utils.resources import map_ahead
from brainalign.augmentations.view import IMAGE_SIZE
from brainalign.vision.feature_cache import FeatureCache
from brainalign.vision.images import DECODING_VERSION, read_images

_IMAGES_AT_ONCE = 32


class PixelKeys:
    """The cached checksum of each image's pixels. An image is known by its file's digest."""

    def __init__(self, cache_dir: Path) -> None:
        self._cache = FeatureCache(cache_dir / "pixels", ["pixels", DECODING_VERSION])
        self._unsaved: dict[str, int] = {}

    def note(self, images: Sequence[str], pictures: np.ndarray) -> None:
        """Take the checksums of pictures (n, 3, 224, 224) that have been decoded anyway."""
        for image, picture in zip(images, pictures, strict=True):
            if image not in self._cache:
                self._unsaved[image] = xxhash.xxh3_64_intdigest(picture.tobytes())

    def save(self) -> None:
        if self._unsaved:
            keys = np.array(list(self._unsaved.values()), np.uint64).view(np.int64)
            with lock_for(self._cache.folder):
                self._cache.add(list(self._unsaved), keys[:, None])
            self._unsaved.clear()

    def of(self, images: Sequence[str], files: Mapping[str, Path]) -> np.ndarray:
        """Return the checksums (images,), and decode the files whose checksum is not cached."""
        self._cache.refresh()
        new = [image for image in dict.fromkeys(images) if image not in self._cache]
        batches = [new[at : at + _IMAGES_AT_ONCE] for at in range(0, len(new), _IMAGES_AT_ONCE)]
        paths = [[files[image] for image in batch] for batch in batches]
        decoded = map_ahead(partial(read_images, sizes=[IMAGE_SIZE]), paths)
        for batch, pictures in zip(batches, decoded, strict=True):
            self.note(batch, pictures[IMAGE_SIZE])
        self.save()
        return self._cache.get(images)[:, 0] if images else np.empty(0, np.int64)
