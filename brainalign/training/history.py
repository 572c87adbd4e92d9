"""What a model's weights have met, in this run and in those that it started or borrowed from."""

from collections import Counter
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
from brainalign.training.file_names import NamedPictures, file_names_in

Session = tuple[str, Subject, str]

_FOR_CONCEPTS = (
    "To transfer, train that model with --data.without_concepts, which takes the test images' "
    "folder or THINGS-EEG2's image_metadata.npy."
)
_FOR_FILE_NAMES = (
    "Pictures of the same file names are alike, or could not be compared. Train that model with "
    "--data.without_concepts, or if these are other pictures, rename them."
)


@dataclass(frozen=True)
class History:
    """The concepts, pictures and subjects that weights have met, as a checkpoint records them.

    Attributes:
        sketches: Of the training and validation images, by kind.
        file_names: For each recording, the concepts that are only their pictures' file names.
        trained_pictures: Checksums of the training images' features, from checkpoints that had
            no sketches.
        trained_subjects: Each one's data set, label, and digest of training responses.
        trained_sessions: For each session, a digest of its subject's files, the subject, and the
            session's name. This digest does not depend on the preprocessing.
        caveats: What a reader must know of how the weights came about.
    """

    trained_concepts: list[str] = field(default_factory=list)
    validated_concepts: list[str] = field(default_factory=list)
    trained_pictures: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))
    sketches: dict[str, Tensor] = field(default_factory=dict)
    file_names: list[NamedPictures] = field(default_factory=list)
    trained_subjects: list[tuple[str, Subject, str]] = field(default_factory=list)
    trained_sessions: list[Session] = field(default_factory=list)
    caveats: list[Caveat] = field(default_factory=list)

    @classmethod
    def of(cls, record: dict[str, Any]) -> "History":
        entries = {entry.name: record[entry.name] for entry in fields(cls)}
        entries["caveats"] = from_records(record["caveats"])
        entries["file_names"] = [NamedPictures(**stored) for stored in record["file_names"]]
        return cls(**entries)

    def record(self) -> dict[str, Any]:
        return vars(self) | {
            "caveats": as_records(self.caveats),
            "file_names": [vars(named) for named in self.file_names],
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
            file_names=[NamedPictures.of(stages, kinds)],
            trained_subjects=[_person(data, subject) for subject in prepared.spec.subjects],
            trained_sessions=_sessions(data, "train"),
        )

    def joined(self, other: "History") -> "History":
        """Return what weights have met that descend from both."""
        both = self, other
        sketches = {
            kind: torch.cat([one.sketches[kind] for one in both if kind in one.sketches]).unique(
                dim=0
            )
            for kind in self.sketches | other.sketches
        }
        # Where either knows a name without a sketch, that name stays evidence of a leak.
        unsketched = {name for one in both for name in one._concepts - one._file_names}
        file_names = dict.fromkeys(
            named.without(unsketched) for named in self.file_names + other.file_names
        )
        return History(
            trained_concepts=sorted({*self.trained_concepts, *other.trained_concepts}),
            validated_concepts=sorted({*self.validated_concepts, *other.validated_concepts}),
            trained_pictures=torch.cat([self.trained_pictures, other.trained_pictures]).unique(),
            sketches=sketches,
            file_names=[named for named in file_names if named.names],
            trained_subjects=list(dict.fromkeys(self.trained_subjects + other.trained_subjects)),
            trained_sessions=list(dict.fromkeys(self.trained_sessions + other.trained_sessions)),
            caveats=list(dict.fromkeys(self.caveats + other.caveats)),
        )

    def unrelated_file_names(self, *present: NamedPictures) -> set[str]:
        """Return the file names that say nothing about the pictures in any of the present sets."""
        related = [
            named for named in self.file_names if not all(map(named.are_unrelated_to, present))
        ]
        return self._file_names.difference(*(named.names for named in related))

    def pictures_met(self, stage: Stage) -> set[int]:
        """Find the stage's images that the weights have met, under whatever name."""
        seen = {row for row, _ in find_copies(self.sketches, stage.sketches)}
        for rows in stage.features.values() if len(self.trained_pictures) else ():
            seen.update(
                np.isin(feature_checksums(rows), self.trained_pictures).nonzero()[0].tolist()
            )
        return seen

    def was_trained_on_any(self, stage: Stage) -> bool:
        """Tell whether any of a stage's concepts was trained on, by more than a file name."""
        by_row, trained = file_names_in(stage), {*map(concept_key, self.trained_concepts)}
        concepts = set(stage.concepts).difference(by_row.values())
        concepts.update(by_row[row] for row in self.pictures_met(stage) & by_row.keys())
        return not trained.isdisjoint(map(concept_key, concepts))

    def trained_sessions_among(self, data: BrainData, role: str) -> list[Session]:
        """List the sessions with trials in a role, train or test, whose files were trained on."""
        return [session for session in _sessions(data, role) if session in self.trained_sessions]

    def check_unseen(self, data: BrainData, stage: StageName, path: Path) -> None:
        """Refuse to score the weights in `path` on what they have met."""
        scored, train = data.prepared.stages[stage], data.prepared.stages["train"]
        if stage == "test":
            # The training pictures add to the evidence, unless they drown it.
            kinds = scored.sketches.keys() & train.sketches.keys()
            present = (NamedPictures.of(stages, kinds) for stages in ([scored], [scored, train]))
            met = self._concepts - self.unrelated_file_names(*present)
        else:
            # A run's own validation image may have the name of one that its lender was trained on.
            met = set(self.trained_concepts) - self._file_names.intersection(
                self.validated_concepts
            )
        if shared := sorted({*map(concept_key, met)} & {*map(concept_key, scored.concepts)}):
            are_file_names = {*map(concept_key, file_names_in(scored).values())}.issuperset(shared)
            raise UserError(
                f"{path}: training and test concepts overlap: {listing(shared)}.\nThe result would "
                f"not be zero-shot. {_FOR_FILE_NAMES if are_file_names else _FOR_CONCEPTS}"
            )
        if stage != "test":
            return
        if seen := self.pictures_met(scored):
            raise UserError(
                f"{path} was trained on these test images, under whatever name: "
                f"{listing((scored.images[row] for row in sorted(seen)), limit=12)}.\n"
                "The result would not be zero-shot. Keep each picture on one side."
            )
        if data.subject_choice.leaves_out:
            self._check_left_out(data, path)

    def _check_left_out(self, data: BrainData, path: Path) -> None:
        # A copy of the left-out subject among this run's own is no fault of the checkpoint's.
        own = History.of_training_on(data)
        earlier = replace(
            self,
            trained_subjects=[
                who for who in self.trained_subjects if who not in own.trained_subjects
            ],
            trained_sessions=[
                one for one in self.trained_sessions if one not in own.trained_sessions
            ],
        )
        if known := earlier.known_subjects(data):
            raise UserError(
                f"{path} was trained on {known}, who is to be left out.\n"
                "Use weights that have not met them. If it is another person, relabel them."
            )

    def known_subjects(self, data: BrainData) -> str:
        """List the test subjects that seem unseen, though their label or responses were met."""
        prepared, known = data.prepared, []
        labels = {(data_set, subject) for data_set, subject, _ in self.trained_subjects}
        contents = {content for *_, content in self.trained_subjects}
        # Files that several subjects share tell none of them apart.
        holders = Counter(responses.recordings for responses in prepared.responses.values())
        contents |= {files for files, *_ in self.trained_sessions if holders[files] == 1}
        for subject in dict.fromkeys(prepared.stages["test"].subjects):
            data_set, _, content = _person(data, subject)
            files = prepared.responses[subject].recordings
            met = (data_set, subject) in labels or content in contents or files in contents
            if met and subject not in prepared.spec.subjects:
                known.append(subject_label(subject))
        return listing(known, limit=12)

    @property
    def _concepts(self) -> set[str]:
        return {*self.trained_concepts, *self.validated_concepts}

    @property
    def _file_names(self) -> set[str]:
        return {name for named in self.file_names for name in named.names}


def _sessions(data: BrainData, role: str) -> list[Session]:
    """List the sessions with trials in a role, as `History.trained_sessions` has them."""
    prepared = data.prepared
    return [
        (prepared.responses[subject].recordings, subject, str(session))
        for subject, table in prepared.tables.items()
        for session in table["session"][(table["role"] == role) & ~table["set_aside"]].unique()
    ]


def _person(data: BrainData, subject: Subject) -> tuple[str, Subject, str]:
    content = data.prepared.responses[subject].digests["train"][:16]
    data_set = f"{data.data_set} (simulated)" if data.simulated else data.data_set
    return data_set, subject, content
