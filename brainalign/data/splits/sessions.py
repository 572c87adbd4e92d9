"""Splits that train on some sessions and test on the others."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from brainalign.data.splits.base import Fold, Split, checked_folds
from brainalign.data.splits.concepts import hold_out, testing_concepts
from brainalign.errors import UserError, listing

_FEWEST_TO_DRAW_FROM = 3


class OtherSessions(Split):
    """Keeps another split's test trials in the test sessions, and its training trials elsewhere.

    A test session's trials of training concepts give only that session's whitening.
    """

    def __init__(self, test_sessions: list[str], within: Split) -> None:
        self.test_sessions, self.within = test_sessions, within

    def folds(self, trials: pd.DataFrame) -> Iterator[Fold]:
        is_later = _in_test_sessions(trials, self.test_sessions)
        for fold in checked_folds(self.within, trials):
            yield Fold(
                fold.name,
                train=fold.train & ~is_later,
                test=fold.test & is_later,
                validation=fold.validation & ~is_later,
                whitening=fold.whitening | (is_later & (fold.train | fold.validation)),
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
    there = trials["session"].unique().tolist()
    if missing := [name for name in test_sessions if name not in there]:
        raise UserError(
            f"--data.test_sessions: the data set has no {listing(missing)}. "
            f"Its sessions are: {listing(there, limit=12)}."
        )
    if set(there) <= set(test_sessions):
        raise UserError("--data.test_sessions leaves no session to train on.")
    return trials["session"].isin(test_sessions).to_numpy()
