"""What a model's weights have met, in this run and in those that it started or borrowed from."""

from collections.abc import Mapping, Sequence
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
from brainalign.training.file_names import NamedPictures


@dataclass(frozen=True)
class History:
    """The concepts, pictures and subjects that weights have met, as a checkpoint records them.

    Attributes:
        sketches: Of the training and validation images, by kind.
        file_names: By kind of sketch, the concepts that are only their pictures' file names.
        trained_pictures: Checksums of the training images' features, from checkpoints that had
            no sketches.
        trained_subjects: Each one's data set, label, and digest of training responses.
        caveats: What a reader must know of how the weights came about.
    """

    trained_concepts: list[str] = field(default_factory=list)
    validated_concepts: list[str] = field(default_factory=list)
    trained_pictures: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))
    sketches: dict[str, Tensor] = field(default_factory=dict)
    file_names: dict[str, NamedPictures] = field(default_factory=dict)
    trained_subjects: list[tuple[str, Subject, str]] = field(default_factory=list)
    caveats: list[Caveat] = field(default_factory=list)

    @classmethod
    def of(cls, record: dict[str, Any]) -> "History":
        entries = {entry.name: record[entry.name] for entry in fields(cls)}
        entries["caveats"] = from_records(record["caveats"])
        entries["file_names"] = {
            kind: NamedPictures(**stored) for kind, stored in record["file_names"].items()
        }
        return cls(**entries)

    def record(self) -> dict[str, Any]:
        return vars(self) | {
            "caveats": as_records(self.caveats),
            "file_names": {kind: vars(named) for kind, named in self.file_names.items()},
        }

    @classmethod
    def of_training_on(cls, data: BrainData) -> "History":
        """Describe what new weights meet in these data."""
        prepared = data.prepared
        stages = train, val = prepared.stages["train"], prepared.stages["val"]
        telling = [
            kind for kind, rows in train.sketches.items() if tells_pictures_apart(kind, rows)
        ]
        # One view's features serve where the pixels are not at hand.
        kinds = dict.fromkeys([*telling[:1], *{PIXELS}.intersection(telling)])
        return cls(
            trained_concepts=list(train.concepts),
            validated_concepts=list(val.concepts),
            sketches={
                kind: torch.cat([torch.as_tensor(stage.sketches[kind]) for stage in stages])
                for kind in kinds
            },
            file_names={kind: _named_pictures(stages, kind) for kind in kinds},
            trained_subjects=[_person(data, subject) for subject in prepared.spec.subjects],
        )

    def joined(self, other: "History") -> "History":
        """Return what weights have met that descend from both."""
        both = self, other
        sketches, file_names = {}, {}
        for kind in self.sketches | other.sketches:
            met = [one.sketches[kind] for one in both if kind in one.sketches]
            sketches[kind] = torch.cat(met).unique(dim=0)
        for kind in self.file_names | other.file_names:
            # Where either knows a name without this sketch, the name stays the only evidence.
            unsketched = self._concepts_without(kind) | other._concepts_without(kind)
            named = [one.file_names[kind] for one in both if kind in one.file_names]
            file_names[kind] = NamedPictures.joining(named, without=unsketched)
        return History(
            trained_concepts=sorted({*self.trained_concepts, *other.trained_concepts}),
            validated_concepts=sorted({*self.validated_concepts, *other.validated_concepts}),
            trained_pictures=torch.cat([self.trained_pictures, other.trained_pictures]),
            sketches=sketches,
            file_names=file_names,
            trained_subjects=list(dict.fromkeys(self.trained_subjects + other.trained_subjects)),
            caveats=list(dict.fromkeys(self.caveats + other.caveats)),
        )

    def reused_names(self, pictures: Mapping[str, list[NamedPictures]]) -> set[str]:
        """Find the file names that meant other pictures than they do now.

        Args:
            pictures: By kind of sketch, sets of today's pictures. Each is judged as a whole.
        """
        kinds = pictures.keys() & self.file_names.keys()
        if any(self.file_names[kind].resemble(new) for kind in kinds for new in pictures[kind]):
            return set()
        return {name for kind in kinds for name in self.file_names[kind].names}

    def has_met_any(self, stage: Stage) -> bool:
        """Tell whether any of a stage's pictures or named concepts were trained on."""
        named = {*map(concept_key, set(stage.concepts) - {*_file_names(stage).values()})}
        is_named = not named.isdisjoint(map(concept_key, self.trained_concepts))
        return is_named or bool(self._known_pictures(stage))

    def check_unseen(self, data: BrainData, stage: StageName, path: Path) -> None:
        """Refuse to score the weights in `path` on what they have met."""
        scored, train = data.prepared.stages[stage], data.prepared.stages["train"]
        if stage == "test":
            pictures = {
                kind: [_named_pictures(stages, kind) for stages in ([scored], [scored, train])]
                for kind in scored.sketches.keys() & train.sketches.keys()
            }
            met = self._concepts - self.reused_names(pictures)
        else:
            # A run's own validation image may have the name of one that its lender was trained on.
            named = {name for pictures in self.file_names.values() for name in pictures.names}
            met = set(self.trained_concepts) - named.intersection(self.validated_concepts)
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
                f"{path} was trained on these test images, under whatever name: "
                f"{listing((scored.images[row] for row in sorted(seen)), limit=12)}.\n"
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

    @property
    def _concepts(self) -> set[str]:
        return {*self.trained_concepts, *self.validated_concepts}

    def _concepts_without(self, kind: str) -> set[str]:
        """Return the concepts that are not file names with a sketch of this kind."""
        return self._concepts.difference(
            self.file_names[kind].names if kind in self.file_names else ()
        )

    def _known_pictures(self, stage: Stage) -> set[int]:
        """Find the stage's images that the weights have met, under whatever name."""
        seen = {row for row, _ in find_copies(self.sketches, stage.sketches)}
        for rows in stage.features.values() if len(self.trained_pictures) else ():
            seen.update(
                np.isin(feature_checksums(rows), self.trained_pictures).nonzero()[0].tolist()
            )
        return seen


def _file_names(stage: Stage) -> dict[int, str]:
    """Map each image's position to its concept, where that is only the image's own name."""
    concepts = (stage.concepts[number] for number in stage.concept_numbers)
    return {
        row: concept
        for row, (concept, image) in enumerate(zip(concepts, stage.images, strict=True))
        if concept_key(concept) == concept_key(image)
    }


def _named_pictures(stages: Sequence[Stage], kind: str) -> NamedPictures:
    parts = []
    for stage in stages:
        names = _file_names(stage)
        sketches = torch.as_tensor(stage.sketches[kind])[[*names]]
        parts.append(NamedPictures([*names.values()], sketches))
    return NamedPictures.joining(parts)


def _person(data: BrainData, subject: Subject) -> tuple[str, Subject, str]:
    content = data.prepared.responses[subject].digests["train"][:16]
    data_set = f"{data.data_set} (simulated)" if data.simulated else data.data_set
    return data_set, subject, content
