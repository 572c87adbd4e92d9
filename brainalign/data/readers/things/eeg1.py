"""The reader of THINGS-EEG1, which is a BIDS data set with a few rules of its own."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brainalign.data.names import concept_of, image_id
from brainalign.data.readers.epochs import reading_with_mne
from brainalign.data.readers.reader import Places
from brainalign.data.readers.recordings.finding import DataFile, Found
from brainalign.data.readers.recordings.options import Cleaning, Reading
from brainalign.data.readers.recordings.reader import LabReader
from brainalign.data.readers.recordings.trial_files import ContinuousFile, TrialFile
from brainalign.data.readers.recordings.trial_table import TrialTable
from brainalign.data.readers.tables import number_column, text_column, tidy_columns
from brainalign.errors import UserError
from brainalign.spec import Subject

# As its participants.tsv recommends. The first two have no test block.
EXCLUDED = (1, 6, 18, 23)
# Subjects 49 and 50 were recorded with a second amplifier, which was not connected.
_N_CONNECTED = 63
# Images came every 0.1 s, so onsets that are farther apart than this are in milliseconds.
_MOST_SECONDS_APART = 20


class _ReferencedToFCz(ContinuousFile):
    """A recording whose reference was FCz, read as the other subjects' are, against Cz."""

    def __init__(self, file: DataFile, raw: Any, table: TrialTable, reading: Reading) -> None:
        super().__init__(file, raw, table, reading, with_images=True)
        self._cz = raw.ch_names.index("Cz")
        kinds = {"FCz" if name == "Cz" else name: kind for name, kind in self._types.kinds.items()}
        self._types = replace(self._types, kinds=kinds)
        self.notes.append(
            f"{file.path.name}: its {_N_CONNECTED} connected channels were referenced to Cz, as "
            "the other subjects' are. They had been recorded against FCz."
        )

    def particulars(self) -> list[str]:
        return [*super().particulars(), "referenced to Cz"]

    def _read(self, start: int, stop: int) -> np.ndarray:
        with reading_with_mne(self.file.path, "a recording"):
            signals = self._raw.get_data(None, start, stop)
        at_cz = signals[self._cz].copy()
        signals[self._cz] = 0  # This row becomes FCz, which was the reference.
        return (signals - at_cz)[self._picks]


class Eeg1Reader(LabReader):
    """Reads THINGS-EEG1's own tables and leaves out the subjects whom its authors exclude.

    Args:
        named: The subjects that were asked for by name, who are read even if they are excluded.
    """

    def __init__(
        self, places: Places, reading: Reading, cleaning: Cleaning, named: set[Subject]
    ) -> None:
        super().__init__(places, reading, cleaning)
        self._named = named

    def find_subjects(self) -> list[Subject]:
        there = super().find_subjects()
        if not (found := [who for who in there if who in self._named or who not in EXCLUDED]):
            raise UserError(
                f"{self.places.root} has only subjects whom its authors exclude: {there}.\n"
                "Fetch others, or name them in --data.subjects."
            )
        return found

    def trial_file(self, file: DataFile, signals: Any, table: TrialTable | None) -> TrialFile:
        if file.is_epochs or table is None or len(signals.ch_names) <= 2 * _N_CONNECTED:
            return super().trial_file(file, signals, table)
        connected = signals.pick(range(_N_CONNECTED))
        if "FCz" in connected.ch_names or "Cz" not in connected.ch_names:
            return super().trial_file(file, connected, table)
        return _ReferencedToFCz(file, connected, table, self.reading)

    def image_folders(self) -> list[Path]:
        return [self.places.root / "object_images", *super().image_folders()]

    def table_of(self, file: DataFile) -> TrialTable | None:
        if (table := super().table_of(file)) is None:
            return None
        path, rows = table.path, tidy_columns(table.rows, table.path, ("onset", "stim"))
        onsets = number_column(rows, "onset", path)
        paths = text_column(rows, "stim", path)
        images = paths.map({written: image_id(written) for written in paths.unique()})
        tested = (
            number_column(rows, "isteststim", path) == 1
            if "isteststim" in rows
            else pd.Series(False, rows.index)
        )
        # Fifty whole tables would take gigabytes.
        kept = rows[
            [
                condition.column
                for condition in self.reading.conditions()
                if condition.column in rows
            ]
        ].assign(
            onset=(onsets / (1000 if onsets.diff().median() > _MOST_SECONDS_APART else 1)).astype(
                str
            ),
            image=images,
            concept=images.map(concept_of),
            split=tested.map({True: "test", False: "train"}),
        )
        return TrialTable(kept, path, file, self.reading)

    @cached_property
    def found(self) -> Found:
        if not any(self.places.root.glob("sub-*")):
            raise UserError(
                f"There is no THINGS-EEG1 in {self.places.root}.\n"
                "Fetch it with `brainalign download things-eeg1`, or name a copy with --data.root."
            )
        return super().found

    def labels_of(self, files: list[TrialFile]) -> dict[TrialFile, pd.DataFrame]:
        """Take the other images of the test concepts out of the data set's training split."""
        tested = {
            concept
            for rows in (file.table.rows for file in files)
            for concept in rows["concept"][rows["split"] == "test"]
        }
        labels_of_file = super().labels_of(files)
        for labels in labels_of_file.values():
            labels.loc[labels["concept"].isin(tested) & (labels["split"] == "train"), "split"] = ""
        return labels_of_file
