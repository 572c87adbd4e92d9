"""The preprocessing that training fits and a checkpoint keeps. Every trial goes through it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brainalign.data.preprocessing.channels import Reference, names_in, positions_in
from brainalign.data.preprocessing.recorded import Recorded
from brainalign.data.preprocessing.timing import TimeAxis, check_same_times
from brainalign.data.preprocessing.treatment import REJECTED, Treatment, within_limits
from brainalign.data.preprocessing.whitening import Whitening
from brainalign.data.readers.source import Trials
from brainalign.errors import UserError, listing


@dataclass(frozen=True)
class Preprocessing:
    """Takes one subject's trials to a model's input.

    Attributes:
        treatment: The options.
        channels: The model's channels.
        times: The model's times.
        recorded: What the training trials were like, or None if a checkpoint does not say.
        sessions: The whitening of each session.
        whitened_with: Other sessions that were recorded, with the one whose whitening they get.
    """

    treatment: Treatment
    channels: list[str]
    times: list[float]
    recorded: Recorded | None = None
    sessions: dict[str, Whitening] = field(default_factory=dict)
    whitened_with: dict[str, str] = field(default_factory=dict)

    @classmethod
    def starting_from(cls, treatment: Treatment, trials: Trials) -> "Preprocessing":
        """Begin with the channels and times that a treatment gives these trials, and no session."""
        channels = names_in(treatment.channels, trials.channels, trials.path)
        new = cls(treatment, channels, _time_axis(treatment, trials).times)
        if not trials.images:
            return new
        signals = new.some_signals(trials, Whitening(channels))
        return replace(new, recorded=Recorded.of(trials, signals))

    @classmethod
    def from_record(
        cls, record: dict[str, Any], channels: Sequence[str], times: Sequence[float]
    ) -> "Preprocessing":
        treatment = Treatment.from_record(record)
        recorded = record["recorded"] and Recorded.from_record(record["recorded"])
        sessions = {
            name: Whitening.from_record(stored) for name, stored in record["sessions"].items()
        }
        axes = list(channels), list(times)
        return cls(treatment, *axes, recorded, sessions, record["whitened_with"])

    def record(self) -> dict[str, Any]:
        """Return tensors and plain values to store. A model knows its channels and times itself."""
        return asdict(self.treatment) | {
            "recorded": self.recorded and asdict(self.recorded),
            "sessions": {name: whitening.record() for name, whitening in self.sessions.items()},
            "whitened_with": self.whitened_with,
        }

    def unfitted(self, files: Sequence[Trials]) -> Whitening:
        """Find the channels that a session with these training trials reads, and its bad ones."""
        # MVNN mixes all the channels, and the choice is made afterwards.
        mixed = []
        if self.treatment.whitening == "mvnn":
            mixed = names_in(None, files[0].channels, files[0].path)
        ours = set(positions_in(files[0].channels, self.channels))
        others = [name for name in mixed if files[0].channels.index(name) not in ours]
        bad = [name for trials in files if trials.images for name in trials.bad_channels]
        return Whitening(self.channels + others, bad=list(dict.fromkeys(bad)))

    def without_rejected(self, trials: Trials, whitening: Whitening) -> Trials:
        if self.treatment.reject is None or not trials.images:
            return trials
        sizes = torch.cat(
            [piece.amax(2) - piece.amin(2) for piece in self.timed(trials, whitening)]
        )
        good = self._good(trials, whitening)
        kinds = np.array([*trials.kind_of.values()])[
            positions_in(trials.channels, whitening.channels)
        ]
        limit = self.treatment.reject
        kept = within_limits(sizes[:, good].numpy(), kinds[good.numpy()], limit, trials.path)
        return trials.without(~kept, REJECTED)

    def whitened(
        self, trials: Trials, whitening: Whitening, pieces: Iterable[Tensor] | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield pieces of a model's input (n, channels, times), and which trials were wild (n,)."""
        good = self._good(trials, whitening)
        for signals in self.timed(trials, whitening) if pieces is None else pieces:
            is_wild = torch.zeros(len(signals), dtype=torch.bool)
            if self.treatment.robust and whitening.level:
                signals, is_wild = whitening.level.damped(signals)
                signals[:, ~good] = 0
            yield whitening(signals, good), is_wild

    def timed(self, trials: Trials, whitening: Whitening) -> Iterator[Tensor]:
        """Yield pieces (n, channels, times) that are ready to be whitened. Bad channels are 0."""
        if not trials.images:
            return
        time_axis, good = _time_axis(self.treatment, trials), self._good(trials, whitening)
        check_same_times(time_axis.times, self.times, trials.path, "the first file")
        picks = positions_in(trials.channels, whitening.channels)
        needed = whitening.needed
        pairs = zip(whitening.channels, picks, strict=True)
        if missing := [name for name, at in pairs if at < 0 and name in needed]:
            raise UserError(
                f"{trials.path}: the model needs these EEG or MEG channels, which are missing: "
                f"{listing(missing, limit=20)}.\nRename or interpolate them, or train with other "
                "--data.channels."
            )
        reference = self._reference(trials, whitening.bad)
        for piece in trials.pieces():
            epochs = reference(trials.read(piece))
            # Picking copies, so with every channel needed it waits for the shorter epochs.
            whole = len(picks) == len(trials.channels)
            signals = time_axis(epochs)[:, picks] if whole else time_axis(epochs[:, picks])
            signals[:, ~good] = 0
            if not (finite := signals.sum(2).isfinite()).all():
                first = int((~finite).nonzero()[0, 0])
                raise UserError(
                    f"{trials.path} has NaN or infinite samples, first in a response to "
                    f"{trials.images[piece][first]} (channel "
                    f"{listing(np.array(whitening.channels)[~finite[first].numpy()])}).\n"
                    "Drop or repair those trials, or mark the channel as bad."
                )
            yield signals

    def some_signals(self, trials: Trials, whitening: Whitening, count: int = 64) -> Tensor:
        return torch.cat(list(self.timed(trials.sample(count), whitening)))

    def _reference(self, trials: Trials, bad: Collection[str]) -> Reference:
        kinds = self.recorded.kinds if self.recorded else trials.kind_of
        return Reference(self.treatment.reference, kinds, trials, bad)

    def _good(self, trials: Trials, whitening: Whitening) -> Tensor:
        """Mark the usable channels. One that training could not use is not used later either."""
        bad = {-1, *positions_in(trials.channels, [*whitening.bad, *trials.bad_channels])}
        picks = positions_in(trials.channels, whitening.channels)
        return torch.tensor([at not in bad for at in picks])


def _time_axis(wanted: Treatment, trials: Trials) -> TimeAxis:
    steps = wanted.baseline, wanted.rate, wanted.window
    return TimeAxis(trials.times, *steps, trials.path, wanted.resampling, trials.is_alias_free)
