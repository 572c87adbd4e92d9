"""The DataModule for THINGS-EEG1, which is a BIDS data set with a few rules of its own."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from brainalign.data.names import concept_of, image_id, subject_id
from brainalign.data.preprocessing.channels import STANDARD_ORDER, names_in
from brainalign.data.preprocessing.treatment import Treatment
from brainalign.data.readers.recordings import Recordings
from brainalign.data.readers.recordings.finding import DataFile, Found
from brainalign.data.readers.recordings.trial_files import TrialFile
from brainalign.data.readers.recordings.trial_table import TrialTable
from brainalign.data.readers.source import Source
from brainalign.data.readers.tables import number_column, text_column, tidy_columns
from brainalign.errors import UserError
from brainalign.registry import register
from brainalign.spec import Subject

# As its participants.tsv recommends. The first two have no test block.
EXCLUDED = (1, 6, 18, 23)
# The cap is THINGS-EEG2's, with Cz as the reference in place of Fz.
_CAP = {name.casefold() for name in (*STANDARD_ORDER, "Fz")} - {"cz"}
# Images came every 0.1 s, so onsets that are farther apart than this are in milliseconds.
_MOST_SECONDS_APART = 20


@register
class ThingsEEG1(Recordings):
    """THINGS-EEG1 in BIDS, with the options of a lab's recordings."""

    data_set = "ThingsEEG1"
    folder_name = "things-eeg1"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        fixed = (
            self.reading.columns,
            self.reading.onset_unit != "s",
            self.reading.trials_from != "table",
        )
        if any(fixed):
            raise UserError(
                "ThingsEEG1 knows its tables. Drop --data.columns, .onset_unit and .trials_from."
            )

    def find_subjects(self) -> list[Subject]:
        """Without the excluded ones, unless they are asked for by name."""
        choice = self.subject_choice
        named = set(map(subject_id, [*(choice.subjects or ()), *(choice.test_subjects or ())]))
        there = super().find_subjects()
        if not (found := [who for who in there if who in named or who not in EXCLUDED]):
            raise UserError(
                f"{self.root} has only subjects whom the data set's authors exclude: {there}.\n"
                "Fetch others, or name them in --data.subjects."
            )
        return found

    def treatment(self, source: Source) -> Treatment:
        general, recorded = super().treatment(source), source.sensors()["ch_names"]
        # Two subjects' files have 127 channels, about half of which were not connected.
        if len(recorded) > 2 * len(_CAP):
            on_cap = [name for name in recorded if name.casefold() in _CAP]
            return replace(general, channels=names_in(self.channels, on_cap, source.files[0]))
        return general

    def image_folders(self) -> list[Path]:
        return [self.root / "object_images", *super().image_folders()]

    def table_of(self, file: DataFile) -> TrialTable | None:
        if (table := super().table_of(file)) is None:
            return None
        path, rows = table.path, tidy_columns(table.rows, table.path, ("onset", "stim"))
        onsets = number_column(rows, "onset", path)
        paths = text_column(rows, "stim", path)
        images = paths.map({each: image_id(each) for each in paths.unique()})
        tested = (
            number_column(rows, "isteststim", path) == 1
            if "isteststim" in rows
            else pd.Series(False, rows.index)
        )
        # Fifty whole tables would take gigabytes.
        kept = rows[
            [each.column for each in self.reading.conditions() if each.column in rows]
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
    def _found(self) -> Found:
        if not any(self.root.glob("sub-*")):
            raise UserError(
                f"There is no THINGS-EEG1 in {self.root}.\nFetch it with `brainalign download "
                "things-eeg1`, or name your copy with --data.root."
            )
        return super()._found

    def _labels(self, files: list[TrialFile]) -> dict[TrialFile, pd.DataFrame]:
        """Without the other images of the test concepts, which were among the training trials."""
        labels = super()._labels(files)
        if self.splitting.fold:
            return labels
        tested = self._test_concepts([file.table for file in files])
        for file, each in labels.items():
            unwanted = each["concept"].isin(tested) & (each["split"] == "train")
            file.left_out["test concept in training"] += int(unwanted.sum())
            labels[file] = each[~unwanted].copy()
        return labels

    def _test_concepts(self, tables: list[TrialTable]) -> set[str]:
        tested = {
            name
            for table in tables
            for name in table.rows["concept"][table.rows["split"] == "test"]
        }
        if not tested:
            raise UserError(
                f"{tables[0].path} has no test block. Such a subject can only be trained on: name "
                "another in --data.test_subjects."
            )
        return tested
