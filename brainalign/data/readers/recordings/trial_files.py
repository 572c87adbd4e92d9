"""One of a lab's files as trials: epochs, or a continuous recording with its events."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brainalign._utils.checksums import stamps
from brainalign.data.names import session_label
from brainalign.data.preprocessing.filtering import Filter, FilteredRecording
from brainalign.data.preprocessing.timing import against_aliases, may_alias
from brainalign.data.readers.epochs import as_trials, parts_of, provenance_of, reading_with_mne
from brainalign.data.readers.recordings.channel_types import channel_types, stepping_channels
from brainalign.data.readers.recordings.entries import Entries, doubts_about_join
from brainalign.data.readers.recordings.epoch_marks import (
    BEYOND,
    marks_of_epochs,
    metadata_as_table,
)
from brainalign.data.readers.recordings.events import find_events
from brainalign.data.readers.recordings.finding import DataFile
from brainalign.data.readers.recordings.opening import is_segmented
from brainalign.data.readers.recordings.options import Reading
from brainalign.data.readers.recordings.sidecars import channel_table, is_bids
from brainalign.data.readers.recordings.spans import BREAK, is_among, is_span
from brainalign.data.readers.recordings.timeline import Timeline
from brainalign.data.readers.recordings.trial_table import TrialTable
from brainalign.data.readers.source import Doubt, Span, Trials
from brainalign.data.readers.tables import cells
from brainalign.data.trials import ONE_SESSION

ACROSS_A_BREAK = "across a break"


class TrialFile(ABC):
    """One file, whose trials are known by their positions from 0.

    Attributes:
        rows: The table's row for each trial.
        order: The trials' positions, in the order in which they were shown.
        onsets: Each trial's seconds from the start of a continuous recording, or else NaN.
        entries: All its rows and marks, also those that are no trials.
        notes: What the user should know about how it was read.
        doubts: Where it can be read in another way too.
    """

    rows: pd.Index
    order: np.ndarray
    onsets: np.ndarray
    entries: Entries

    def __init__(self, file: DataFile, info: Any, table: TrialTable, reading: Reading) -> None:
        self.file, self.info, self.table, self._reading = file, info, table, reading
        self._channel_table = channel_table(file.path, reading) if file.path.exists() else None
        self._types = channel_types(info, file.path, self._channel_table, reading)
        self.notes, self.doubts = list(self._types.notes), list[Doubt]()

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

    def unusable(self, span: Span) -> np.ndarray:
        """Give the reason why each trial's epoch cannot be cut, or "" if it can."""
        return np.full(len(self.rows), "", object)

    def particulars(self) -> list[str]:
        """Name whatever its signals depend on besides its options and its trials' labels."""
        return []

    def release(self) -> None:  # noqa: B027
        """Let go of whatever reading has kept."""


