"""The features of a data set's images, extracted or ready-made."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from brainalign._utils.files import digest, file_digest
from brainalign.augmentations import View
from brainalign.augmentations.view import assembled
from brainalign.data.names import image_id
from brainalign.data.readers.source import Split
from brainalign.data.ready_features import (
    features_by_id,
    features_by_position,
    find_feature_file,
    stored_views,
)
from brainalign.data.splits import find_twins
from brainalign.errors import UserError, listing
from brainalign.spec import Features
from brainalign.vision import Backbone
from brainalign.vision.extraction import FeatureExtractor
from brainalign.vision.images import same_pixels


@dataclass(frozen=True)
class ImageFeatures:
    """The features of both splits' images.

    Attributes:
        twins: The rows of each test image and training image that are one picture.
        origins: If they were extracted, a digest of the images, views and weights for each split.
        notes: What was assumed about them.
    """

    of: dict[Split, Features]
    twins: set[tuple[int, int]]
    origins: dict[Split, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Stimuli(ABC):
    """Where a data set's images are."""

    @abstractmethod
    def file(self, image: str, split: Split) -> Path:
        """Where this image should be."""

    def files(self, images: Sequence[str], split: Split) -> list[Path]:
        """The images' files, which must all be there."""
        paths = [self.file(image, split) for image in images]
        if missing := [path for path in paths if not path.is_file()]:
            raise UserError(
                f"Missing images ({len(missing):,}): {listing(missing, limit=3)}.\n"
                "Restore them, name their folder with --data.images, or pass --data.features."
            )
        return paths

    def places_of(self, images: Sequence[str], split: Split) -> object:
        """Equal for images that are the same files."""
        return self.files(images, split)

    def check(self, images: Sequence[str], split: Split) -> None:
        """Before any signals are read: refuse if images that are known to be needed are missing."""
        self.files(images, split)

    def identify(self, path: str) -> str:
        """The id of the image that a data file names."""
        return image_id(path)

    def orders(self, split: Split) -> dict[str, list[str]]:
        """The orders of ids that a file without ids may follow, likeliest first, by description."""
        return {}


def extracted_features(
    paths: Mapping[Split, Sequence[Path]],
    backbone: Backbone,
    views: Mapping[str, View],
    cache_dir: Path,
    device: torch.device,
) -> ImageFeatures:
    digests = {split: [file_digest(path) for path in files] for split, files in paths.items()}
    files = {
        content: path
        for split in paths
        for content, path in zip(digests[split], paths[split], strict=True)
    }
    extractor = FeatureExtractor(backbone, views, cache_dir, device)
    extractor.check(files)
    # Split by split: a feature's last bits can depend on the batch it was computed in.
    features = {split: extractor.extract(contents, files) for split, contents in digests.items()}
    twins = find_twins(
        features["train"],
        features["test"],
        lambda tested, trained: same_pixels(paths["test"][tested], paths["train"][trained]),
    )
    row_of = {content: row for row, content in enumerate(digests["train"])}
    twins |= {(row, row_of[each]) for row, each in enumerate(digests["test"]) if each in row_of}
    origins = {split: digest([contents, extractor.key]) for split, contents in digests.items()}
    return ImageFeatures(features, twins, origins)


def ready_features(
    path: Path,
    stimuli: Stimuli,
    images: Mapping[Split, Sequence[str]],
    backbone: Backbone,
    views: Mapping[str, View],
) -> tuple[dict[Split, Features], list[str]]:
    """The features in `path`, and notes on what was assumed about them."""
    notes, identify = [], cache(stimuli.identify)

    def fetch(split: Split, view: View) -> np.ndarray:
        ids = images[split]
        if not path.is_dir():
            return features_by_id(path, view.name, ids, identify)
        orders = stimuli.orders(split) | {"the order of the responses' images": list(ids)}
        file = find_feature_file(path, backbone.name, view.name, split)
        rows, note = features_by_position(file, ids, orders)
        notes.append(note)
        return rows

    features: dict[Split, Features] = {}
    for split in images:
        stored, fetch_view = stored_views(path, backbone.name, split), partial(fetch, split)
        features[split] = {
            role: assembled(view, fetch_view, stored) for role, view in views.items()
        }
    for role, view in views.items():
        if len({rows[role].shape[-1] for rows in features.values()}) > 1:
            raise UserError(f"{path}: training and test features of {view.name} differ in width.")
    return features, notes
