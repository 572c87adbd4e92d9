"""Subjects' responses joined with image features, for training, validation or testing."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from brainalign.data.batches import Block
from brainalign.data.conversion import Rows
from brainalign.data.stimuli import Features
from brainalign.files import digest
from brainalign.spec import Subject


@dataclass(frozen=True)
class Stage:
    """The rows of one stage.

    Attributes:
        blocks: Where the signals are, subject by subject.
        subjects: The subject of each row.
        targets: Each row's position in `images`.
        images: The gallery: every image of the stage, once.
        concepts: The concepts of those images.
        features: (images, width) by view role.
    """

    blocks: list[Block]
    subjects: list[Subject]
    targets: np.ndarray
    images: list[str]
    concepts: list[str]
    features: Features

    def __len__(self) -> int:
        return len(self.targets)

    def features_digest(self) -> str:
        return digest([hashlib.sha256(rows.data).hexdigest() for rows in self.features.values()])


def join(
    rows: Mapping[Subject, Rows],
    images: Sequence[str],
    features: Features,
    keep: Callable[[str], bool] = lambda concept: True,
) -> Stage:
    """Pair, by id, the rows whose concept is kept with `features`, which follow `images`."""
    blocks, subjects, seen, concepts = [], [], [], set()
    for subject, own in rows.items():
        kept = [row for row, concept in enumerate(own.concepts) if keep(concept)]
        blocks.append(Block(own.signals, np.array(kept, dtype=np.int64)))
        subjects += [subject] * len(kept)
        seen += [own.images[row] for row in kept]
        concepts |= {own.concepts[row] for row in kept}
    gallery, targets = np.unique(seen, return_inverse=True)
    position = {image: row for row, image in enumerate(images)}
    picks = [position[image] for image in gallery]
    gallery_features = {role: values[picks] for role, values in features.items()}
    return Stage(blocks, subjects, targets, gallery.tolist(), sorted(concepts), gallery_features)
