"""Image files to features, computing only what the cache lacks."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import repeat
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from brainalign.augmentations import View
from brainalign.errors import UserError
from brainalign.files import lock_for
from brainalign.vision.backbone import Backbone
from brainalign.vision.feature_cache import FeatureCache
from brainalign.vision.images import DECODING_VERSION, check_header, read_image

# An interruption loses at most this many images.
IMAGES_PER_SHARD = 128


class FeatureExtractor:
    """Applies views and a backbone to images, which it knows by the digest of their content."""

    def __init__(
        self, backbone: Backbone, views: Mapping[str, View], cache_dir: Path, device: torch.device
    ) -> None:
        self.backbone = backbone
        self.device = device
        keyed = {
            role: [(part.fingerprint(), part) for part in view.parts()]
            for role, view in views.items()
        }
        self._keys = {role: [key for key, _ in parts] for role, parts in keyed.items()}
        self.views = {key: part for parts in keyed.values() for key, part in parts}
        backbone_key = backbone.fingerprint()
        self.caches = {
            key: FeatureCache(cache_dir, [backbone_key, key, DECODING_VERSION])
            for key in self.views
        }
        self._lock = lock_for(cache_dir / "features" / backbone_key[:32])

    def check(self, files: Mapping[str, Path]) -> None:
        """Quickly refuse files that are no images. `files` gives each digest its file."""
        for image in self._missing(list(files)):
            check_header(files[image])

    def extract(self, images: Sequence[str], files: Mapping[str, Path]) -> dict[str, np.ndarray]:
        """Features (n, width) by role, for the images with these digests."""
        if self._missing(images):
            with self._lock:
                self._fill(self._missing(images), files)
        return {
            role: np.mean([self.caches[key].get(images) for key in keys], axis=0)
            for role, keys in self._keys.items()
        }

    def _missing(self, images: Sequence[str]) -> list[str]:
        for cache in self.caches.values():
            cache.refresh()
        return [
            image
            for image in dict.fromkeys(images)
            if not all(image in cache for cache in self.caches.values())
        ]

    def _fill(self, images: list[str], files: Mapping[str, Path]) -> None:
        title = f"{self.backbone.name} features"
        sizes = sorted({view.input_size for view in self.views.values()})
        with ThreadPoolExecutor() as pool, tqdm(total=len(images), desc=title, unit="image") as bar:
            for start in range(0, len(images), IMAGES_PER_SHARD):
                shard = images[start : start + IMAGES_PER_SHARD]
                decoded = pool.map(read_image, [files[image] for image in shard], repeat(sizes))
                pixels = {
                    size: torch.from_numpy(np.stack(pictures)).to(self.device)
                    for size, *pictures in zip(sizes, *decoded, strict=True)
                }
                for key, view in self.views.items():
                    cache = self.caches[key]
                    if rows := [row for row, image in enumerate(shard) if image not in cache]:
                        features = self._embed(view, pixels[view.input_size][rows])
                        cache.add([shard[row] for row in rows], features)
                bar.update(len(shard))

    @torch.no_grad()
    def _embed(self, view: View, pixels: Tensor) -> np.ndarray:
        """uint8 (n, 3, size, size) to float32 (n, width)."""
        # Small batches stay inside a CPU's caches.
        batches = pixels.split(8 if self.device.type == "cpu" else IMAGES_PER_SHARD)
        features = torch.cat([self._network(view(batch) / 255) for batch in batches]).float()
        if not features.isfinite().all():
            raise UserError(
                f"The backbone {self.backbone.name} gave NaN or infinite features for the view "
                f"{view.name}. Check its weights."
            )
        return features.cpu().numpy()

    @cached_property
    def _network(self) -> nn.Module:
        return self.backbone.load().eval().to(self.device)
