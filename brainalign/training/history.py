"""What a model's weights have met, in this run and in those that it started from."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brainalign.data import BrainData
from brainalign.data.names import concept_key, subject_label
from brainalign.data.splits import tells_images_apart
from brainalign.data.stages import StageName
from brainalign.errors import UserError, listing
from brainalign.spec import Subject


@dataclass(frozen=True)
class History:
    """It is part of a checkpoint's record, under these names.

    Attributes:
        trained_pictures: Checksums of each training image's features, and of its file.
        trained_subjects: Each one's data set, label, and digest of training responses.
        caveats: What a reader must know of how the weights came about.
    """

    trained_concepts: list[str] = field(default_factory=list)
    validated_concepts: list[str] = field(default_factory=list)
    trained_pictures: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))
    trained_subjects: list[tuple[str, Subject, str]] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, record: dict[str, Any]) -> "History":
        return cls(**{each.name: record[each.name] for each in fields(cls)})

    def after_training_on(self, data: BrainData) -> "History":
        prepared = data.prepare()
        train, val = prepared.stages["train"], prepared.stages["val"]
        telling = list(filter(tells_images_apart, train.picture_keys.values()))
        keys = [*telling[:1], *_file_keys(data, train.images)]
        pictures = torch.cat([self.trained_pictures, *map(torch.from_numpy, keys)])
        subjects = [_person(data, subject) for subject in prepared.spec.subjects]
        return replace(
            self,
            trained_concepts=sorted({*self.trained_concepts, *train.concepts}),
            validated_concepts=sorted({*self.validated_concepts, *val.concepts}),
            trained_pictures=pictures.unique(),
            trained_subjects=list(dict.fromkeys(self.trained_subjects + subjects)),
        )

    def check_unseen(self, data: BrainData, stage: StageName, path: Path) -> None:
        """Refuse to score the weights in `path` on what they have met."""
        scored = data.prepare().stages[stage]
        met = self.trained_concepts + (self.validated_concepts if stage == "test" else [])
        if shared := sorted({*map(concept_key, met)} & {*map(concept_key, scored.concepts)}):
            raise UserError(
                f"{path}: training and test concepts overlap: {listing(shared)}.\nThe result would "
                "not be zero-shot. To transfer, train that model with --data.without_concepts, "
                "which takes the test images' folder or THINGS-EEG2's image_metadata.npy."
            )
        if stage != "test":
            return
        keys = np.array([*scored.picture_keys.values(), *_file_keys(data, scored.images)])
        keys = keys.reshape(-1, len(scored.images))
        if (seen := np.isin(keys, self.trained_pictures.numpy()).any(0)).any():
            raise UserError(
                f"{path} was trained on these test images, under other names: "
                f"{', '.join(np.array(scored.images)[seen])}.\n"
                "The result would not be zero-shot. Keep each picture on one side."
            )
        # A copy of the left-out subject among this run's own is no fault of the checkpoint's.
        again = [_person(data, subject) for subject in data.prepare().spec.subjects]
        before = replace(
            self, trained_subjects=[who for who in self.trained_subjects if who not in again]
        )
        if data.subject_choice.protocol == "loso" and (known := before.known_subjects(data)):
            raise UserError(
                f"{path} was trained on {known}, who is to be left out.\n"
                "Use weights that have not met them. If it is another person, relabel them."
            )

    def known_subjects(self, data: BrainData) -> str:
        """The test subjects that seem unseen, though their label or responses were trained on."""
        prepared, known = data.prepare(), []
        labels = {(data_set, subject) for data_set, subject, _ in self.trained_subjects}
        contents = {content for *_, content in self.trained_subjects}
        for subject in dict.fromkeys(prepared.stages["test"].subjects):
            data_set, _, content = _person(data, subject)
            met = (data_set, subject) in labels or content in contents
            if met and subject not in prepared.spec.subjects:
                known.append(subject_label(subject))
        return listing(known, limit=12)


def data_set_name(plugin: str, simulated: bool) -> str:
    return plugin + " (simulated)" * simulated


def _file_keys(data: BrainData, images: list[str]) -> list[np.ndarray]:
    """Return one array of checksums (images,) of the files, or none if they were not read.

    Unlike the features' checksums, these are the same on every device and in every precision.
    """
    digests = data.prepare().file_digests
    return [np.array([int(digests[image][:15], 16) for image in images])] if digests else []


def _person(data: BrainData, subject: Subject) -> tuple[str, Subject, str]:
    content = data.prepare().responses[subject].digests["train"][:16]
    return data_set_name(data.data_set, data.simulated), subject, content
