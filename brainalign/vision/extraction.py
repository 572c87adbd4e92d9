"""Image files to features, computing only what the cache lacks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from brainalign._utils.files import digest, lock_for
from brainalign._utils.progress import progress_bar
from brainalign._utils.resources import map_ahead
from brainalign.augmentations import View
from brainalign.errors import UserError
from brainalign.registry import to_recipe
from brainalign.vision.backbone import Backbone, Tap
from brainalign.vision.feature_cache import FeatureCache
from brainalign.vision.images import DECODING_VERSION, check_headers, read_images
from brainalign.vision.layers import Layers
from brainalign.vision.text import picture_parts

# An interruption loses at most this many images.
IMAGES_PER_SHARD = 128


class FeatureExtractor:
    """Applies views and backbones to images, which it knows by the digest of their content."""

    def __init__(
        self, backbone: Backbone, views: Mapping[str, View], cache_dir: Path, device: torch.device
    ) -> None:
        self._runners: dict[str, _Runner] = {}
        # By the recipe of each part of a view.
        self.caches: dict[str, FeatureCache] = {}
        for part in (part for view in views.values() for part in picture_parts(view)):
            layers = part if isinstance(part, Layers) else Layers(view=part)
            source = layers.backbone or backbone
            if _key(source) not in self._runners:
                self._runners[_key(source)] = _Runner(source, cache_dir, device)
            assert not isinstance(layers.layers, list)
            tap = None if layers.layers is None else Tap(layers.layers, layers.pooling)
            self.caches[_key(part)] = self._runners[_key(source)].add(layers.view, tap)

    @property
    def key(self) -> list[str]:
        """Changes whenever the views or the weights do."""
        return [cache.folder.name for cache in self.caches.values()]

    def check(self, files: Mapping[str, Path]) -> None:
        """Quickly refuse files that are no images. `files` gives each digest its file."""
        missing = {
            image for runner in self._runners.values() for image in runner.missing(list(files))
        }
        list(
            map_ahead(check_headers, _shards([files[image] for image in files if image in missing]))
        )

    def fill(self, images: Sequence[str], files: Mapping[str, Path]) -> None:
        # A layer that a backbone lacks is found before another backbone's long work.
        needed = [runner for runner in self._runners.values() if runner.missing(images)]
        for runner in needed[1:]:
            runner.try_out()
        for runner in needed:
            runner.fill(images, files)

    def features(self, part: View, images: Sequence[str]) -> np.ndarray:
        """(images, width) for a plain part of a view, once the images are in the cache."""
        return self.caches[_key(part)].get(images)


@dataclass
class _Pass:
    """One view through a backbone, and the cache of each thing that is taken from it."""

    view: View
    caches: dict[Tap | None, FeatureCache]


class _Runner:
    """All that is wanted of one backbone."""

    def __init__(self, backbone: Backbone, cache_dir: Path, device: torch.device) -> None:
        self._backbone, self._cache_dir, self._device = backbone, cache_dir, device
        self._key = backbone.fingerprint()
        self._passes: dict[str, _Pass] = {}

    def add(self, view: View, tap: Tap | None) -> FeatureCache:
        view_key = view.fingerprint()
        caches = self._passes.setdefault(view_key, _Pass(view, {})).caches
        key = [self._key, view_key, DECODING_VERSION, *(tap or ())]
        return caches.setdefault(tap, FeatureCache(self._cache_dir, key))

    def missing(self, images: Sequence[str]) -> list[str]:
        caches = [cache for work in self._passes.values() for cache in work.caches.values()]
        for cache in caches:
            cache.refresh()
        return [
            image for image in dict.fromkeys(images) if not all(image in cache for cache in caches)
        ]

    def try_out(self) -> None:
        for work in self._passes.values():
            size = work.view.input_size
            blank = torch.zeros(1, 3, size, size, dtype=torch.uint8, device=self._device)
            self._embed(work.view, list(work.caches), blank)

    def fill(self, images: Sequence[str], files: Mapping[str, Path]) -> None:
        with lock_for(self._cache_dir / "features" / self._key[:32]):
            images = self.missing(images)
            sizes = sorted({work.view.input_size for work in self._passes.values()})
            paths = _shards([files[image] for image in images])
            decoded = map_ahead(partial(read_images, sizes=sizes), paths)
            title = f"{self._backbone.name} features"
            with progress_bar(total=len(images), desc=title, unit="image") as bar:
                for shard, pictures in zip(_shards(images), decoded, strict=True):
                    pixels = {
                        n: torch.from_numpy(array).to(self._device) for n, array in pictures.items()
                    }
                    for work in self._passes.values():
                        self._fill_pass(work, shard, pixels[work.view.input_size])
                    bar.update(len(shard))

    def _fill_pass(self, work: _Pass, shard: list[str], pixels: Tensor) -> None:
        lacking = {
            tap: rows
            for tap, cache in work.caches.items()
            if (rows := [row for row, image in enumerate(shard) if image not in cache])
        }
        if rows := sorted({row for rows_of_tap in lacking.values() for row in rows_of_tap}):
            found = self._embed(work.view, list(lacking), pixels[rows])
            for (tap, wanted), features in zip(lacking.items(), found, strict=True):
                work.caches[tap].add(
                    [shard[row] for row in wanted], features[np.isin(rows, wanted)]
                )

    @torch.no_grad()
    def _embed(self, view: View, taps: list[Tap | None], pixels: Tensor) -> list[np.ndarray]:
        """uint8 (n, 3, size, size) to float32 (n, width) for each tap."""
        on_gpu, backbone, network = self._device.type == "cuda", self._backbone, self._network
        # Small batches stay inside a CPU's caches.
        batches = [view(batch) for batch in pixels.split(IMAGES_PER_SHARD if on_gpu else 8)]
        with torch.autocast("cuda", torch.float16, enabled=on_gpu and backbone.tunable):
            found = [backbone.tap(network, batch / 255, taps) for batch in batches]
        features = [
            torch.cat(batches).float().cpu().numpy() for batches in zip(*found, strict=True)
        ]
        if not all(np.isfinite(rows).all() for rows in features):
            raise UserError(
                f"The backbone {backbone.name} gave NaN or infinite features for the view "
                f"{view.name}. Check its weights."
            )
        return features

    @cached_property
    def _network(self) -> nn.Module:
        return self._backbone.load().eval().to(self._device)


def _key(plugin: View | Backbone) -> str:
    return digest(to_recipe(plugin))


def _shards(items: list[Any]) -> list[list[Any]]:
    return [items[i : i + IMAGES_PER_SHARD] for i in range(0, len(items), IMAGES_PER_SHARD)]
