"""A lab's subject: files of epochs, or continuous recordings with their tables."""

from abc import abstractmethod
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brainalign.data.readers.epochs import as_trials, open_epochs, parts_of, reading_with_mne
from brainalign.data.readers.recordings.finding import Recording
from brainalign.data.readers.recordings.labels import read_events, read_labels
from brainalign.data.readers.source import Source, Span, Split, Trials
from brainalign.data.readers.tables import cells, read_table, text_column, tidy_columns
from brainalign.errors import UserError

_BIDS_DATA_TYPES = ("eeg", "meg", "seeg", "ecog", "dbs")


class LabFiles(Source):
    """Several files, each with a table of labels. They are whitened together."""

    default_whitening = "zscore"
    tables: list[pd.DataFrame]

    @abstractmethod
    def _read_file(self, number: int, split: Split, span: Span) -> Trials: ...

    def read(self, session: str, split: Split, span: Span) -> list[Trials]:
        return [self._read_file(number, split, span) for number in range(len(self.tables))]

    def settings(self) -> Any:
        return [table[["concept", "split"]].to_numpy().tolist() for table in self.tables]

    def known_images(self, split: Split) -> list[str]:
        return [image for table in self.tables for image in table["image"][table["split"] == split]]


class EpochsFiles(LabFiles):
    layout = "MNE epochs"

    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths
        self._epochs = [open_epochs(path) for path in paths]
        self.tables = []
        for path, epochs in zip(paths, self._epochs, strict=True):
            metadata = pd.DataFrame(epochs.metadata)
            self.tables.append(read_labels(metadata.set_axis(range(1, len(metadata) + 1)), path))

    @property
    def files(self) -> list[Path]:
        return [part for path in self._paths for part in parts_of(path)]

    def sensors(self) -> Any:
        return self._epochs[0].info

    def _read_file(self, number: int, split: Split, span: Span) -> Trials:
        epochs, table = self._epochs[number], self.tables[number]
        labels = table[table["split"] == split]
        # The file does not say which split these were in, so they are reported once.
        dropped = _reasons(epochs) if split == "train" else {}
        return as_trials(epochs, self._paths[number], labels["image"], _shown(labels), dropped)


class ContinuousFiles(LabFiles):
    layout = "continuous recordings"
    continuous = True

    def __init__(self, recordings: list[Recording], notes: list[str]) -> None:
        self._recordings = recordings
        self._notes = notes
        events = [read_events(recording.table) for recording in recordings]
        self.tables = [table for table, _ in events]
        self._without_image = [count for _, count in events]
        self._raws = [_open(recording) for recording in recordings]
        for recording, raw, table in zip(recordings, self._raws, self.tables, strict=True):
            _check_onsets(table["onset"], raw, recording)

    @property
    def files(self) -> list[Path]:
        own = [file for recording in self._recordings for file in recording.files]
        return list(
            dict.fromkeys(own + [Path(name) for raw in self._raws for name in raw.filenames])
        )

    def settings(self) -> Any:
        return [super().settings(), self._notes]

    def sensors(self) -> Any:
        return self._raws[0].info

    def _read_file(self, number: int, split: Split, span: Span) -> Trials:
        import mne

        raw, table, path = self._raws[number], self.tables[number], self._recordings[number].path
        events = np.ones((len(table), 3), int)
        events[:, 0] = raw.first_samp + raw.time_as_index(table["onset"], use_rounding=True)
        wanted = table["split"] == split
        with reading_with_mne(path, "a recording"):
            epochs = mne.Epochs(raw, events, tmin=span[0], tmax=span[1], baseline=None)
            if wanted.any():
                epochs.drop(~wanted.to_numpy(), reason="IGNORED").drop_bad()
        dropped = _reasons(epochs)
        if split == "train":
            dropped["event without an image"] = self._without_image[number]
        kept = table.iloc[epochs.selection].reset_index(drop=True)
        images = kept["image"][kept["split"] == split]
        trials = as_trials(epochs, path, images, _shown(table[wanted]), dropped)
        trials.notes.extend(self._notes)
        return trials


def _open(recording: Recording) -> Any:
    import mne

    with reading_with_mne(recording.path, "a recording"):
        raw = mne.io.read_raw(recording.path, preload=False)
    if path := recording.channels:
        # Most formats store neither bad marks nor types, and a trigger is not to pass for EEG.
        table = tidy_columns(read_table(path), path, ("name", "type"))
        names, kinds = (text_column(table, column, path) for column in ("name", "type"))
        kinds = kinds.str.casefold()
        is_data = kinds.str.startswith(_BIDS_DATA_TYPES) & ~kinds.str.startswith("megref")
        others = {name: "misc" for name in names[~is_data] if name in raw.ch_names}
        raw.set_channel_types(others, on_unit_change="ignore", verbose="error")
        if "status" in table:
            bad = set(names[cells(table, "status", path).str.casefold() == "bad"])
            raw.info["bads"] = [name for name in raw.ch_names if name in bad | {*raw.info["bads"]}]
    return raw


def _check_onsets(onsets: pd.Series, raw: Any, recording: Recording) -> None:
    duration = raw.n_times / raw.info["sfreq"]
    if len(outside := onsets[(onsets < 0) | (onsets > duration)]):
        raise UserError(
            f"{recording.table} has the onset {outside.iloc[0]:g}, but {recording.path.name} lasts "
            f"{duration:g} s.\nOnsets are seconds from its start. Or is the recording cut short?"
        )
    if len(repeated := onsets[(onsets * raw.info["sfreq"]).round().duplicated()]):
        raise UserError(f"{recording.table} has two images at the onset {repeated.iloc[0]:g}.")


def _shown(labels: pd.DataFrame) -> dict[str, str]:
    return dict(sorted(zip(labels["image"], labels["concept"], strict=True)))


def _reasons(epochs: Any) -> dict[str, int]:
    """Dropped epochs by MNE's first reason, which for too large a signal is a channel's name."""
    names = dict.fromkeys(epochs.ch_names, "rejected by amplitude") | {
        "USER": "dropped by hand",
        "NO_DATA": "beyond the recording",
        "TOO_SHORT": "beyond the recording",
    }
    reasons = (log[0] for log in epochs.drop_log if log and "IGNORED" not in log)
    return dict(Counter(names.get(reason, reason) for reason in reasons))
