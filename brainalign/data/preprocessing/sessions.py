"""Fit a session's whitening, without its wild trials and its recordings of another scale."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from brainalign.data.preprocessing.fitted import Preprocessing
from brainalign.data.preprocessing.levels import FLAT, Level, Moments, most_typical
from brainalign.data.preprocessing.whitening import ESTIMATORS, Whitening, typical_spread
from brainalign.data.readers.source import Trials
from brainalign.data.selection import FEWEST_TO_WHITEN
from brainalign.errors import UserError

# Fitting passes over the training trials more than once. Up to this size, they are read only once.
_MOST_VALUES_HELD = 2**28
# With fewer, a trial's own response would be a large part of what it is measured against.
FEWEST_TO_CALIBRATE = 30
_MOST_STEP_IN_GAIN = 2.5
AS_THEY_ARE = "To take them as they are, set --data.robust false."


class SessionFit:
    """The whitening that a session's training trials give.

    Args:
        recordings: Those trials, by a name for the file and the session that they come from.
        unfitted: The channels to read, from `Preprocessing.unfitted`.

    Attributes:
        whitening: With a further one for each recording that is unlike the others.
        notes: A sentence on each of those recordings.
    """

    def __init__(
        self, steps: Preprocessing, recordings: Mapping[str, Trials], unfitted: Whitening
    ) -> None:
        self._steps, self._unfitted = steps, unfitted
        self._recordings = {name: trials for name, trials in recordings.items() if trials.images}
        self._held: dict[str, tuple[Tensor, ...]] = {}
        self._moments: dict[str, Moments] = {}
        self.whitening, self.notes = unfitted, list[str]()
        if self._recordings:
            self._fit()

    def timed(self, name: str) -> Iterable[Tensor]:
        """Return a recording's pieces (n, channels, times), ready to be whitened."""
        return self._held.get(name) or self._steps.timed(self._recordings[name], self._unfitted)

    def _fit(self) -> None:
        steps, treatment = self._steps, self._steps.treatment
        if treatment.whitening == "mvnn" and len(steps.times) < 2:
            raise UserError("--data.whitening: mvnn needs two samples in a trial. Use zscore.")
        n_trials = sum(len(trials.images) for trials in self._recordings.values())
        is_small = n_trials * len(self._unfitted.channels) * len(steps.times) <= _MOST_VALUES_HELD
        if is_small and (treatment.robust or treatment.whitening != "none"):
            self._held = {name: self._in_one_block(name) for name in self._recordings}
        if treatment.robust:
            for name in self._recordings:
                self._moments[name] = Moments.joined(map(Moments.of, self.timed(name)))
        unlike = self._unlike_the_rest() if len(self._moments) > 1 else []
        whitening = self._whitening_of([name for name in self._recordings if name not in unlike])
        own = {name: self._whitening_of([name]) for name in unlike}
        self.whitening = replace(whitening, of_recordings=own)

    def _unlike_the_rest(self) -> list[str]:
        typical = list(self._moments)[most_typical(list(self._moments.values()))]
        level, unlike = Level.of(self._moments[typical]), []
        for name, trials in self._recordings.items():
            how = level.difference(self._moments[name], len(set(trials.images)))
            if name == typical or not how:
                continue
            finding = f"Compared with {typical}, the signals of {name} {how}."
            if how == FLAT:
                raise UserError(f"{finding}\nLeave that recording out, as with --data.ignore.")
            if self._steps.treatment.whitening == "none":
                raise UserError(
                    f"{finding}\nBring them to one unit and offset, or set --data.whitening "
                    f"zscore. {AS_THEY_ARE}"
                )
            if len(trials.images) < FEWEST_TO_WHITEN:
                raise UserError(
                    f"{finding} It has too few training trials for a whitening of its own.\n"
                    f"Bring them to one unit and offset, or leave it out. {AS_THEY_ARE}"
                )
            self.notes.append(f"{finding} It gets a whitening of its own.")
            unlike.append(name)
        return unlike

    def _whitening_of(self, names: list[str]) -> Whitening:
        steps, unfitted = self._steps, self._unfitted
        count = -(-64 // len(names))
        some = torch.cat([steps.some_signals(self._recordings[n], unfitted, count) for n in names])
        pieces: Iterable[Tensor] = chain.from_iterable(map(self.timed, names))
        if steps.treatment.robust:
            level = Level.of(moments := Moments.joined(self._moments[name] for name in names))
            images = [image for name in names for image in self._recordings[name].images]
            level = level.sparing_responses(moments, images)
            pieces = _without(pieces, level.is_wild(moments))
            for name in names:
                own = self._moments[name], self._recordings[name]
                check_one_gain(level, *own, _MOST_STEP_IN_GAIN, AS_THEY_ARE)
        else:
            level = Level.of(Moments.of(some))
        whitening = replace(unfitted, spread=typical_spread(some), level=level)
        if steps.treatment.whitening == "none":
            return whitening
        matrix, offset = ESTIMATORS[steps.treatment.whitening](pieces)
        return replace(whitening, matrix=matrix[: len(steps.channels)].clone(), offset=offset)

    def _in_one_block(self, name: str) -> tuple[Tensor, ...]:
        """Hold the pieces in one block, since one by one they would fragment the heap."""
        channels, times = self._unfitted.channels, self._steps.times
        shape = len(self._recordings[name].images), len(channels), len(times)
        # NumPy asks for huge pages, which fill faster.
        block = torch.from_numpy(np.empty(shape, np.float32))
        sizes: list[int] = []
        for piece in self.timed(name):
            block[sum(sizes) :][: len(piece)] = piece
            sizes.append(len(piece))
        return block.split(sizes)


def check_one_gain(
    level: Level, moments: Moments, trials: Trials, limit: float, remedy: str
) -> None:
    """Refuse trials of which a long stretch seems to come from a recording of another gain."""
    if step := level.step_in_gain(moments, limit):
        start, end = (round(100 * at / len(moments)) for at in (step[0].start, step[0].stop))
        raise UserError(
            f"{trials.path}: around {start} to {end} % of the way through its trials, the signals "
            f"are {step[1]:.3g} times as large as elsewhere.\nIf that is another recording, give "
            f"it a file or a `session` of its own. If it is an artefact, drop it. {remedy}"
        )


def _without(pieces: Iterable[Tensor], is_left_out: Tensor) -> Iterator[Tensor]:
    start = 0
    for piece in pieces:
        is_kept, start = ~is_left_out[start : start + len(piece)], start + len(piece)
        if is_kept.any():
            yield piece if is_kept.all() else piece[is_kept]
