"""Splits that train on some sessions and test on the others."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from brainalign.data.splits.base import Fold, Split, checked_folds
from brainalign.data.splits.concepts import hold_out, testing_concepts
from brainalign.errors import UserError, listing

_FEWEST_TO_DRAW_FROM = 3


class BySession(Split):
    """Keeps another split's test trials in the test sessions, and training trials in the others.

    A test session's trials of training concepts give only that session's whitening, unless it is
    also among `train_sessions`. If that list is empty, all but the test sessions train.
    """

    def __init__(self, train_sessions: list[str], test_sessions: list[str], within: Split) -> None:
        self.train_sessions, self.test_sessions, self.within = train_sessions, test_sessions, within

    def folds(self, trials: pd.DataFrame) -> Iterator[Fold]:
        if self.train_sessions:
            trains = _in_sessions(trials, self.train_sessions, "train_sessions")
            tests = _in_sessions(trials, self.test_sessions, "test_sessions")
        else:
            tests = _in_test_sessions(trials, self.test_sessions)
            trains = ~tests
        for fold in checked_folds(self.within, trials):
            if self.train_sessions and not (fold.train & trains).any():
                raise UserError(
                    f"{listing(self.train_sessions)} should train, and all its images are tested.\n"
                    "Say which are for training, in a column `split`."
                )
            yield Fold(
                fold.name,
                train=fold.train & trains,
                test=fold.test & tests,
                validation=fold.validation & trains,
                whitening=fold.whitening | (tests & ~trains & (fold.train | fold.validation)),
                set_aside=fold.set_aside,
            )


class ConceptsForTestSessions(Split):
    """Tests what only the test sessions show, and a drawn share of what both sides show."""

    uses_given_split = False

    def __init__(self, test_sessions: list[str], fraction: float, seed: int) -> None:
        self.test_sessions, self.fraction, self.seed = test_sessions, fraction, seed

    def folds(self, trials: pd.DataFrame) -> Iterator[Fold]:
        is_later = _in_test_sessions(trials, self.test_sessions)
        later, earlier = set(trials["concept"][is_later]), set(trials["concept"][~is_later])
        tested = later - earlier
        if len(shared := later & earlier) >= _FEWEST_TO_DRAW_FROM:
            tested |= hold_out(shared, self.fraction, self.seed, "test_fraction")
        yield testing_concepts("held-out", trials, tested)


class WholeSessions(Split):
    """Tests on all the trials of the test sessions, so that test images have been trained on."""

    uses_given_split = False

    def __init__(self, test_sessions: list[str]) -> None:
        self.test_sessions = test_sessions

    def folds(self, trials: pd.DataFrame) -> Iterator[Fold]:
        is_later = _in_test_sessions(trials, self.test_sessions)
        yield Fold("sessions", train=~is_later, test=is_later)


def _in_test_sessions(trials: pd.DataFrame, test_sessions: list[str]) -> np.ndarray:
    is_later = _in_sessions(trials, test_sessions, "test_sessions")
    if is_later.all():
        raise UserError("--data.test_sessions leaves no session to train on. Name fewer.")
    return is_later


def _in_sessions(trials: pd.DataFrame, sessions: list[str], option: str) -> np.ndarray:
    there = trials["session"].unique().tolist()
    if missing := [name for name in sessions if name not in there]:
        raise UserError(
            f"--data.{option}: the data set has no {listing(missing)}. "
            f"Its sessions are: {listing(there, limit=12)}."
        )
    return trials["session"].isin(sessions).to_numpy()
