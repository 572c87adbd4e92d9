"""One of a lab's files as trials: epochs, or a continuous recording with its events."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brainalign._utils.checksums import stamps
from brainalign.data.names import session_label
from brainalign.data.preprocessing.filtering import Filter, FilteredRecording
from brainalign.data.preprocessing.treatment import REJECTED
from brainalign.data.readers.epochs import as_trials, parts_of, provenance_of, reading_with_mne
from brainalign.data.readers.recordings.channel_types import channel_types, stepping_channels
from brainalign.data.readers.recordings.events import find_events
from brainalign.data.readers.recordings.finding import DataFile
from brainalign.data.readers.recordings.options import Reading
from brainalign.data.readers.recordings.sidecars import channel_table, is_bids
from brainalign.data.readers.recordings.timeline import BAD, BREAK, Timeline, is_among
from brainalign.data.readers.recordings.trial_table import TrialTable
from brainalign.data.readers.source import Span, Trials
from brainalign.data.readers.tables import cells
from brainalign.data.trials import ONE_SESSION
from brainalign.errors import UserError

_BEYOND = "beyond the recording"


class TrialFile(ABC):
    """One file, whose trials are known by their positions from 0.

    Attributes:
        rows: The table's row for each trial.
        order: The trials' positions, in the order in which they were shown.
        onsets: Each trial's seconds from the start of a continuous recording, or else NaN.
        left_out: The rows and epochs that are no trials, by reason.
        notes: What the user should know about how it was read.
    """

    rows: pd.Index
    order: np.ndarray
    onsets: np.ndarray
    left_out: Counter[str]

    def __init__(self, file: DataFile, info: Any, table: TrialTable, reading: Reading) -> None:
        self.file, self.info, self.table, self._reading = file, info, table, reading
        self._channel_table = channel_table(file.path) if file.path.exists() else None
        self._types = channel_types(info, file.path, self._channel_table, reading)
        self.notes = list(self._types.notes)

    @property
    def paths(self) -> list[Path]:
        """Every file that its trials depend on."""
        return [self.file.path, self.table.path, *filter(None, [self._channel_table])]

    def sessions(self) -> list[str]:
        """List each trial's session."""
        return [self.file.session or ONE_SESSION] * len(self.rows)

    def trials(self, names: pd.Series, numbers: np.ndarray, span: Span) -> Trials:
        """Open the trials whose positions are the index of `names`, less any that cannot be cut.

        `numbers` are their rows in the table of trials.
        """
        trials = self.as_recorded(names, numbers, span).in_memory_if_small()
        stepping = stepping_channels(trials) if self._reading.exclude == "auto" else []
        stepping = [name for name in stepping if name not in trials.bad_channels]
        notes = [
            f"{name} steps like a trigger, so it counts as a bad channel." for name in stepping
        ]
        return replace(trials, bad_channels=trials.bad_channels + stepping, notes=notes)

    @abstractmethod
    def as_recorded(self, names: pd.Series, numbers: np.ndarray, span: Span) -> Trials:
        """Open the same trials as `trials` does, before any cleaning."""

    def release(self) -> None:  # noqa: B027
        """Let go of whatever reading has kept."""


class EpochsFile(TrialFile):
    def __init__(self, file: DataFile, epochs: Any, table: TrialTable, reading: Reading) -> None:
        super().__init__(file, epochs.info, table, reading)
        self._epochs, self.left_out = epochs, _reasons(epochs)
        rows = table.rows.index
        if len(rows) == len(epochs.drop_log) != len(epochs):
            rows = rows[epochs.selection]
        elif len(rows) != len(epochs):
            raise UserError(
                f"{table.path} has {len(rows):,} rows and {file.path} has {len(epochs):,} epochs. "
                "They must match row for row."
            )
        chosen = table.chosen()[rows].to_numpy()
        self.left_out["not among the chosen rows"] += int((~chosen).sum())
        self.rows, self.positions = rows[chosen], np.flatnonzero(chosen)
        self.order = np.argsort(epochs.events[self.positions, 0], kind="stable")
        self.onsets = np.full(len(self.rows), np.nan)

    @property
    def paths(self) -> list[Path]:
        return [*parts_of(self.file.path), *super().paths]

    def sessions(self) -> list[str]:
        if self.file.session or "session" not in self.table.rows:
            return super().sessions()
        named = cells(self.table.rows.loc[self.rows], "session", self.table.path)
        labels = {name: session_label(name) if name else ONE_SESSION for name in named.unique()}
        return [labels[name] for name in named]

    def as_recorded(self, names: pd.Series, numbers: np.ndarray, span: Span) -> Trials:
        names = names.set_axis(self.positions[names.index])
        trials = as_trials(self._epochs, self.file.path, names, numbers, self._types.kinds)
        return replace(trials, bad_channels=self._types.bad)


