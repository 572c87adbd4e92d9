"""Subjects' responses joined with image features, for training, validation or testing."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from brainalign._utils.files import digest
from brainalign.data.copies import Sketches
from brainalign.data.preprocessing.conversion import Rows
from brainalign.data.signals import Block
from brainalign.spec import Features, Subject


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
        blocks_by_subject: Where each subject's signals are. Their rows follow one another.
        subjects: The subject of each row.
        targets: Each row's position in `images`.
        repetitions: The number of trials that each row averages.
        images: The gallery: every image of the stage, once.
        concepts: The concepts of those images.
        concept_numbers: Each image's position in `concepts`.
        features: (images, width) by view role.
        sketches: By which those images are recognised under another name.
        templates: The other images that stand for each of the gallery's, if they are asked for.
    """

    blocks_by_subject: dict[Subject, Block]
    subjects: list[Subject]
    targets: np.ndarray
    repetitions: np.ndarray
    images: list[str]
    concepts: list[str]
    concept_numbers: np.ndarray
    features: Features
    sketches: Sketches
    templates: Templates | None = None

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def blocks(self) -> list[Block]:
        return list(self.blocks_by_subject.values())

    def of_rows(self, rows: np.ndarray) -> "Stage":
        """Keep some rows (n,), which ascend, and the whole gallery."""
        blocks, start = {}, 0
        for subject, block in self.blocks_by_subject.items():
            own = rows[(start <= rows) & (rows < start + len(block.rows))] - start
            blocks[subject], start = replace(block, rows=block.rows[own]), start + len(block.rows)
        return replace(
            self,
            blocks_by_subject=blocks,
            subjects=[self.subjects[row] for row in rows],
            targets=self.targets[rows],
            repetitions=self.repetitions[rows],
        )

    @cached_property
    def features_digest(self) -> str:
        return digest(
            [
                hashlib.sha256(np.ascontiguousarray(rows).data).hexdigest()
                for rows in self.features.values()
            ]
        )


def norms_of(features: np.ndarray) -> np.ndarray:
    """Measure the lengths (n,) of about a thousand evenly spaced images' features."""
    sample = features[:: max(1, len(features) // 1000)]
    return np.linalg.norm(sample.reshape(len(sample), -1), axis=1)


def join(
    rows: Mapping[Subject, Rows],
    images: Mapping[Subject, set[str]],
    shown: dict[str, str],
    features: Features,
    sketches: Sketches,
) -> Stage:
    """Pair each subject's rows of these `images` with their `features`, which follow `shown`."""
    gallery = sorted(set().union(*images.values()))
    column = {image: position for position, image in enumerate(gallery)}
    blocks, subjects, targets, repetitions = {}, [], [], []
    for subject, of_subject in rows.items():
        kept = [row for row, image in enumerate(of_subject.images) if image in images[subject]]
        blocks[subject] = Block(of_subject.signals, np.array(kept, dtype=np.int64))
        subjects += [subject] * len(kept)
        targets += [column[of_subject.images[row]] for row in kept]
        repetitions += of_subject.repetitions[kept].tolist()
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
        np.array(repetitions, dtype=np.int64),
        gallery,
        concepts.tolist(),
        numbers,
        {role: values if in_order else values[picks] for role, values in features.items()},
        {kind: values[picks] for kind, values in sketches.items()},
    )
