"""Put images through one backbone, and store what is wanted of it in the feature cache."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from brainalign._utils.files import lock_for
from brainalign._utils.progress import progress_bar
from brainalign._utils.resources import map_ahead
from brainalign.augmentations import View
from brainalign.augmentations.view import IMAGE_SIZE
from brainalign.errors import UserError
from brainalign.registry import declares_tunable
from brainalign.vision.backbone import Backbone, Tap
from brainalign.vision.feature_cache import FeatureCache
from brainalign.vision.images import DECODING_VERSION, read_images
from brainalign.vision.pixels import PixelSketches
from brainalign.vision.precision import features_hold, half_precision_of

log = logging.getLogger(__name__)

_GPU_BATCH_SIZE = 128
# Half precision is first compared with float32 on this many images.
_IMAGES_COMPARED = 8
# For fewer images than this, the comparison would cost more time than half precision saves.
FEWEST_IMAGES_FOR_HALF = 32

# uint8 pictures (n, 3, size, size), by their size.
Pictures = dict[int, np.ndarray]


@dataclass(eq=False)
class _Pass:
    """One view's way through the backbone.

    Attributes:
        caches: The cache of each tap. None stands for the final embedding.
        half_precision: The 16-bit type to compute in, or None for float32.
        unsaved: For each tap, the features (width,) by image that its cache has yet to get.
    """

    view: View
    caches: dict[Tap | None, FeatureCache] = field(default_factory=dict)
    half_precision: torch.dtype | None = None
    unsaved: dict[Tap | None, dict[str, np.ndarray]] = field(default_factory=dict)

    def save(self) -> None:
        """Add the unsaved features to the caches, as one shard for each."""
        for tap, by_image in self.unsaved.items():
            if by_image:
                self.caches[tap].add(list(by_image), np.stack(list(by_image.values())))
        self.unsaved.clear()


class BackboneRunner:
    """Computes all the views and layers that are wanted of one backbone.

    An image is known by the digest of its file's content.
    """

    def __init__(
        self,
        backbone: Backbone,
        cache_dir: Path,
        device: torch.device,
        pixel_sketches: PixelSketches,
    ) -> None:
        self._pixel_sketches = pixel_sketches
        self._backbone, self._cache_dir, self._device = backbone, cache_dir, device
        self._fingerprint = backbone.fingerprint()
        self._passes: dict[str, _Pass] = {}

    def add(self, view: View, tap: Tap | None) -> FeatureCache:
        """Ask for a view's features at a tap, and return the cache that will hold them."""
        view_fingerprint = view.fingerprint()
        caches = self._passes.setdefault(view_fingerprint, _Pass(view)).caches
        key = [self._fingerprint, view_fingerprint, DECODING_VERSION, *(tap or ())]
        return caches.setdefault(tap, FeatureCache(self._cache_dir, key))

    def missing(self, images: Sequence[str]) -> list[str]:
        """List the images that at least one of the caches lacks."""
        caches = [
            cache for view_pass in self._passes.values() for cache in view_pass.caches.values()
        ]
        for cache in caches:
            cache.refresh()
        return [
            image for image in dict.fromkeys(images) if not all(image in cache for cache in caches)
        ]

    def try_out(self) -> None:
        """Embed a blank picture, which refuses any layer that the backbone lacks."""
        for view_pass in self._passes.values():
            size = view_pass.view.input_size
            self._embed(
                view_pass.view, list(view_pass.caches), np.zeros((1, 3, size, size), np.uint8)
            )

    def fill(self, images: Sequence[str], files: Mapping[str, Path], shard_size: int) -> None:
        """Compute the features that the caches lack, and save them a shard at a time.

        `files` gives each image its file.
        """
        with lock_for(self._cache_dir / "features" / self._fingerprint[:32]):
            images = self.missing(images)
            shards = [in_groups(shard, self._batch_size) for shard in in_groups(images, shard_size)]
            with (
                progress_bar(
                    total=len(images), desc=f"{self._backbone.name} features", unit="image"
                ) as bar,
                # autocast keeps its 16-bit copies of the weights until the outermost one is left.
                torch.autocast(self._device.type, enabled=False),
            ):
                self._choose_precision(images, files)
                decoded = self._decoded(
                    [[files[image] for image in batch] for shard in shards for batch in shard]
                )
                for shard in shards:
                    for batch in shard:
                        self._embed_views(batch, next(decoded))
                        bar.update(len(batch))
                    for view_pass in self._passes.values():
                        view_pass.save()
                    self._pixel_sketches.save()

    def _embed_views(self, images: list[str], pictures: Pictures) -> None:
        self._pixel_sketches.note(images, pictures[IMAGE_SIZE])
        for view_pass in self._passes.values():
            self._embed_lacking(view_pass, images, pictures[view_pass.view.input_size])

    def _decoded(self, batches: list[list[Path]]) -> Iterator[Pictures]:
        sizes = sorted(
            {IMAGE_SIZE, *(view_pass.view.input_size for view_pass in self._passes.values())}
        )
        return map_ahead(partial(read_images, sizes=sizes), batches)

    def _choose_precision(self, images: list[str], files: Mapping[str, Path]) -> None:
        """Give each view half precision, if its features hold on some of these very images."""
        half_precision = half_precision_of(self._device)
        is_allowed = half_precision and declares_tunable(type(self._backbone))
        for view_pass in self._passes.values():
            caches = view_pass.caches.values()
            new = [files[image] for image in images if not all(image in one for one in caches)]
            view_pass.half_precision = None
            if not is_allowed or len(new) < FEWEST_IMAGES_FOR_HALF:
                continue
            evenly_spaced = new[:: max(1, len(new) // _IMAGES_COMPARED)][:_IMAGES_COMPARED]
            (pictures,) = read_images(evenly_spaced, [view_pass.view.input_size]).values()
            embed = partial(self._embed, view_pass.view, list(view_pass.caches), pictures)
            if all(map(features_hold, embed(half_precision), embed())):
                view_pass.half_precision = half_precision
            else:
                log.info(
                    "%s computes the view %s in float32, since 16 bits would change its features.",
                    self._backbone.name,
                    view_pass.view.name,
                )

    def _embed_lacking(self, view_pass: _Pass, images: list[str], pictures: np.ndarray) -> None:
        """Compute the features that the caches lack of these images, and hold them as unsaved."""
        taps = [
            tap for tap, cache in view_pass.caches.items() if any(i not in cache for i in images)
        ]
        rows = [
            row
            for row, image in enumerate(images)
            if any(image not in view_pass.caches[tap] for tap in taps)
        ]
        if not rows:
            return
        found = self._embed(view_pass.view, taps, pictures[rows], view_pass.half_precision)
        if view_pass.half_precision and not _are_finite(found):
            # float16 overflows at 65,504, which a rare image can reach.
            found = self._embed(view_pass.view, taps, pictures[rows])
        if not _are_finite(found):
            raise UserError(
                f"The backbone {self._backbone.name} gave NaN or infinite features for the view "
                f"{view_pass.view.name}. Check its weights."
            )
        for tap, features in zip(taps, found, strict=True):
            view_pass.unsaved.setdefault(tap, {}).update(
                (images[row], of_image)
                for row, of_image in zip(rows, features, strict=True)
                if images[row] not in view_pass.caches[tap]
            )

    @torch.no_grad()
    def _embed(
        self,
        view: View,
        taps: list[Tap | None],
        pictures: np.ndarray,
        half_precision: torch.dtype | None = None,
    ) -> list[np.ndarray]:
        """Take uint8 pictures (n, 3, size, size) to float32 features (n, width) for each tap."""
        viewed, network = view(torch.from_numpy(pictures).to(self._device)) / 255, self._network
        with torch.autocast(self._device.type, half_precision, enabled=half_precision is not None):
            found = self._backbone.tap(network, viewed, taps)
        return [features.float().cpu().numpy() for features in found]

    @property
    def _batch_size(self) -> int:
        return self._backbone.cpu_batch_size if self._device.type == "cpu" else _GPU_BATCH_SIZE

    @cached_property
    def _network(self) -> nn.Module:
        return self._backbone.load().eval().to(self._device)


def _are_finite(found: list[np.ndarray]) -> bool:
    return all(np.isfinite(features).all() for features in found)


def in_groups(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
