"""One subject's trials as a fold assigns them, grouped by the whitening that they get."""

from collections import Counter
from functools import cached_property
from typing import Any

import pandas as pd

from brainalign.caveats import Caveat
from brainalign.data.readers.source import Side, Source, Span, Trials
from brainalign.data.trials import ONE_SESSION, concept_of_each_image

# A session with fewer trials to estimate a whitening from is whitened with another.
FEWEST_TO_WHITEN = 8
_NO_WHITENING_OF_ITS_OWN = "of a training concept in a test session"


class Selection:
    """The trials that are converted to one subject's rows.

    Args:
        trials: The source's table, with two more columns. `side` is train, test, or empty for a
            trial that the fold has no use for. `whitens_only` marks those on the training side
            that give their session's whitening, and no rows.
        by_session: Whether each session is to have its own whitening.

    Attributes:
        trials: The same table. An unused trial has the reason in `dropped`.
        whitened_as: For each session, the one whose whitening it gets.
    """

    def __init__(self, source: Source, trials: pd.DataFrame, by_session: bool) -> None:
        self.source = source
        assigned = trials[trials["side"] != ""]
        trains = (assigned["side"] == "train") & ~assigned["whitens_only"]
        # For a subject who is only tested, any session may lend its whitening.
        training_sessions = set(
            assigned["session"][trains] if trains.any() else assigned["session"]
        )
        self.whitened_as = _whitening_sessions(assigned, training_sessions, by_session)
        # Nothing of a test session may reach the whitening of a training session.
        borrowing = {name for name, other in self.whitened_as.items() if name != other}
        is_unused = trials["whitens_only"] & trials["session"].isin(borrowing - training_sessions)
        self.trials = trials.assign(
            side=trials["side"].mask(is_unused, ""),
            dropped=trials["dropped"].mask(is_unused, _NO_WHITENING_OF_ITS_OWN),
        )

    @property
    def sessions(self) -> list[str]:
        """The sessions that have a whitening of their own."""
        return list(dict.fromkeys(self.whitened_as.values()))

    @property
    def whitened_with(self) -> dict[str, str]:
        """The other sessions, each with the one whose whitening it gets."""
        return {name: other for name, other in self.whitened_as.items() if name != other}

    @cached_property
    def assigned(self) -> pd.DataFrame:
        """The trials on either side."""
        return self.trials[self.trials["side"] != ""]

    def shown(self, side: Side) -> dict[str, str]:
        """Map a side's images to their concepts, also those whose trials are all dropped."""
        assigned = self.assigned
        return concept_of_each_image(
            assigned[(assigned["side"] == side) & ~assigned["whitens_only"]]
        )

    def left_out(self) -> Counter[str]:
        """Count, by reason, what is known to go unused before any signal is read."""
        dropped = self.trials[self.trials["dropped"] != ""]
        without_image_first = dropped.sort_values("image", key=lambda ids: ids != "", kind="stable")
        return Counter(without_image_first["dropped"].tolist())

    def key(self) -> Any:
        """Describe, in plain types, all that the conversion depends on besides its treatment."""
        return self.source.key(self.trials, self.whitened_as)

    def read(self, session: str, side: Side, span: Span) -> list[Trials]:
        """Read a side's trials that get this session's whitening, file by file.

        If there are none, the list still has one empty entry, which tells the channels and times.
        """
        members = [name for name, other in self.whitened_as.items() if other == session]
        in_session = self.assigned[self.assigned["session"].isin(members)]
        wanted = in_session[(in_session["side"] == side) & (in_session["dropped"] == "")]
        files = wanted["file"].unique().tolist() or [in_session["file"].iloc[0]]
        return [self.source.read(file, wanted[wanted["file"] == file], span) for file in files]

    def faults(self, span: Span) -> list[Caveat]:
        """List the reasons for which a new run must not use these trials."""
        return self.source.faults(self.assigned, span)


def _whitening_sessions(
    assigned: pd.DataFrame, training_sessions: set[str], by_session: bool
) -> dict[str, str]:
    """Give each session its own whitening, or that of the last training session that has one."""
    counts = (assigned["side"] == "train").groupby(assigned["session"], sort=False).sum()
    large_enough = [name for name, count in counts.items() if count >= FEWEST_TO_WHITEN]
    lenders = [name for name in large_enough if name in training_sessions]
    if not (by_session and lenders):
        return dict.fromkeys(counts.index, ONE_SESSION)
    whitened_as, last = {}, lenders[0]
    for name in counts.index:
        if name in lenders:
            last = name
        whitened_as[name] = name if name in large_enough else last
    return whitened_as