class ContinuousFile(TrialFile):
    """A continuous recording with its events. `clean` sets the filter that its trials get."""

    def __init__(
        self, file: DataFile, raw: Any, table: TrialTable, reading: Reading, with_images: bool
    ) -> None:
        super().__init__(file, raw.info, table, reading)
        self._raw, self.rate = raw, float(raw.info["sfreq"])
        events = find_events(
            Timeline(raw, file.path), table, reading, with_images, is_bids(file.path)
        )
        self.rows, self.left_out, self._events = events.rows, events.left_out, events
        self.order, self.onsets = np.arange(len(self.rows)), events.samples / self.rate
        self.notes += events.notes
        self._picks = [at for at, name in enumerate(raw.ch_names) if name in self._types.kinds]
        self._filter: Callable[[], FilteredRecording] | None = None
        self._filtered: FilteredRecording | None = None
        self._provenance = provenance_of(raw.info)
        if any(not projector["active"] for projector in raw.info["projs"]):
            # A projector leaves out bad channels, and must not mix those that we leave out in.
            good = self._types.kinds.keys() - self._types.bad
            with reading_with_mne(file.path, "a recording"):
                self._raw = raw = raw.copy()
                raw.info["bads"] = [name for name in raw.ch_names if name not in good]
                raw.apply_proj()

    @property
    def paths(self) -> list[Path]:
        """Every file that its trials depend on, with sidecars such as BrainVision's markers."""
        path = self.file.path
        siblings = sorted(other for other in path.parent.iterdir() if other.stem == path.stem)
        return [*super().paths, *siblings, *map(Path, self._raw.filenames)]

    def gaps(self) -> list[float]:
        """List the seconds from each trial to the next."""
        return (np.diff(self._events.samples) / self.rate).tolist()

    def clean(self, apply: Filter, scratch: Path, keep: bool = False) -> None:
        """Filter the recording when it is read. With `keep`, the result stays in the cache."""
        spans, n_samples = self._events.spans, self._raw.n_times
        joins = spans[is_among(spans["code"], BREAK)]
        moments = np.concatenate([joins["onset"], joins["onset"] + joins["duration"]])
        breaks = (
            np.ceil(moments.astype(float) * self.rate - 0.25)
            .clip(0, n_samples)
            .astype(int)
            .tolist()
        )
        shape = len(self._picks), int(n_samples)

        def filtered() -> FilteredRecording:
            origin = keep and [stamps(self.paths), self._picks, self._raw.info["bads"]]
            return FilteredRecording(self._read, shape, breaks, apply, scratch, origin)

        self._filter = filtered
        self._provenance = apply.applied_to(self._provenance)

    def trials(self, names: pd.Series, numbers: np.ndarray, span: Span) -> Trials:
        trials = super().trials(names, numbers, span)
        if not self._filter:
            return trials
        cut = self._cut(names, numbers, span, self._read_filtered)
        return replace(trials, read=cut.read, provenance=self._provenance)

    def as_recorded(self, names: pd.Series, numbers: np.ndarray, span: Span) -> Trials:
        return self._cut(names, numbers, span, self._read)

    def release(self) -> None:
        self._filtered = None

    def _read_filtered(self, start: int, stop: int) -> np.ndarray:
        if self._filtered is None:
            assert self._filter is not None
            self._filtered = self._filter()
        return self._filtered.read(start, stop)

    def _read(self, start: int, stop: int) -> np.ndarray:
        with reading_with_mne(self.file.path, "a recording"):
            return self._raw.get_data(self._picks, start, stop)

    def _cut(
        self,
        names: pd.Series,
        numbers: np.ndarray,
        span: Span,
        read: Callable[[int, int], np.ndarray],
    ) -> Trials:
        offsets = np.arange(round(span[0] * self.rate), round(span[1] * self.rate) + 1)
        starts = self._events.samples[names.index] + offsets[0]
        reasons = self._faults(starts, starts + len(offsets))
        starts = starts[reasons == ""]

        def epochs(piece: slice) -> np.ndarray:
            cut = [read(start, start + len(offsets)) for start in starts[piece]]
            return np.array(cut, order="C")

        return Trials(
            self.file.path,
            names[reasons == ""].tolist(),
            numbers[reasons == ""],
            list(self._types.kinds),
            offsets / self.rate,
            epochs,
            bad_channels=self._types.bad,
            dropped={
                why: numbers[reasons == why].tolist() for why in dict.fromkeys(reasons) if why
            },
            kinds=list(self._types.kinds.values()),
            provenance=provenance_of(self.info),
            sfreq=self.rate,
        )

    def _faults(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Give the reason why each of these epochs cannot be used, or "" if it can."""
        reasons = np.full(len(starts), "", object)
        for onset, duration, code in self._events.spans[::-1].itertuples(index=False):
            touched = (onset < stops / self.rate) & (onset + duration > starts / self.rate)
            reasons[touched] = code if BAD.match(code) else "across a break"
        reasons[(starts < 0) | (stops > self._raw.n_times)] = _BEYOND
        return reasons


def _reasons(epochs: Any) -> Counter[str]:
    """Dropped epochs by MNE's first reason, which for too large a signal is a channel's name."""
    names = dict.fromkeys(epochs.ch_names, REJECTED)
    names |= {"USER": "dropped by hand", "NO_DATA": _BEYOND, "TOO_SHORT": _BEYOND}
    reasons = (log[0] for log in epochs.drop_log if log and "IGNORED" not in log)
    return Counter(names.get(reason, reason) for reason in reasons)
