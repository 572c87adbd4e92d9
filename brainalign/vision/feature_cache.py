"""Features on disk, by the digest of the image they came from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from brainalign._utils.files import atomic_file, digest

FORMAT_VERSION = 1


class FeatureCache:
    """The features of one view through one backbone, in shards that are only ever added."""

    def __init__(self, cache_dir: Path, key: object) -> None:
        self.folder = cache_dir / "features" / f"v{FORMAT_VERSION}" / digest(key)[:32]
        # Only the index is held, since a gallery's features may be larger than memory.
        self._places: dict[str, tuple[Path, int]] = {}
        self._shards_read: set[Path] = set()

    def refresh(self) -> None:
        """Take in the shards on disk, including any that another process has just added."""
        for shard in sorted(set(self.folder.glob("*.npz")) - self._shards_read):
            try:
                with np.load(shard) as content:
                    self._note(shard, content["images"][: len(content["features"])].tolist())
            except Exception:
                # Reading checks the archive's checksums, and damage can raise almost anything.
                # The shard's images then count as missing, and are extracted again.
                continue

    def __contains__(self, image: str) -> bool:
        return image in self._places

    def add(self, images: Sequence[str], features: np.ndarray) -> None:
        """Store features (n, width) under their images' digests."""
        shard = self.folder / f"{digest(list(images))[:32]}.npz"
        with atomic_file(shard) as file:
            np.savez(file, images=np.array(images), features=features)
        self._note(shard, images)

    def get(self, images: Sequence[str]) -> np.ndarray:
        """(n, width)."""
        wanted: dict[Path, dict[str, int]] = {}
        for image in images:
            shard, row = self._places[image]
            wanted.setdefault(shard, {})[image] = row
        found: dict[str, np.ndarray] = {}
        for shard, rows in wanted.items():
            with np.load(shard) as content:
                found.update(zip(rows, content["features"][list(rows.values())], strict=True))
        return np.stack([found[image] for image in images])

    def _note(self, shard: Path, images: Sequence[str]) -> None:
        self._places.update((image, (shard, row)) for row, image in enumerate(images))
        self._shards_read.add(shard)
