"""What a recording marks in time, and where a table's onsets fall among its samples."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brainalign.data.readers.epochs import reading_with_mne
from brainalign.data.readers.recordings.opening import has_pauses
from brainalign.data.readers.recordings.options import Clock
from brainalign.data.readers.recordings.spans import is_among, spans_among
from brainalign.data.readers.recordings.triggers import marks_on
from brainalign.data.readers.source import Doubt
from brainalign.errors import UserError, suggestion

_SAME_MOMENT = 0.02
# MNE writes its bad spans to BrainVision as comments.
_AS_COMMENT = re.compile(r"^Comment/(?=BAD|[Bb]ad_|EDGE boundary)")
_LONGEST_DELAY = 0.2
# A system that has one of these channels sums its other trigger lines in it.
_COMBINED_LINES = ("STI101", "STI 014")


@dataclass(frozen=True)
class Timed:
    """A table's onsets on a file's clock, with NaN for those that are not in the file."""

    onsets: np.ndarray
    is_moved: bool = False
    notes: list[str] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)


@dataclass(frozen=True)
class Timeline:
    """A recording on its file's clock, which counts seconds from the first sample that it holds."""

    raw: Any
    path: Path

    @property
    def rate(self) -> float:
        return self.raw.info["sfreq"]

    @property
    def duration(self) -> float:
        return self.raw.n_times / self.rate

    def annotations(self) -> pd.DataFrame:
        """List the annotations, with the columns `onset`, `duration` and `code`."""
        marks = self.raw.annotations
        codes = [_AS_COMMENT.sub("", code) for code in marks.description.tolist()]
        return pd.DataFrame(
            {
                "onset": marks.onset - self.raw.first_time,
                "duration": np.nan_to_num(marks.duration),
                "code": pd.Series(codes, dtype=object),
            }
        )

    def timely_annotations(self) -> pd.DataFrame:
        """List the annotations, or refuse a file in which they are not at their samples."""
        if has_pauses(self.path):
            raise UserError(
                f"{self.path} has a gap, where the recording was paused, after which MNE puts "
                "its annotations at the wrong samples.\nUse --data.trials_from triggers."
            )
        return self.annotations()

    def trigger_lines(
        self, source: str, mask: int | None = None, shortest: float | None = None
    ) -> dict[str, pd.DataFrame]:
        """Find `triggers.marks_on` a named channel, or on each of those that hold `triggers`."""
        raw, found = self.raw, {}
        kinds = dict(zip(raw.ch_names, raw.get_channel_types(), strict=True))
        names = [name for name in kinds if kinds[name] == "stim"]
        if source != "triggers" and source not in kinds:
            hint = suggestion(source, ["table", "annotations", "triggers", *kinds])
            raise UserError(f"--data.trials_from: {self.path} has no channel {source}. {hint}")
        if source == "triggers" and not names:
            raise UserError(
                f"--data.trials_from: {self.path} has no trigger channel. Try annotations, or "
                "give a channel's name."
            )
        combined = [name for name in _COMBINED_LINES if name in kinds]
        # BioSemi keeps the amplifier's state above the sixteenth bit.
        if mask is None and self.path.suffix.lower() == ".bdf":
            mask = 2**16 - 1
        for name in (combined[:1] or names) if source == "triggers" else [source]:
            with reading_with_mne(self.path, "a recording"):
                levels = np.nan_to_num(raw.get_data([raw.ch_names.index(name)])[0])
            if kinds[name] != "stim" and np.abs(levels).max() < 0.5:
                levels *= 1e6  # MNE has taken the codes for microvolts.
            found[name] = marks_on(levels.round(), self.rate, mask, shortest)
        return found

    def on_file_clock(self, onsets: np.ndarray, clock: Clock, table: Path, is_bids: bool) -> Timed:
        """Put a table's onsets on the file's clock.

        A table may count from the start of the acquisition, of which the file may lack parts.
        """
        note = "Onsets count from the file's first sample, and not the acquisition's."
        as_given = Timed(onsets, notes=[note] * bool(self.raw.first_samp and not is_bids))
        if clock == "file":
            return as_given
        paused = has_pauses(self.path) or (self._was_resumed() and not is_bids)
        note = "Onsets count from the start of the acquisition, and not of the file."
        moved = Timed(self._from_acquisition(onsets), True, [note])
        if not paused and np.array_equal(moved.onsets, onsets, equal_nan=True):
            return Timed(onsets, notes=as_given.notes + self._note_on_shift(onsets, table))
        if clock == "acquisition" and not paused:
            return moved
        n_given, n_moved = self._n_marked(onsets), 0 if paused else self._n_marked(moved.onsets)
        count = np.isfinite(onsets).sum()
        if clock == "auto" and max(n_given, n_moved) > count / 2 and n_given != n_moved:
            # Where a pause has shifted the later onsets, the earlier ones still agree.
            if n_moved > n_given:
                return moved
            if not paused or n_given == count:
                return as_given
        if paused:
            raise UserError(
                f"{self.path} has a gap, where the recording was paused, so the onsets in "
                f"{table.name} may be shifted.\nUse --data.trials_from, or --data.onsets_from file "
                "if they count only the time that was recorded."
            )
        # BIDS counts from the first sample that the file holds.
        if is_bids or np.nanmax(moved.onsets, initial=0) > self.duration:
            return as_given
        if np.nanmax(onsets) > self.duration and np.nanmin(moved.onsets, initial=0) >= 0:
            return moved
        doubt = Doubt(
            f"{self.path.name} lacks parts of its acquisition, which were cropped or cut out, and "
            f"it is not clear from where the onsets in {table.name} count.",
            "Give --data.onsets_from file (from its first sample) or acquisition (as MNE's "
            "annotations of a cropped file do).",
        )
        return Timed(onsets, notes=as_given.notes, doubts=[doubt])

    def _note_on_shift(self, onsets: np.ndarray, table: Path) -> list[str]:
        """Tell of annotations that fit the onsets only after a shift, as in a cropped copy."""
        marks, known = np.sort(self.annotations()["onset"]), np.sort(onsets[np.isfinite(onsets)])
        if min(len(marks), len(known)) < 16:
            return []
        some = known[np.linspace(len(known) // 4, 3 * len(known) // 4, 16).astype(int)]
        shifts = marks - some[0]
        first, last = (
            marks.searchsorted(some + shifts[:, None] + side)
            for side in (-_SAME_MOMENT, _SAME_MOMENT)
        )
        shift = min(shifts[(last > first).all(1)], key=abs, default=0)
        note = (
            f"The annotations of {self.path.name} lie {shift:+.3g} s from the onsets in "
            f"{table.name}. If it was cropped and they mark the images, use --data.trials_from "
            "annotations."
        )
        return [note] * bool(abs(shift) > _LONGEST_DELAY)

    def _removed(self) -> pd.DataFrame:
        """List EEGLAB's boundaries, whose duration is that of the stretch that was cut out."""
        marks = self.annotations()
        return marks[(marks["code"] == "boundary") & (marks["duration"] > 1 / self.rate)]

    def _was_resumed(self) -> bool:
        """Tell whether BrainVision went on after a pause, whose length it leaves out."""
        marks = self.annotations()
        is_segment = is_among(marks["code"], re.compile("New Segment"))
        return bool((is_segment & (marks["onset"] > _SAME_MOMENT)).any())

    def _from_acquisition(self, onsets: np.ndarray) -> np.ndarray:
        moved = onsets - self.raw.first_time
        for start, length in self._removed()[["onset", "duration"]].to_numpy():
            later = np.where(moved < start + length, np.nan, moved - length)
            moved = np.where(moved < start, moved, later)
        return moved

    def _n_marked(self, onsets: np.ndarray) -> int:
        """Count those of the onsets for which the recording has an annotation or a trigger."""
        marks = []
        if not has_pauses(self.path):
            listed = self.annotations()
            marks += listed["onset"].drop(spans_among(listed, ()).index).tolist()
        for line in self.trigger_lines("triggers").values() if "stim" in self.raw else ():
            marks += (line["sample"] / self.rate).tolist()
        first, last = (
            np.searchsorted(sorted(marks), onsets + side) for side in (-_SAME_MOMENT, _SAME_MOMENT)
        )
        return int((last > first).sum())
