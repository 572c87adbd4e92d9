"""Subjects' responses joined with image features, for training, validation or testing."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from brainalign._utils.files import digest
from brainalign.data.preprocessing.conversion import Rows
from brainalign.data.signals import Block
from brainalign.data.splits import row_keys
from brainalign.spec import Features, Subject

StageName = Literal["train", "val", "test"]
TITLES: dict[StageName, str] = {"train": "Training", "val": "Validation", "test": "Test"}


@dataclass(frozen=True)
class Templates:
    """Other images of the test concepts, as in NICE.

    Attributes:
        features: (other images, width) by view role.
        owners: The gallery's image (other images,) that each stands for.
        key: A digest of their names.
    """

    features: Features
    owners: np.ndarray
    key: str


@dataclass(frozen=True)
class Stage:
    """The rows of one stage.

    Attributes:
        blocks: Where the signals are, subject by subject.
        subjects: The subject of each row.
        targets: Each row's position in `images`.
        images: The gallery: every image of the stage, once.
        concepts: The concepts of those images.
        concept_numbers: Each image's position in `concepts`.
        features: (images, width) by view role.
        text_roles: The roles whose features are those of words, which pictures may share.
        templates: The other images that stand for each of the gallery's, if they are asked for.
    """

    blocks: list[Block]
    subjects: list[Subject]
    targets: np.ndarray
    images: list[str]
    concepts: list[str]
    concept_numbers: np.ndarray
    features: Features
    text_roles: Collection[str] = ()
    templates: Templates | None = None

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def features_digest(self) -> str:
        return digest(
            [
                hashlib.sha256(np.ascontiguousarray(rows).data).hexdigest()
                for rows in self.features.values()
            ]
        )

    @cached_property
    def picture_keys(self) -> dict[str, np.ndarray]:
        """A checksum (images,) of each image's features, by view role."""
        return {
            role: row_keys(rows)
            for role, rows in self.features.items()
            if role not in self.text_roles
        }


def norms_of(features: np.ndarray) -> np.ndarray:
    """(n,), for a thousand or so evenly spaced rows of (images, width) or of a stack."""
    sample = features[:: max(1, len(features) // 1000)]
    return np.linalg.norm(sample.reshape(len(sample), -1), axis=1)


def join(
    rows: Mapping[Subject, Rows],
    shown: dict[str, str],
    features: Features,
    text_roles: Collection[str],
    keep: Callable[[str], bool] = lambda image: True,
) -> Stage:
    """Pair, by id, the rows whose image is kept with `features`, which follow `shown`."""
    gallery = sorted(filter(keep, shown))
    column = {image: position for position, image in enumerate(gallery)}
    blocks, subjects, targets = [], [], []
    for subject, of_subject in rows.items():
        kept = [row for row, image in enumerate(of_subject.images) if image in column]
        blocks.append(Block(of_subject.signals, np.array(kept, dtype=np.int64)))
        subjects += [subject] * len(kept)
        targets += [column[of_subject.images[row]] for row in kept]
    feature_row = {image: row for row, image in enumerate(shown)}
    picks = [feature_row[image] for image in gallery]
    # Stacks run to gigabytes, and are mostly in order already.
    in_order = picks == list(range(len(shown)))
    concepts, numbers = np.unique(
        np.array([shown[image] for image in gallery], object), return_inverse=True
    )
    return Stage(
        blocks,
        subjects,
        np.array(targets, dtype=np.int64),
        gallery,
        concepts.tolist(),
        numbers,
        {role: values if in_order else values[picks] for role, values in features.items()},
        text_roles,
    )


# Digests of one stage's `responses`, `images` and `features`, and of what they were computed from.
Identity = dict[str, str]


def changed_parts(then: Identity, now: Identity) -> list[str]:
    """Another machine rounds otherwise, so values that came from the same files are the same."""

    def agree(key: str) -> bool:
        return key in then and then[key] == now.get(key)

    parts = "responses", "images", "features"
    return [part for part in parts if not (agree(part) or agree(f"{part}_origin"))]


def changed_data(
    then: Mapping[StageName, Identity], now: Mapping[StageName, Identity]
) -> list[str]:
    """Such as "the test data have changed (images, features)", for stages that both know."""
    return [
        f"the {TITLES[stage].lower()} data have changed ({', '.join(parts)})"
        for stage in now
        if stage in then and (parts := changed_parts(then[stage], now[stage]))
    ]
