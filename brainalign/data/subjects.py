"""Who is trained on and who is tested."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from brainalign.data.names import subject_id, subject_label, subject_order
from brainalign.errors import UserError, listing
from brainalign.spec import Subject

Protocol = Literal["intra", "loso", "joint"]


@dataclass(frozen=True)
class SubjectChoice:
    """The options as the user gave them."""

    protocol: Protocol
    subjects: list[Subject] | None
    test_subjects: list[Subject] | None

    def resolve(self, found: list[Subject], root: Path) -> tuple[list[Subject], list[Subject]]:
        """The subjects to train on, and those to test on."""
        found = sorted(map(subject_id, found), key=subject_order)
        train = _among(found, self.subjects, "subjects", root)
        test = _among(found, self.test_subjects, "test_subjects", root)
        if self.protocol == "intra":
            return train or found[:1], test or train or found[:1]
        if self.protocol == "joint":
            return train or found, test or train or found
        test = test or [subject for subject in found if subject not in train][:1]
        train = train or [subject for subject in found if subject not in test]
        if not train or not test or set(train) & set(test):
            raise UserError(
                "Leaving one subject out needs subjects to train on and another to test on. "
                f"{root} has {_labels(found)}.\nCheck --data.subjects and --data.test_subjects."
            )
        return train, test

    def folds(self, found: list[Subject], root: Path) -> list[tuple[list[Subject], list[Subject]]]:
        """For a study: who each model is trained and tested on. By default, all are tested."""
        found = sorted(map(subject_id, found), key=subject_order)
        pool = _among(found, self.subjects, "subjects", root) or found
        tested = _among(found, self.test_subjects, "test_subjects", root) or pool
        if self.protocol == "intra":
            if strangers := [subject for subject in tested if subject not in pool]:
                raise UserError(
                    f"--data.test_subjects has {_labels(strangers)} and --data.subjects has not. "
                    "Within subject, each run trains on whom it tests.\n"
                    "Use a _loso preset, or --protocol joint."
                )
            return [([subject], [subject]) for subject in tested]
        if self.protocol == "joint":
            return [(pool, tested)]
        if pool == tested and len(pool) < 2:
            raise UserError(
                f"Leaving one subject out needs two or more, and not only {_labels(pool)}."
            )
        return [([other for other in pool if other != subject], [subject]) for subject in tested]


def _among(
    found: list[Subject], wanted: list[Subject] | None, option: str, root: Path
) -> list[Subject]:
    if wanted == []:
        raise UserError(f"--data.{option} is empty. Choose from {_labels(found)}.")
    chosen = sorted({subject_id(label) for label in wanted or []}, key=subject_order)
    if missing := [subject for subject in chosen if subject not in found]:
        raise UserError(
            f"--data.{option}: {root} has no {_labels(missing)}.\nIt has {_labels(found)}."
        )
    return chosen


def _labels(subjects: list[Subject]) -> str:
    return listing(map(subject_label, subjects), limit=12)
