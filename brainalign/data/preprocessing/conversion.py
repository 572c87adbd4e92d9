"""Single trials to the rows that a model trains and is tested on."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from brainalign.data.preprocessing.averaging import Averager
from brainalign.data.preprocessing.channels import Channels, pick_channels
from brainalign.data.preprocessing.timing import TimeAxis, check_same_times
from brainalign.data.preprocessing.whitening import ESTIMATORS, Whitening
from brainalign.data.readers.source import SPLITS, Method, Source, Span, Split, Trials, piece_slices
from brainalign.errors import UserError, listing

# Whitening passes over the training trials twice. Up to this size, they are read only once.
_MOST_VALUES_HELD = 2**28


@dataclass(frozen=True)
class Treatment:
    """What is done to trials: baseline, rate, window, whitening, channels, then averaging."""

    baseline: Span | None
    rate: float | None
    window: Span | None
    whitening: Method
    channels: Channels
    repetitions: dict[Split, int | None]
    # Whether the epochs are cut from a continuous recording.
    continuous: bool

    @property
    def span(self) -> Span:
        """The epoch to cut from a continuous recording."""
        spans = [self.window or (-0.2, 1.0), *([self.baseline] if self.baseline else [])]
        return min(start for start, _ in spans), max(end for _, end in spans)


@dataclass(frozen=True)
class Rows:
    """One subject's responses of one split, after averaging.

    Attributes:
        signals: float32 (rows, channels, samples).
        images: The image id of each row.
        shown: The concept of each image, also of those left with no row.
        n_trials: The single trials that went into the rows.
    """

    signals: np.ndarray
    images: list[str]
    shown: dict[str, str]
    n_trials: int


@dataclass(frozen=True)
class Responses:
    """One subject's converted data, with each session's whitening and dropped trials by reason."""

    rows: dict[Split, Rows]
    channels: list[str]
    times: list[float]
    whitening: dict[str, Whitening]
    bad_channels: list[str]
    dropped: dict[str, int]
    notes: list[str]
    caveats: list[str]


def convert(source: Source, treatment: Treatment) -> Responses:
    conversion = None
    for session in source.sessions:
        for split in SPLITS:
            files = source.read(session, split, treatment.span)
            conversion = conversion or _Conversion(treatment, files[0])
            conversion.add(session, split, files)
            del files  # Gigabytes, perhaps, that must go before the next ones come.
    assert conversion is not None
    return conversion.finish()


class _Conversion:
    """Takes each session's training trials and then its test trials."""

    def __init__(self, treatment: Treatment, first: Trials) -> None:
        self.treatment = treatment
        self.first_path = first.path
        self.times = self._time_axis(first).times
        self.channels = _names(treatment.channels, first)
        # MVNN mixes all the channels, and the choice is made afterwards.
        others = _names(None, first) if treatment.whitening == "mvnn" else []
        self.inputs = list(dict.fromkeys(self.channels + others))
        self.averagers = {
            split: Averager(treatment.repetitions[split], len(self.channels), len(self.times))
            for split in SPLITS
        }
        self.shown: dict[Split, dict[str, str]] = {split: {} for split in SPLITS}
        self.whitening: dict[str, Whitening] = {}
        self.bad_in_training: set[str] = set()
        self.bad_channels: set[str] = set()
        self.dropped: Counter[str] = Counter()
        self.notes: list[str] = []
        self.caveats: list[str] = []
        self.n_files: Counter[Split] = Counter()
        self.n_read = 0

    def add(self, session: str, split: Split, files: list[Trials]) -> None:
        self.n_files[split] += len(files)
        for trials in files:
            self.shown[split] |= trials.shown
            self.dropped += Counter(trials.dropped)
            self.notes += trials.notes
            self.caveats += trials.caveats
        files = [trials for trials in files if trials.images]
        bad = {name for trials in files for name in trials.bad_channels}
        self.bad_channels |= bad
        if split == "train":
            self.bad_in_training = bad

        pieces: list[Iterable[Tensor]] = [self._pieces(trials) for trials in files]
        if split == "train" and self.treatment.whitening != "none":
            n_values = (
                sum(len(trials.images) for trials in files) * len(self.inputs) * len(self.times)
            )
            if n_values <= _MOST_VALUES_HELD:
                first_pass = pieces = [self._held(trials) for trials in files]
            else:
                first_pass = [self._pieces(trials) for trials in files]
            self.whitening[session] = self._estimate(first_pass)
        for trials, own in zip(files, pieces, strict=True):
            self._average(trials, own, self.whitening.get(session), self.averagers[split])

    def finish(self) -> Responses:
        rows = {}
        for split, averager in self.averagers.items():
            signals, images, n_trials = averager.finish()
            shown = self.shown[split]
            if self.n_files[split] > 1:
                shown = dict(sorted(shown.items()))
            rows[split] = Rows(signals, images, shown, n_trials)
        unused = self.n_read - sum(own.n_trials for own in rows.values())
        dropped = dict(self.dropped + Counter({"left over from averaging": unused}))
        bad = [name for name in self.inputs if name in self.bad_channels]
        remarks = (list(dict.fromkeys(said)) for said in (self.notes, self.caveats))
        return Responses(rows, self.channels, self.times, self.whitening, bad, dropped, *remarks)

    def _time_axis(self, trials: Trials) -> TimeAxis:
        wanted = self.treatment
        return TimeAxis(trials.times, wanted.baseline, wanted.rate, wanted.window, trials.path)

    def _is_bad(self, trials: Trials) -> Tensor:
        """(inputs,). A channel that training could not use is not used in testing either."""
        bad = self.bad_in_training | set(trials.bad_channels)
        return torch.tensor([name in bad for name in self.inputs])

    def _pieces(self, trials: Trials) -> Iterator[Tensor]:
        """The trials in order, as pieces (n, inputs, times) with bad channels at zero."""
        time_axis, bad = self._time_axis(trials), self._is_bad(trials)
        check_same_times(time_axis.times, self.times, trials.path, self.first_path)
        picks = pick_channels(self.inputs, trials.channels, trials.path)
        for piece in piece_slices(len(trials.images), len(trials.channels) * len(trials.times)):
            epochs = trials.read(piece)
            # Picking copies, so with every channel needed it waits for the shorter epochs.
            whole = len(picks) == len(trials.channels)
            signals = time_axis(epochs)[:, picks] if whole else time_axis(epochs[:, picks])
            signals[:, bad] = 0
            if not (finite := signals.sum(2).isfinite()).all():
                first = int((~finite).nonzero()[0, 0])
                raise UserError(
                    f"{trials.path} has NaN or infinite samples, first in a response to "
                    f"{trials.images[piece][first]} (channel "
                    f"{listing(np.array(self.inputs)[~finite[first].numpy()])}).\n"
                    "Drop or repair those trials, or leave the channel out."
                )
            yield signals

    def _held(self, trials: Trials) -> tuple[Tensor, ...]:
        """The pieces in one block. Kept one by one, they would fragment the heap."""
        shape = len(trials.images), len(self.inputs), len(self.times)
        # NumPy asks for huge pages, which fill faster.
        block = torch.from_numpy(np.empty(shape, np.float32))
        sizes: list[int] = []
        for piece in self._pieces(trials):
            block[sum(sizes) :][: len(piece)] = piece
            sizes.append(len(piece))
        return block.split(sizes)

    def _estimate(self, pieces: list[Iterable[Tensor]]) -> Whitening:
        if not pieces:
            raise UserError(
                f"{self.first_path} has no training trials to estimate its whitening from, and "
                "test trials are never used for that.\n"
                "Mark some trials as train, or set --data.whitening none."
            )
        matrix, offset = ESTIMATORS[self.treatment.whitening](chain.from_iterable(pieces))
        return Whitening(self.inputs, matrix[: len(self.channels)].tolist(), offset.tolist())

    def _average(
        self,
        trials: Trials,
        pieces: Iterable[Tensor],
        whitening: Whitening | None,
        averager: Averager,
    ) -> None:
        if whitening:
            good = ~self._is_bad(trials)
            matrix = torch.tensor(whitening.matrix, dtype=torch.float32) * good
            matrix *= good[: len(matrix), None]
            offset = torch.tensor(whitening.offset, dtype=torch.float32)[:, None]
        rows, start = averager.assign(trials.images), 0
        for signals in pieces:
            treated = matrix @ (signals - offset) if whitening else signals
            averager.add(rows[start : start + len(signals)], treated)
            start += len(signals)
        self.n_read += len(rows)


def _names(channels: Channels, trials: Trials) -> list[str]:
    return [trials.channels[pick] for pick in pick_channels(channels, trials.channels, trials.path)]
