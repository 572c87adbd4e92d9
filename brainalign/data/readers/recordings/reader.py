"""The reader of a lab's folder."""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from brainalign.data.names import session_label, subject_label
from brainalign.data.preprocessing.filtering import Filter
from brainalign.data.preprocessing.treatment import CONTINUOUS_BASELINE, Band, Treatment
from brainalign.data.readers.conversions import how_to_convert, what_it_is
from brainalign.data.readers.reader import OpenFiles, Places, Reader
from brainalign.data.readers.recordings.entities import subject_of
from brainalign.data.readers.recordings.finding import DataFile, Found, find_files
from brainalign.data.readers.recordings.labels import LabImages, complete_labels
from brainalign.data.readers.recordings.loading import account, open_files, table_of, trial_file
from brainalign.data.readers.recordings.options import Cleaning, Reading
from brainalign.data.readers.recordings.sources import ContinuousLabFiles, LabelledFile, LabFiles
from brainalign.data.readers.recordings.trial_files import ContinuousFile, TrialFile
from brainalign.data.readers.recordings.trial_table import TrialTable
from brainalign.data.readers.source import Source
from brainalign.errors import UserError, counted_reasons, listing
from brainalign.spec import Subject

# A folder with this file holds simulated data, however it is read.
SIMULATION_MARKER = "simulation.json"
# The usual band and rate for visual evoked responses. A higher high-pass would distort them.
_BAND, _RATE = (0.1, 40.0), 250.0


