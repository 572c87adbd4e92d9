"""The features of images under each view: ready-made, or computed from pixels and words."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from brainalign._utils.files import digest
from brainalign.augmentations import Stored, View
from brainalign.augmentations.view import assembled
from brainalign.data.captions import sentences_of
from brainalign.data.copies import PIXELS, Sketches, feature_sketches, find_copies
from brainalign.data.readers.source import Side
from brainalign.data.ready_features import (
    features_by_id,
    features_by_position,
    find_feature_file,
    pixel_sketches_in,
    stored_views,
)
from brainalign.data.stimuli import Stimuli
from brainalign.errors import UserError
from brainalign.spec import Features
from brainalign.vision import Backbone, Text
from brainalign.vision.extraction import FeatureExtractor
from brainalign.vision.images import picture_digest
from brainalign.vision.text import TextTower, picture_parts


@dataclass(frozen=True)
class Computation:
    """What features are computed with.

    Attributes:
        caption_folders: Where to look for captions, if a view names none.
    """

    backbone: Backbone
    cache_dir: Path
    device: torch.device
    caption_folders: Sequence[Path] = ()


class ComputedFeatures:
    """The features of some images. The constructor only checks, and `fill` does the long work.

    Args:
        concepts: Each image's, by its id.
        paths: Their files, if any view needs pixels.
    """

    def __init__(
        self,
        views: Mapping[str, View],
        concepts: Mapping[str, str],
        paths: Sequence[Path],
        how: Computation,
    ) -> None:
        self._views = views
        parts = [part for view in views.values() for part in view.parts()]
        self._sentences = {
            part: sentences_of(part, concepts, how.caption_folders)
            for part in parts
            if isinstance(part, Text)
        }
        self._towers = {
            part: TextTower(part.backbone or how.backbone, how.cache_dir, how.device)
            for part in self._sentences
        }
        self.digests = [picture_digest(path) for path in paths]
        self._files = dict(zip(self.digests, paths, strict=True))
        self._extractor = FeatureExtractor(how.backbone, views, how.cache_dir, how.device)

    @property
    def key(self) -> list[object]:
        """A value that changes whenever the features would."""
        texts = [[self._towers[part].cache.folder.name, s] for part, s in self._sentences.items()]
        return [self.digests, self._extractor.key, *texts]

    def check(self) -> None:
        """Refuse files that are no images, and words that cannot be embedded."""
        self._extractor.check(self._files)
        for part, sentences in self._sentences.items():
            self._towers[part].features([max(sentences, key=len)])

    def fill(self) -> None:
        self._extractor.fill(self.digests, self._files)
        self._check_not_all_alike()

    def _check_not_all_alike(self) -> None:
        # The first few nearly always differ, which spares reading the rest.
        some = (self.pixel_sketches(rows) for rows in (slice(8), slice(None)))
        if len(self.digests) > 2 and all(len(np.unique(rows, axis=0)) == 1 for rows in some):
            raise UserError(
                f"All {len(self.digests):,} pictures come out blank or identical, such as "
                f"{self._files[self.digests[0]]}.\nSave them as they were shown, as 8-bit RGB or "
                "grey without transparency."
            )

    def pixel_sketches(self, rows: slice = slice(None)) -> np.ndarray:
        """Return a sketch (images, width) of each picture's pixels."""
        return self._extractor.pixel_sketches.of(self.digests[rows], self._files)

    def of_part(self, part: View, rows: slice = slice(None)) -> np.ndarray:
        if isinstance(part, Text):
            return self._towers[part].features(self._sentences[part][rows])
        return self._extractor.features(part, self.digests[rows])

    def features(self, rows: slice = slice(None)) -> Features:
        fetch = partial(self.of_part, rows=rows)
        return {role: assembled(view, fetch) for role, view in self._views.items()}


