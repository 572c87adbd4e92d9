"""Image files to features, computing only what the cache lacks."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from brainalign._utils.files import digest
from brainalign._utils.resources import map_ahead
from brainalign.augmentations import View
from brainalign.registry import to_recipe
from brainalign.vision.backbone import Backbone, Tap
from brainalign.vision.feature_cache import FeatureCache
from brainalign.vision.images import check_headers
from brainalign.vision.layers import Layers
from brainalign.vision.pixels import PixelSketches
from brainalign.vision.runner import BackboneRunner, in_groups
from brainalign.vision.text import picture_parts

# An interruption loses at most this many images.
IMAGES_PER_SHARD = 128


class FeatureExtractor:
    """Applies views and backbones to images, which it knows by the digest of their content."""

    def __init__(
        self, backbone: Backbone, views: Mapping[str, View], cache_dir: Path, device: torch.device
    ) -> None:
        self.pixel_sketches = PixelSketches(cache_dir)
        self._runners: dict[str, BackboneRunner] = {}
        # By the recipe of each part of a view.
        self.caches: dict[str, FeatureCache] = {}
        for part in (part for view in views.values() for part in picture_parts(view)):
            layers = part if isinstance(part, Layers) else Layers(view=part)
            source = layers.backbone or backbone
            if _key(source) not in self._runners:
                self._runners[_key(source)] = BackboneRunner(
                    source, cache_dir, device, self.pixel_sketches
                )
            assert not isinstance(layers.layers, list)
            tap = None if layers.layers is None else Tap(layers.layers, layers.pooling)
            self.caches[_key(part)] = self._runners[_key(source)].add(layers.view, tap)

    @property
    def key(self) -> list[str]:
        """The caches' names, which change whenever the views or the weights do."""
        return [cache.folder.name for cache in self.caches.values()]

    def check(self, files: Mapping[str, Path]) -> None:
        """Quickly refuse files that are no images. `files` gives each digest its file."""
        missing = {
            image for runner in self._runners.values() for image in runner.missing(list(files))
        }
        paths = [files[image] for image in files if image in missing]
        list(map_ahead(check_headers, in_groups(paths, IMAGES_PER_SHARD)))

    def fill(self, images: Sequence[str], files: Mapping[str, Path]) -> None:
        """Compute the features that the cache lacks. `files` gives each digest its file."""
        # A layer that a backbone lacks is found before another backbone's long work.
        needed = [runner for runner in self._runners.values() if runner.missing(images)]
        for runner in needed[1:]:
            runner.try_out()
        for runner in needed:
            runner.fill(images, files, IMAGES_PER_SHARD)

    def features(self, part: View, images: Sequence[str]) -> np.ndarray:
        """Read the features (images, width) of a plain part of a view from the cache."""
        return self.caches[_key(part)].get(images)


def _key(plugin: View | Backbone) -> str:
    return digest(to_recipe(plugin))
