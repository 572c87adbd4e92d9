"""Which of a lab's trials are tested: by concept, by fold and by session."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from brainalign.data.splits import fold_of, hold_out
from brainalign.errors import UserError

_FEWEST_TO_DRAW_FROM = 3


@dataclass(frozen=True)
class Splitting:
    """`Recordings` describes each of these."""

    test_fraction: float
    fold: tuple[int, int] | None
    test_sessions: list[str]
    allow_seen_images: bool
    seed: int

    def __post_init__(self) -> None:
        if not 0 < self.test_fraction < 1:
            raise UserError(
                f"--data.test_fraction must lie between 0 and 1, not {self.test_fraction}."
            )
        if self.fold and not 1 <= self.fold[0] <= self.fold[1] > 1:
            raise UserError(
                f"--data.fold must be as [1, 5], the first of five, not {list(self.fold)}."
            )
        if self.allow_seen_images and (self.fold or not self.test_sessions):
            raise UserError(
                "--data.allow_seen_images tests on whole other sessions. It needs "
                "--data.test_sessions, and takes no folds."
            )

    def draws(self, tables: Sequence[pd.DataFrame]) -> bool:
        """Whether the test concepts are of our choosing."""
        is_given = self.allow_seen_images or any("split" in table for table in tables)
        return bool(self.fold) or not is_given

    def assign(self, tables: Sequence[pd.DataFrame]) -> list[str]:
        """Give each trial its `split`, alike for all subjects. Returns notes on that."""
        together = pd.concat(tables, ignore_index=True)
        if not (self.draws(tables) or self.allow_seen_images):
            return []
        held_out = set() if self.allow_seen_images else self._test_concepts(together)
        for table in tables:
            by_session = table["session"].isin(self.test_sessions) & self.allow_seen_images
            table["split"] = (table["concept"].isin(held_out) | by_session).map(
                {True: "test", False: "train"}
            )
        instead = "the folds" if self.fold else "the sessions"
        return [f"The trials' own split gives way to {instead}."] * ("split" in together)

    def _test_concepts(self, labels: pd.DataFrame) -> set[str]:
        if self.fold:
            return fold_of(labels["concept"], self.fold, self.seed)
        if not self.test_sessions:
            return hold_out(labels["concept"], self.test_fraction, self.seed, "test_fraction")
        # What only the test sessions show is unseen anyway. Of the rest, a share is held out.
        later = labels["session"].isin(self.test_sessions)
        tested, trained = set(labels["concept"][later]), set(labels["concept"][~later])
        if len(shared := tested & trained) < _FEWEST_TO_DRAW_FROM:
            return tested - trained
        return (tested - trained) | hold_out(shared, self.test_fraction, self.seed, "test_fraction")