@dataclass(frozen=True)
class ImageFeatures:
    """The features of both splits' images.

    Attributes:
        sketches: By which the pictures are recognised.
        copies: The rows of each test image and training image that are one picture.
        origins: If all were computed, a digest of the images, views and weights for each split.
        notes: What was assumed about them.
    """

    of: dict[Side, Features]
    sketches: dict[Side, Sketches]
    copies: set[tuple[int, int]]
    origins: dict[Side, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def features_of(
    shown: Mapping[Side, Mapping[str, str]],
    stimuli: Stimuli,
    views: Mapping[str, View],
    ready: Path | None,
    how: Computation,
) -> ImageFeatures:
    """Read the features that `ready` has, and compute the rest. `shown` maps images to concepts."""
    stored = {
        split: stored_views(ready, how.backbone.name, split) if ready else [] for split in shown
    }
    lacking = _to_compute(views, [name for names in stored.values() for name in names], bool(ready))
    needs_pixels = any(map(picture_parts, lacking.values()))
    try:
        paths = {
            split: stimuli.files(list(ids), split) if needs_pixels else []
            for split, ids in shown.items()
        }
    except UserError as error:
        if not ready:
            raise
        names = ", ".join(view.name for view in lacking.values() if picture_parts(view))
        raise UserError(f"{ready} has no {names}, which must then be computed.\n{error}") from None
    computed = {
        split: ComputedFeatures(lacking, shown[split], paths[split], how) for split in shown
    }
    for step in ComputedFeatures.check, ComputedFeatures.fill:
        # Split by split: a feature's last bits can depend on the batch it was computed in.
        for of_side in computed.values():
            step(of_side)

    notes, identify = [], cache(stimuli.identify)
    to_compute = dict.fromkeys(part.name for view in lacking.values() for part in view.parts())

    def fetch(split: Side, view: View) -> np.ndarray:
        if ready is None or view.name in to_compute:
            return computed[split].of_part(view)
        rows, note = _read(ready, view, list(shown[split]), split, stimuli, identify, how.backbone)
        notes.extend(note)
        return rows

    features = {
        split: {
            role: assembled(view, partial(fetch, split), stored[split])
            for role, view in views.items()
        }
        for split in shown
    }
    for role, view in views.items():
        if len({rows[role].shape[-1] for rows in features.values()}) > 1:
            raise UserError(f"{ready}: training and test features of {view.name} differ in width.")
        if (width := features["train"][role].shape[-1]) % view.n_cells:
            raise UserError(f"{ready}: {view.name} is {width} wide, which is no grid of that size.")
    if ready and lacking:
        notes.append(f"{ready.name} lacks {', '.join(to_compute)}: computed.")

    sketches = {side: feature_sketches(features[side], views) for side in shown}
    everything = [image for ids in shown.values() for image in ids]
    listed = pixel_sketches_in(ready, everything, identify) if ready and not needs_pixels else {}
    for side, ids in shown.items():
        if needs_pixels:
            sketches[side][PIXELS] = computed[side].pixel_sketches()
        elif ids and all(image in listed for image in ids):
            sketches[side][PIXELS] = np.stack([listed[image] for image in ids])
    origins = {} if ready else {side: digest(of_side.key) for side, of_side in computed.items()}
    copies = find_copies(sketches["train"], sketches["test"])
    return ImageFeatures(features, sketches, copies, origins, notes)


def _to_compute(views: Mapping[str, View], stored: Collection[str], ready: bool) -> dict[str, View]:
    """Views, or the text in them. One view's pictures are all ready or all computed."""
    if not ready:
        return dict(views)
    lacking: list[View] = []
    is_used = False
    for view in views.values():
        if view.name in stored:
            is_used = True
            continue
        known = {part.name for part in (*view.members(), *view.parts()) if part.name in stored}
        is_used |= bool(known)
        texts = [part for part in view.parts() if isinstance(part, Text)]
        pictures = picture_parts(view)
        is_ready = known - {text.name for text in texts} or any(
            isinstance(p, Stored) for p in pictures
        )
        lacking += [text for text in texts if text.name not in known] + (
            [] if is_ready else pictures
        )
    # A file with none of the views is the wrong one, and reading it says what it has.
    return {str(at): part for at, part in enumerate(lacking)} if is_used else {}


def _read(
    path: Path,
    view: View,
    ids: list[str],
    split: Side,
    stimuli: Stimuli,
    identify: Callable[[str], str],
    backbone: Backbone,
) -> tuple[np.ndarray, list[str]]:
    """The features, and notes on what was assumed about them."""
    if not path.is_dir():
        return features_by_id(path, view.name, ids, identify), []
    by_image: dict[str, np.ndarray] = {}
    notes = []
    for home, some in stimuli.homes(ids, split).items():
        orders = stimuli.orders(home) | {"the order of the responses' images": some}
        file = find_feature_file(path, backbone.name, view.name, home)
        rows, note = features_by_position(file, some, orders)
        if some == ids:
            return rows, [note]
        by_image.update(zip(some, rows, strict=True))
        notes.append(note)
    return np.stack([by_image[image] for image in ids]), notes
