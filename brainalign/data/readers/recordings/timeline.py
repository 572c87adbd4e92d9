"""What a recording marks in time, and where a table's onsets fall among its samples."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brainalign.data.readers.epochs import reading_with_mne
from brainalign.data.readers.recordings.opening import has_pauses
from brainalign.data.readers.recordings.options import Clock
from brainalign.errors import UserError, suggestion

# An image of a badger is no bad span.
BAD = re.compile(r"BAD|[Bb]ad([\W_]|$|blink|seg|span|interval)")
BREAK = re.compile(r"(BAD |EDGE )?boundary$|New Segment|BAD_ACQ_SKIP", re.IGNORECASE)
_SAME_MOMENT = 0.02


@dataclass(frozen=True)
class Timeline:
    """A recording on its file's clock, which counts seconds from the first sample that it holds."""

    raw: Any
    path: Path

    @property
    def duration(self) -> float:
        return self.raw.n_times / self.raw.info["sfreq"]

    def annotations(self) -> pd.DataFrame:
        """The columns `onset`, `duration` and `code`."""
        marks = self.raw.annotations
        return pd.DataFrame(
            {
                "onset": marks.onset - self.raw.first_time,
                "duration": np.nan_to_num(marks.duration),
                "code": pd.Series(marks.description.tolist(), dtype=object),
            }
        )

    def events(self, source: str) -> pd.DataFrame:
        """`onset` and `code` of the `annotations`, the `triggers`, or a named channel's pulses."""
        if source == "annotations":
            if has_pauses(self.path):
                raise UserError(
                    f"{self.path} has a gap, where the recording was paused, after which MNE puts "
                    "its annotations at the wrong samples.\nUse --data.trials_from triggers."
                )
            marks = self.annotations()
            return marks[~(is_among(marks["code"], BAD) | is_among(marks["code"], BREAK))]
        import mne

        raw, name = self.raw, None if source == "triggers" else source
        if name and name not in raw.ch_names:
            choices = ["table", "annotations", "triggers", *raw.ch_names]
            raise UserError(
                f"--data.trials_from: {self.path} has no channel {name}. "
                + suggestion(name, choices)
            )
        if not name and "stim" not in raw:
            raise UserError(
                f"--data.trials_from: {self.path} has no trigger channel. Try annotations, or "
                "give a channel's name."
            )
        with reading_with_mne(self.path, "a recording"):
            if name and raw.get_channel_types(name) != ["stim"]:
                # MNE has taken the codes for microvolts.
                levels = raw.get_data(name)
                levels = np.round(levels * (1e6 if np.abs(levels).max() < 0.5 else 1))
                raw = mne.io.RawArray(levels, mne.create_info([name], raw.info["sfreq"], "stim"))
            # BioSemi keeps the amplifier's state above the sixteenth bit.
            mask = 2**16 - 1 if self.path.suffix.lower() == ".bdf" else None
            events = mne.find_events(raw, name, shortest_event=1, mask=mask)
        onsets = (events[:, 0] - raw.first_samp) / raw.info["sfreq"]
        return pd.DataFrame({"onset": onsets, "code": events[:, 2].astype(str).astype(object)})

    def on_file_clock(
        self, onsets: np.ndarray, clock: Clock, table: Path, is_bids: bool
    ) -> tuple[np.ndarray, bool]:
        """A table's onsets, NaN for those that were cut out, and whether they had to be moved.

        A table may count from the start of the acquisition, of which the file may lack parts.
        """
        if clock == "file":
            return onsets, False
        paused = has_pauses(self.path) or (self._was_resumed() and not is_bids)
        moved = self._from_acquisition(onsets)
        if not paused and np.array_equal(moved, onsets):
            return onsets, False
        if clock == "acquisition" and not paused:
            return moved, True
        as_given, as_moved = self._n_marked(onsets), 0 if paused else self._n_marked(moved)
        if clock == "auto" and max(as_given, as_moved) > len(onsets) / 2 and as_given != as_moved:
            # Where a pause has shifted the later onsets, the earlier ones still agree.
            if as_moved > as_given:
                return moved, True
            if not paused or as_given == len(onsets):
                return onsets, False
        if paused:
            raise UserError(
                f"{self.path} has a gap, where the recording was paused, so the onsets in "
                f"{table.name} may be shifted.\nUse --data.trials_from, or --data.onsets_from file "
                "if they count only the time that was recorded."
            )
        # BIDS counts from the first sample that the file holds.
        if is_bids:
            return onsets, False
        fits, starts_early = onsets.max() <= self.duration, onsets.min() < self.raw.first_time
        if not fits and not starts_early and np.nanmax(moved, initial=0) <= self.duration:
            return moved, True
        if (fits and starts_early) or np.nanmax(moved, initial=0) > self.duration:
            return onsets, False
        raise UserError(
            f"{self.path} lacks parts of its acquisition, which were cropped or cut out, and it is "
            f"not clear from where the onsets in {table.name} count.\nGive --data.onsets_from file "
            "(from its first sample) or acquisition (as MNE's annotations of a cropped file do)."
        )

    def _removed(self) -> pd.DataFrame:
        """EEGLAB's boundaries, whose duration is that of the stretch that was cut out."""
        marks = self.annotations()
        return marks[
            (marks["code"] == "boundary") & (marks["duration"] > 1 / self.raw.info["sfreq"])
        ]

    def _was_resumed(self) -> bool:
        """BrainVision marks where it went on after a pause, whose length it leaves out."""
        marks = self.annotations()
        resumed = is_among(marks["code"], re.compile("New Segment")) & (
            marks["onset"] > _SAME_MOMENT
        )
        return bool(resumed.any())

    def _from_acquisition(self, onsets: np.ndarray) -> np.ndarray:
        moved = onsets - self.raw.first_time
        for start, length in self._removed()[["onset", "duration"]].to_numpy():
            later = np.where(moved < start + length, np.nan, moved - length)
            moved = np.where(moved < start, moved, later)
        return moved

    def _n_marked(self, onsets: np.ndarray) -> int:
        """How many of these the recording itself has an annotation or a trigger for."""
        usable = {"annotations": not has_pauses(self.path), "triggers": "stim" in self.raw}
        marks = sorted(at for kind in usable if usable[kind] for at in self.events(kind)["onset"])
        first, last = (
            np.searchsorted(marks, onsets + side) for side in (-_SAME_MOMENT, _SAME_MOMENT)
        )
        return int((last > first).sum())


def is_among(codes: pd.Series, kind: re.Pattern[str]) -> pd.Series:
    return codes.map(lambda code: bool(kind.match(code))).astype(bool)
