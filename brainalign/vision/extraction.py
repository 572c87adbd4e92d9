"""Image files to features, computing only what the cache lacks."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from brainalign.augmentations import View
from brainalign.errors import UserError
from brainalign.files import lock_for
from brainalign.parallel import map_ahead
from brainalign.vision.backbone import Backbone
from brainalign.vision.feature_cache import FeatureCache
from brainalign.vision.images import DECODING_VERSION, check_headers, read_images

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
        list(map_ahead(check_headers, _shards([files[own] for own in self._missing(list(files))])))

    def extract(self, images: Sequence[str], files: Mapping[str, Path]) -> dict[str, np.ndarray]:
        """Features (n, width) by role, for the images with these digests."""
        self.fill(images, files)
        return self.features(images)

    def fill(self, images: Sequence[str], files: Mapping[str, Path]) -> None:
        if self._missing(images):
            with self._lock:
                self._fill(self._missing(images), files)

    def features(self, images: Sequence[str]) -> dict[str, np.ndarray]:
        """Those of images that are in the cache."""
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
        decoded = map_ahead(partial(read_images, sizes=sizes), _shards([files[i] for i in images]))
        with tqdm(total=len(images), desc=title, unit="image") as bar:
            for shard, pictures in zip(_shards(images), decoded, strict=True):
                pixels = {n: torch.from_numpy(own).to(self.device) for n, own in pictures.items()}
                for key, view in self.views.items():
                    cache = self.caches[key]
                    if rows := [row for row, image in enumerate(shard) if image not in cache]:
                        features = self._embed(view, pixels[view.input_size][rows])
                        cache.add([shard[row] for row in rows], features)
                bar.update(len(shard))

    @torch.no_grad()
    def _embed(self, view: View, pixels: Tensor) -> np.ndarray:
        """uint8 (n, 3, size, size) to float32 (n, width)."""
        on_gpu = self.device.type == "cuda"
        # Small batches stay inside a CPU's caches.
        batches = [view(batch) for batch in pixels.split(IMAGES_PER_SHARD if on_gpu else 8)]
        with torch.autocast("cuda", torch.float16, enabled=on_gpu and self.backbone.tunable):
            features = torch.cat([self._network(batch / 255) for batch in batches]).float()
        if not features.isfinite().all():
            raise UserError(
                f"The backbone {self.backbone.name} gave NaN or infinite features for the view "
                f"{view.name}. Check its weights."
            )
        return features.cpu().numpy()

    @cached_property
    def _network(self) -> nn.Module:
        return self.backbone.load().eval().to(self.device)


def _shards(items: list[Any]) -> list[list[Any]]:
    return [items[i : i + IMAGES_PER_SHARD] for i in range(0, len(items), IMAGES_PER_SHARD)]
