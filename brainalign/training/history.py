"""What a model's weights have met, in this run and in those that it started from."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brainalign.caveats import Caveat, as_records, from_records
from brainalign.data import BrainData
from brainalign.data.copies import PIXELS, find_copies, tells_pictures_apart
from brainalign.data.identity import StageName
from brainalign.data.names import concept_key, subject_label
from brainalign.data.stages import Stage
from brainalign.errors import UserError, listing
from brainalign.migrations.checkpoints import feature_checksums
from brainalign.spec import Subject


@dataclass(frozen=True)
class History:
    """The concepts, pictures and subjects that weights have met, as a checkpoint records them.

    Attributes:
        sketches: Of the training and validation images, by kind.
        trained_pictures: Checksums of the training images' features, from checkpoints that had
            no sketches.
        trained_subjects: Each one's data set, label, and digest of training responses.
        caveats: What a reader must know of how the weights came about.
    """

    trained_concepts: list[str] = field(default_factory=list)
    validated_concepts: list[str] = field(default_factory=list)
    trained_pictures: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))
    sketches: dict[str, Tensor] = field(default_factory=dict)
    trained_subjects: list[tuple[str, Subject, str]] = field(default_factory=list)
    caveats: list[Caveat] = field(default_factory=list)

    @classmethod
    def of(cls, record: dict[str, Any]) -> "History":
        entries = {entry.name: record[entry.name] for entry in fields(cls)}
        entries["caveats"] = from_records(record["caveats"])
        return cls(**entries)

    def record(self) -> dict[str, Any]:
        return vars(self) | {"caveats": as_records(self.caveats)}

    def after_training_on(self, data: BrainData) -> "History":
        prepared = data.prepared
        train, val = prepared.stages["train"], prepared.stages["val"]
        telling = [
            kind for kind, rows in train.sketches.items() if tells_pictures_apart(kind, rows)
        ]
        sketches = dict(self.sketches)
        # One view's features serve where the pixels are not at hand.
        for kind in dict.fromkeys([*telling[:1], *{PIXELS}.intersection(telling)]):
            met = sketches.get(kind, torch.empty(0)), train.sketches[kind], val.sketches[kind]
            sketches[kind] = torch.cat([*map(torch.as_tensor, met)]).unique(dim=0)
        subjects = [_person(data, subject) for subject in prepared.spec.subjects]
        return replace(
            self,
            trained_concepts=sorted({*self.trained_concepts, *train.concepts}),
            validated_concepts=sorted({*self.validated_concepts, *val.concepts}),
            sketches=sketches,
            trained_subjects=list(dict.fromkeys(self.trained_subjects + subjects)),
        )

    def check_unseen(self, data: BrainData, stage: StageName, path: Path) -> None:
        """Refuse to score the weights in `path` on what they have met."""
        scored = data.prepared.stages[stage]
        met = self.trained_concepts + (self.validated_concepts if stage == "test" else [])
        if shared := sorted({*map(concept_key, met)} & {*map(concept_key, scored.concepts)}):
            raise UserError(
                f"{path}: training and test concepts overlap: {listing(shared)}.\nThe result would "
                "not be zero-shot. To transfer, train that model with --data.without_concepts, "
                "which takes the test images' folder or THINGS-EEG2's image_metadata.npy."
            )
        if stage != "test":
            return
        if seen := self._known_pictures(scored):
            raise UserError(
                f"{path} was trained on these test images, under other names: "
                f"{', '.join(scored.images[row] for row in sorted(seen))}.\n"
                "The result would not be zero-shot. Keep each picture on one side."
            )
        # A copy of the left-out subject among this run's own is no fault of the checkpoint's.
        again = [_person(data, subject) for subject in data.prepared.spec.subjects]
        before = replace(
            self, trained_subjects=[who for who in self.trained_subjects if who not in again]
        )
        if data.subject_choice.leaves_out and (known := before.known_subjects(data)):
            raise UserError(
                f"{path} was trained on {known}, who is to be left out.\n"
                "Use weights that have not met them. If it is another person, relabel them."
            )

    def known_subjects(self, data: BrainData) -> str:
        """List the test subjects that seem unseen, though their label or responses were met."""
        prepared, known = data.prepared, []
        labels = {(data_set, subject) for data_set, subject, _ in self.trained_subjects}
        contents = {content for *_, content in self.trained_subjects}
        for subject in dict.fromkeys(prepared.stages["test"].subjects):
            data_set, _, content = _person(data, subject)
            met = (data_set, subject) in labels or content in contents
            if met and subject not in prepared.spec.subjects:
                known.append(subject_label(subject))
        return listing(known, limit=12)

    def _known_pictures(self, stage: Stage) -> set[int]:
        """Find the stage's images that the weights have met, under whatever name."""
        seen = {row for row, _ in find_copies(self.sketches, stage.sketches)}
        for rows in stage.features.values() if len(self.trained_pictures) else ():
            seen.update(
                np.isin(feature_checksums(rows), self.trained_pictures).nonzero()[0].tolist()
            )
        return seen


def _person(data: BrainData, subject: Subject) -> tuple[str, Subject, str]:
    content = data.prepared.responses[subject].digests["train"][:16]
    data_set = f"{data.data_set} (simulated)" if data.simulated else data.data_set
    return data_set, subject, content