class LabReader(Reader):
    """Reads epochs, or continuous recordings with their trials, in BIDS or any folder."""

    def __init__(self, places: Places, reading: Reading, cleaning: Cleaning) -> None:
        super().__init__(places)
        self.reading, self.cleaning = reading, cleaning

    def find_subjects(self) -> list[Subject]:
        return list({file.subject: None for file in self.found.files if file.subject is not None})

    def has_continuous(self, subjects: list[Subject]) -> bool:
        """Tell whether any of these subjects has a continuous recording."""
        return any(file.subject in subjects and not file.is_epochs for file in self.found.files)

    def open(self, subjects: list[Subject]) -> OpenFiles:
        found, root = self.found_for(subjects), self.places.root
        self._check_options_apply(found)
        tables = {file: self.table_of(file) for file in found.files}
        files = open_files(found, tables, self.reading, root, self.trial_file)
        labels = self.labels_of(files)
        notes, images_are_concepts = complete_labels(list(labels.values()))
        sources = {subject: self._source(subject, labels) for subject in subjects}
        folders = [self.places.images] if self.places.images else self.image_folders()
        stimuli = LabImages(list(labels.values()), folders)
        shown = {image for table in labels.values() for image in table["image"].unique()}
        notes = account(found, files, shown, root) + notes
        return OpenFiles(sources, stimuli, notes, images_are_concepts)

    def trial_file(self, file: DataFile, signals: Any, table: TrialTable | None) -> TrialFile:
        """Find the trials in a file that MNE has opened."""
        return trial_file(file, signals, table, self.reading)

    def adjusted(self, treatment: Treatment, source: Source) -> Treatment:
        if not isinstance(source, ContinuousLabFiles):
            return treatment
        recorded_rate = source.sensors()["sfreq"]
        if segment := source.segment_span():
            start = max(segment[0], CONTINUOUS_BASELINE[0])
            if treatment.baseline == CONTINUOUS_BASELINE:
                treatment = replace(treatment, baseline=(start, 0.0) if start < 0 else None)
            treatment = replace(treatment, window=treatment.window or segment)
        return replace(
            treatment,
            filter=self._band(recorded_rate, bool(segment)),
            notch=self.cleaning.notch,
            rate=self._rate(recorded_rate),
            resampling=self.cleaning.resampling,
        )

    @cached_property
    def found(self) -> Found:
        """The data files in the folder, and those that are passed over."""
        root = self.places.root
        found = find_files(root, self.reading, self.places.cache_dir)
        if found.files:
            return found
        others = dict.fromkeys(found.companions, "") | found.skipped
        named = (
            f"{path.name} ({why or what_it_is(path) or 'unknown'})" for path, why in others.items()
        )
        convertible = [path for path in found.companions if what_it_is(path)]
        if convertible:
            # Of an array and its table of trials, the array is the larger.
            remedy = how_to_convert(max(convertible, key=lambda path: path.stat().st_size))
        else:
            remedy = (
                "Name their folder: brainalign fit --config hyfi.yaml --config recordings.yaml "
                "--data.root DIR"
            )
        raise UserError(
            f"{root} has neither epochs such as sub-01-epo.fif, nor recordings such as sub-01.edf."
            + f" Passed over: {listing(named, 12)}." * bool(others)
            + f"\n{remedy}"
        )

    def found_for(self, subjects: list[Subject]) -> Found:
        """Return what the folder holds of these subjects. The others are named as not read."""
        whole = self.found
        there = dict.fromkeys(file.subject for file in whole.files)
        others = [subject for subject in there if subject is not None and subject not in subjects]

        def concerns_them(path: Path) -> bool:
            try:
                owner = subject_of(path, self.places.root, self.reading.subject_pattern)
            except UserError:
                return True
            return owner not in others

        return Found(
            [file for file in whole.files if file.subject in subjects],
            {path: why for path, why in whole.skipped.items() if concerns_them(path)},
            list(filter(concerns_them, whole.companions)),
            others,
            whole.pictures,
        )

    def table_of(self, file: DataFile) -> TrialTable | None:
        """Read the table that lists a file's trials, if it has one."""
        return table_of(file, self.reading, self.places.root)

    def labels_of(self, files: list[TrialFile]) -> dict[TrialFile, pd.DataFrame]:
        """Return each file's labels and sessions, for the trials of the chosen sessions."""
        labels_of_file, wanted = {}, set(map(session_label, self.reading.sessions or []))
        seen: set[str] = set()
        for file in files:
            labels = file.table.labels(file.rows).assign(session=file.sessions())
            seen.update(labels["session"])
            chosen = labels["session"].isin(wanted or seen)
            if chosen.any():
                labels_of_file[file] = labels[chosen].copy()
        root, there = self.places.root, {file.session for file in self.found.files} | seen
        if missing := sorted(wanted - there):
            raise UserError(f"--data.sessions: {root} has no {listing(missing)}.")
        if not labels_of_file:
            counts = sum((file.entries.left_out for file in files), Counter[str]())
            counts["in another session"] = sum(len(file.rows) for file in files)
            raise UserError(f"{root}: no trials are left. Left out: {counted_reasons(counts)}.")
        return labels_of_file

    def name_of(self, file: DataFile) -> str:
        """Name a file for the table of trials."""
        return file.path.relative_to(self.places.root).as_posix()

    def _check_options_apply(self, found: Found) -> None:
        """Refuse the options that only a continuous recording can be given."""
        reading, cleaning = self.reading, self.cleaning
        filters = {"filter": cleaning.band not in ("auto", None), "notch": cleaning.notch}
        for_onsets = {
            "trials_from": reading.trials_from != "table",
            "onset_unit": reading.onset_unit != "s",
            "onsets_from": reading.onsets_from == "acquisition",
            "columns": "onset" in reading.columns,
        }
        epochs = [file.path for file in found.files if file.is_epochs]
        for option, is_given in filters.items():
            if is_given and epochs:
                raise UserError(
                    f"--data.{option}: {epochs[0]} is already cut into epochs, whose edges a "
                    "filter would spoil.\nGive the continuous recording, or drop the option."
                )
        for option, is_given in for_onsets.items():
            if is_given and len(epochs) == len(found.files):
                raise UserError(f"--data.{option}: epochs need no onsets. Drop it.")

    def _source(self, subject: Subject, labels: dict[TrialFile, pd.DataFrame]) -> Source:
        files = [file for file in labels if file.file.subject == subject]
        if not files:
            raise UserError(
                f"{self.places.root} has no trials with images for {subject_label(subject)}. "
                "Choose the others with --data.subjects."
            )
        continuous = [file for file in files if isinstance(file, ContinuousFile)]
        for file in continuous:
            first = continuous[0]
            band = self._band(first.rate, bool(first.segment_span()))
            if band or self.cleaning.notch:
                apply = Filter(band, self.cleaning.notch, file.rate, file.file.path)
                file.clean(apply, self.places.cache_dir, keep=True)
            if self.cleaning.resampling == "exact" and (rate := self._rate(first.rate)):
                file.prepare_for_rate(rate)
        by_name = {self.name_of(file.file): LabelledFile(file, labels[file]) for file in files}
        return (ContinuousLabFiles if continuous else LabFiles)(by_name, self.reading)

    def _rate(self, recorded: float) -> float | None:
        usual = _RATE if recorded > _RATE else None
        return usual if self.cleaning.rate == "auto" else self.cleaning.rate

    def _band(self, rate: float, is_segmented: bool) -> Band | None:
        band = self.cleaning.band
        if band != "auto":
            return band if band and any(band) else None
        if is_segmented:
            return None
        # The low-pass ends a quarter above its edge, which must be below half the rate.
        return _BAND if rate >= 2.5 * _BAND[1] else (_BAND[0], None)
