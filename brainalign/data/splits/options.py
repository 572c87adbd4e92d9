"""The one split that a run's options add up to."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from brainalign.data.splits.base import Fold, Split, checked_folds
from brainalign.data.splits.concepts import (
    USUAL_TEST_FRACTION,
    ConceptFolds,
    GivenSplit,
    HeldOutConcepts,
)
from brainalign.data.splits.sessions import BySession, ConceptsForTestSessions, WholeSessions
from brainalign.data.splits.shares import TrainingShare, Validation, WithoutConcepts
from brainalign.data.splits.subjects import BySubject, Subjects
from brainalign.data.trials import COLUMNS
from brainalign.errors import UserError, listing


@dataclass(frozen=True)
class SplitOptions:
    """The options that say which trials train, validate and test. `BrainData` describes each."""

    split: Split | None
    fold: tuple[int, int] | str | None
    test_fraction: float
    test_sessions: list[str]
    train_sessions: list[str]
    allow_seen_images: bool
    without_concepts: list[str]
    val_fraction: float
    train_fraction: float
    seed: int

    def __post_init__(self) -> None:
        if not 0 < self.test_fraction < 1:
            raise UserError(
                f"--data.test_fraction must lie between 0 and 1, not {self.test_fraction}."
            )
        if not 0 <= self.val_fraction < 1:
            raise UserError(
                f"--data.val_fraction must be from 0 to below 1, not {self.val_fraction}."
            )
        if not 0 < self.train_fraction <= 1:
            raise UserError(
                f"--data.train_fraction must be above 0 and up to 1, not {self.train_fraction}."
            )
        if isinstance(self.fold, tuple) and self.split:
            raise UserError(
                "--data.split has folds of its own. Name one in --data.fold, and drop --folds."
            )
        is_numbered = isinstance(self.fold, tuple) and 1 <= self.fold[0] <= self.fold[1] > 1
        if self.fold is not None and not (self.split or is_numbered):
            raise UserError(
                f"--data.fold must be as [1, 5], the first of five, not {self.fold}. "
                "A fold's name needs --data.split."
            )
        if self.train_sessions and not self.test_sessions:
            raise UserError(
                "--data.train_sessions needs --data.test_sessions. To train and test on the same "
                "sessions, give them as both."
            )
        if self.allow_seen_images and not self.split and (self.fold or not self.test_sessions):
            raise UserError(
                "--data.allow_seen_images tests on whole other sessions. It needs "
                "--data.test_sessions, and takes no folds."
            )

    @property
    def tests_another_day(self) -> bool:
        """Whether there are test sessions, and none of them is trained on."""
        return bool(self.test_sessions) and set(self.test_sessions).isdisjoint(self.train_sessions)

    def folds(self, trials: pd.DataFrame, subjects: Subjects) -> list[Fold]:
        """Return all the folds of a table of trials that each have an image."""
        split = self._main_split(has_split(trials))
        trials = trials[list(COLUMNS)].copy()
        if split.uses_given_split and not has_split(trials):
            (drawn,) = HeldOutConcepts(self.test_fraction).with_seed(self.seed).folds(trials)
            trials["split"] = np.where(drawn.test, "test", "train").astype(object)
        if self.split:
            split = _OnACopy(split)
        if self.test_sessions:
            split = BySession(self.train_sessions, self.test_sessions, split)
        split = BySubject(subjects, split)
        if self.without_concepts:
            split = WithoutConcepts(self.without_concepts, split)
        if self.val_fraction:
            split = Validation(self.val_fraction, self.seed, split)
        if self.train_fraction < 1:
            split = TrainingShare(self.train_fraction, self.seed, split)
        return checked_folds(split, trials)

    def chosen(self, folds: list[Fold]) -> Fold:
        """Return the fold that `fold` names, or else the only one."""
        by_name = {fold.name: fold for fold in folds}
        # YAML reads the name 01 as the number 1.
        by_number = {str(int(name)): fold for name, fold in by_name.items() if name.isdecimal()}
        name = str(self.fold[0]) if isinstance(self.fold, tuple) else self.fold
        if name is None and len(folds) == 1:
            return folds[0]
        if name not in by_name | by_number:
            raise UserError(
                f"{type(self.split).__name__} has the folds {listing(by_name, limit=12)}.\n"
                "Name one of these with --data.fold, or run them all with `brainalign study`."
            )
        return (by_number | by_name)[name]

    def draws_test_concepts(self, trials: pd.DataFrame) -> bool:
        """Tell whether the test concepts are drawn, and neither the data's own nor all."""
        is_given = has_split(trials) and self._main_split(True).uses_given_split
        return not (is_given or self.allow_seen_images)

    def notes(self, trials: pd.DataFrame) -> list[str]:
        """Say so if the data's own split is not used."""
        if not has_split(trials) or self._main_split(True).uses_given_split:
            return []
        instead = "the folds" if self.fold else "the sessions"
        name = type(self.split).__name__ if self.split else instead
        return [f"The trials' own split gives way to {name}."]

    def unused(self, trials: pd.DataFrame) -> dict[str, str]:
        """Map each option that is set and has no effect on these trials to the reason."""
        unused, split = {}, self._main_split(has_split(trials))
        if self.split:
            takes_fraction = split.uses_given_split and not has_split(trials)
        else:
            takes_fraction = isinstance(split, HeldOutConcepts | ConceptsForTestSessions)
        if self.test_fraction != USUAL_TEST_FRACTION and not takes_fraction:
            unused["data.test_fraction"] = (
                "the trials come with a split. Drop it, or that column."
                if split.uses_given_split
                else "the folds, the sessions or --data.split give the split. Drop it."
            )
        is_drawn = isinstance(self.fold, tuple) or bool(self.split and split is not self.split)
        takes_seed = takes_fraction or is_drawn or self.val_fraction or self.train_fraction < 1
        if self.seed and not takes_seed:
            unused["data.split_seed"] = "no concepts are drawn, so it has no effect. Drop it."
        return unused

    def _main_split(self, is_given: bool) -> Split:
        """Choose the split that the other options then narrow down."""
        if self.split:
            return self.split.with_seed(self.seed)
        if isinstance(self.fold, tuple):
            return _OneFold(str(self.fold[0]), ConceptFolds(self.fold[1]).with_seed(self.seed))
        if self.allow_seen_images:
            return WholeSessions(self.test_sessions)
        if is_given:
            return GivenSplit()
        if self.test_sessions:
            return ConceptsForTestSessions(self.test_sessions, self.test_fraction, self.seed)
        return HeldOutConcepts(self.test_fraction).with_seed(self.seed)


def has_split(trials: pd.DataFrame) -> bool:
    return bool((trials["split"] != "").any())


class _OneFold(Split):
    uses_given_split = False

    def __init__(self, name: str, within: Split) -> None:
        self.name, self.within = name, within

    def folds(self, trials: pd.DataFrame) -> list[Fold]:
        return [fold for fold in self.within.folds(trials) if fold.name == self.name]


class _OnACopy(Split):
    """Gives a user's split a copy of the table, so that no change of it reaches the others."""

    def __init__(self, within: Split) -> None:
        self.within = within

    def folds(self, trials: pd.DataFrame) -> list[Fold]:
        copy = trials.copy()
        folds = checked_folds(self.within, copy)
        if not copy.index.equals(trials.index):
            raise UserError(
                f"{type(self.within).__name__} sorts or drops the trials in place. Work on a copy."
            )
        return folds
