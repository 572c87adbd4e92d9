"""Who is trained on and who is tested, under each protocol."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from brainalign.data.names import subject_id, subject_label, subject_order
from brainalign.data.splits.base import Fold, Split
from brainalign.data.splits.shares import Narrowing
from brainalign.errors import UserError, listing
from brainalign.spec import Subject

Protocol = Literal["intra", "loso", "joint"]


class Subjects(NamedTuple):
    """The subjects that one run trains on, and those that it tests on."""

    train: list[Subject]
    test: list[Subject]

    @property
    def everyone(self) -> list[Subject]:
        return list(dict.fromkeys(self.train + self.test))


class BySubject(Narrowing):
    """Trains on some subjects' training trials, and tests on some subjects' test trials.

    A left-out subject's training trials are set aside, so they still give the whitening.
    """

    def __init__(self, subjects: Subjects, within: Split) -> None:
        super().__init__(within)
        self.subjects = subjects

    def narrowed(self, fold: Fold, trials: pd.DataFrame) -> Fold:
        trains, tests = (trials["subject"].isin(side).to_numpy() for side in self.subjects)
        return fold.setting_aside(((fold.train | fold.validation) & ~trains) | (fold.test & ~tests))


@dataclass(frozen=True)
class SubjectChoice:
    """The options `protocol`, `subjects` and `test_subjects`, as the user gave them."""

    protocol: Protocol
    subjects: list[Subject] | None
    test_subjects: list[Subject] | None

    @property
    def leaves_out(self) -> bool:
        """Whether the test subjects must never have been trained on."""
        return self.protocol == "loso"

    def for_one_run(self, found: list[Subject], root: Path) -> Subjects:
        """Choose among the subjects that were found, with the defaults of `fit`."""
        found = sorted(map(subject_id, found), key=subject_order)
        train = _among(found, self.subjects, "subjects", root)
        test = _among(found, self.test_subjects, "test_subjects", root)
        if self.protocol == "intra":
            return Subjects(train or found[:1], test or train or found[:1])
        if self.protocol == "joint":
            return Subjects(train or found, test or train or found)
        test = test or [subject for subject in found if subject not in train][:1]
        train = train or [subject for subject in found if subject not in test]
        if not train or not test or set(train) & set(test):
            raise UserError(
                "Leaving one subject out needs subjects to train on and another to test on. "
                f"{root} has {_labels(found)}.\nCheck --data.subjects and --data.test_subjects."
            )
        return Subjects(train, test)

    def for_a_study(self, found: list[Subject], root: Path) -> dict[str, Subjects]:
        """Choose each model's subjects, by the name of its folder. By default, all are tested."""
        found = sorted(map(subject_id, found), key=subject_order)
        pool = _among(found, self.subjects, "subjects", root) or found
        tested = _among(found, self.test_subjects, "test_subjects", root) or pool
        if self.protocol == "joint":
            return {"joint": Subjects(pool, tested)}
        if self.protocol == "intra":
            if strangers := [subject for subject in tested if subject not in pool]:
                raise UserError(
                    f"--data.test_subjects has {_labels(strangers)} and --data.subjects has not. "
                    "Within subject, each run trains on whom it tests.\n"
                    "Use a _loso preset, or --protocol joint."
                )
            return {subject_label(subject): Subjects([subject], [subject]) for subject in tested}
        if pool == tested and len(pool) < 2:
            raise UserError(
                f"Leaving one subject out needs two or more, and not only {_labels(pool)}."
            )
        return {
            subject_label(left_out): Subjects(
                [subject for subject in pool if subject != left_out], [left_out]
            )
            for left_out in tested
        }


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
