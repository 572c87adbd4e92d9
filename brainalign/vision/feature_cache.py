"""Features on disk, by the digest of the image they came from."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from brainalign.files import atomic_file, digest

FORMAT_VERSION = 1


class FeatureCache:
    """The features of one view through one backbone, in shards that are only ever added."""

    def __init__(self, cache_dir: Path, key: object) -> None:
        self.folder = cache_dir / "features" / f"v{FORMAT_VERSION}" / digest(key)[:32]
        self._rows: dict[str, np.ndarray] = {}
        self._shards_read: set[Path] = set()

    def refresh(self) -> None:
        """Take in the shards on disk, including any that another process has just added."""
        for shard in sorted(set(self.folder.glob("*.npz")) - self._shards_read):
            try:
                with np.load(shard) as content:
                    self._rows.update(zip(content["images"], content["features"], strict=True))
            except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
                continue  # Its images count as missing, and are extracted again.
            self._shards_read.add(shard)

    def __contains__(self, image: str) -> bool:
        return image in self._rows

    def add(self, images: Sequence[str], features: np.ndarray) -> None:
        """Store features (n, width) under their images' digests."""
        with atomic_file(self.folder / f"{digest(list(images))[:32]}.npz") as file:
            np.savez(file, images=np.array(images), features=features)
        self._rows.update(zip(images, features, strict=True))

    def get(self, images: Sequence[str]) -> np.ndarray:
        """(n, width)."""
        return np.stack([self._rows[image] for image in images])