class EpochsFile(TrialFile):
    """A file of epochs. Without a `log`, their metadata are the table."""

    def __init__(
        self,
        file: DataFile,
        epochs: Any,
        log: TrialTable | None,
        reading: Reading,
        with_images: bool,
    ) -> None:
        table = log or metadata_as_table(epochs, file, reading)
        super().__init__(file, epochs.info, table, reading)
        marks = marks_of_epochs(epochs, table, reading, with_images, is_own=log is None)
        self._epochs, self.entries = epochs, Entries(table, marks, with_images)
        self.doubts += doubts_about_join(self.entries, table, reading)
        position_of_row = marks[marks["row"] > 0].set_index("row")["position"]
        positions = position_of_row[self.entries.trials.index].sort_values()
        self.rows, self.positions = positions.index, positions.to_numpy()
        self.order = np.argsort(epochs.events[self.positions, 0], kind="stable")
        self.onsets = np.full(len(self.rows), np.nan)

    @property
    def paths(self) -> list[Path]:
        path = self.file.path
        return [*parts_of(path), *super().paths, *filter(Path.exists, [path.with_suffix(".fdt")])]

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
        self.rows, self.entries, self._events = events.rows, events.entries, events
        self.doubts += events.doubts
        self._against_aliases: np.ndarray | None = None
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
        shape, breaks = (len(self._picks), int(self._raw.n_times)), self._breaks()

        def filtered() -> FilteredRecording:
            origin = keep and [
                stamps(self.paths),
                self._picks,
                self._raw.info["bads"],
                breaks,
                self._provenance.compensation,
                self.particulars(),
            ]
            return FilteredRecording(self._read, shape, breaks, apply, scratch, origin)

        self._filter = filtered
        self._provenance = apply.applied_to(self._provenance)

    def prepare_for_rate(self, new_rate: float) -> None:
        """Take out what a lower rate cannot hold, unless a low-pass has. It comes after `clean`.

        Only here are the samples beyond an epoch's ends at hand, which such a filter needs.
        """
        if may_alias(self.rate, new_rate, self._provenance.lowpass):
            self._against_aliases = against_aliases(self.rate, new_rate)

    @property
    def is_guarded_against_aliases(self) -> bool:
        return self._against_aliases is not None

    def particulars(self) -> list[str]:
        unusual = {code for code in self._events.spans["code"] if not is_span(code)}
        return sorted(unusual) + ["filtered against aliases"] * self.is_guarded_against_aliases

    def segment_span(self) -> Span | None:
        """Return the times that all trials cover, if the file holds epochs joined end to end."""
        if not (is_segmented(self.file.path) and len(self.rows)):
            return None
        samples = self._events.samples
        edges = np.unique([0, *self._breaks(), self._raw.n_times])
        after = np.searchsorted(edges, samples, "right").clip(1, len(edges) - 1)
        first, last = np.median(edges[after - 1] - samples), np.median(edges[after] - 1 - samples)
        return float(first / self.rate), float(last / self.rate)

    def trials(self, names: pd.Series, numbers: np.ndarray, span: Span) -> Trials:
        trials = super().trials(names, numbers, span)
        if not (self._filter or self.is_guarded_against_aliases):
            return trials
        read = self._read_filtered if self._filter else self._read
        if self.is_guarded_against_aliases:
            read = partial(self._read_without_aliases, read)
        return replace(
            trials,
            read=self._cut(names, numbers, span, read).read,
            provenance=self._provenance,
            is_alias_free=self.is_guarded_against_aliases,
        )

    def as_recorded(self, names: pd.Series, numbers: np.ndarray, span: Span) -> Trials:
        return self._cut(names, numbers, span, self._read)

    def release(self) -> None:
        self._filtered = None

    def _breaks(self) -> list[int]:
        """List the samples at which the recording does not go on from the one before."""
        is_break = is_among(self._events.spans["code"], BREAK).to_numpy()
        return self._span_samples[:, is_break].ravel().clip(0, self._raw.n_times).tolist()

    @cached_property
    def _span_samples(self) -> np.ndarray:
        """The first sample of each bad stretch or break, and the one after its last: (2, spans)."""
        onsets, durations = self._events.spans[["onset", "duration"]].to_numpy(float).T
        return np.ceil(np.stack([onsets, onsets + durations]) * self.rate - 0.25).astype(int)

    def _read_without_aliases(
        self, read: Callable[[int, int], np.ndarray], start: int, stop: int
    ) -> np.ndarray:
        """Filter an epoch together with its margins, as far as those are sound."""
        from scipy.signal import fftconvolve

        assert self._against_aliases is not None
        reach, (firsts, ends) = len(self._against_aliases) // 2, self._span_samples
        first = int(ends[ends <= start].max(initial=max(0, start - reach)))
        end = int(firsts[firsts >= stop].min(initial=min(self._raw.n_times, stop + reach)))
        lacking = reach - (start - first), reach - (end - stop)
        padded = np.pad(read(first, end).astype(float), [(0, 0), lacking], "reflect")
        return fftconvolve(padded, self._against_aliases[None], "valid", axes=1)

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
        reasons = self.unusable(span)[names.index]
        starts = self._events.samples[names.index][reasons == ""] + offsets[0]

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

    def unusable(self, span: Span) -> np.ndarray:
        starts = self._events.samples + round(span[0] * self.rate)
        stops = self._events.samples + round(span[1] * self.rate) + 1
        reasons = np.full(len(starts), "", object)
        for onset, duration, code in self._events.spans[::-1].itertuples(index=False):
            # A break lies between two samples, and its time may be rounded.
            slack = 0.25 if BREAK.match(code) else 0
            is_before_end = onset * self.rate + slack < stops
            touched = is_before_end & ((onset + duration) * self.rate - slack > starts)
            reasons[touched] = code if code.lower().startswith("bad") else ACROSS_A_BREAK
        reasons[(starts < 0) | (stops > self._raw.n_times)] = BEYOND
        return reasons
