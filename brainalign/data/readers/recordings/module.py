"""The DataModule for a lab's own files."""

from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from brainalign.data.module import BrainData
from brainalign.data.names import session_label, subject_label
from brainalign.data.preprocessing.filtering import Filter
from brainalign.data.preprocessing.treatment import Band, Resampling, Treatment, check_cleaning
from brainalign.data.readers.recordings.entities import subject_of
from brainalign.data.readers.recordings.finding import DataFile, Found, find_files
from brainalign.data.readers.recordings.labels import LabImages, complete_labels
from brainalign.data.readers.recordings.loading import account, open_files, table_of
from brainalign.data.readers.recordings.options import Clock, Modality, OnsetUnit, Reading
from brainalign.data.readers.recordings.sources import ContinuousLabFiles, LabFiles
from brainalign.data.readers.recordings.splitting import Splitting
from brainalign.data.readers.recordings.trial_files import ContinuousFile, TrialFile
from brainalign.data.readers.recordings.trial_table import TrialTable
from brainalign.data.readers.source import ONE_SESSION, Source
from brainalign.data.stimuli import Stimuli
from brainalign.errors import UserError, listing
from brainalign.registry import register
from brainalign.spec import Subject

# A folder with this file holds simulated data, however it is read.
SIMULATION_MARKER = "simulation.json"
_TEST_FRACTION = 0.2
# The usual band and rate for visual evoked responses. A higher high-pass would distort them.
_BAND, _RATE = (0.1, 40.0), 250.0


@register
class Recordings(BrainData):
    """A lab's own epochs, or continuous recordings with their trials, in BIDS or any folder.

    Args:
        test_fraction: The share of concepts held out for testing, where no split is given.
        task: The task to read, several to pool, or all. Default: the only one that shows images.
        sessions: The sessions to read. Default: all.
        modality: Which signals to read. Needed if they are in separate files.
        ignore: Files and folders to pass over, as names or patterns such as old/*.
        subject_pattern: A regular expression whose group finds the subject in a name.
        table: A pattern for the tables of trials, beside each recording or under root.
        columns: Which column holds the image, onset, concept, split, category or code. An entry
            may be a template of columns in braces, and split a condition that test rows meet.
        rows: Conditions that a row must meet to be a trial, such as istarget == 0.
        trials_from: Where onsets come from: table, annotations, triggers, or a channel's name.
        codes: The annotations or triggers that are trials, as codes, ranges or patterns.
        onset_unit: The unit of a table's onsets.
        onsets_from: Whether they count from the file's first sample or from the start of the
            acquisition, if the file lacks parts of that. auto goes by the recording's own marks.
        exclude: Channels to leave out. auto takes those whose names or steps show that they are
            not EEG.
        filter: The pass band in Hz, where null leaves a side open. auto is 0.1 to 40 for
            continuous recordings.
        notch: The mains frequency, to take out with its harmonics, or a list of frequencies.
        reference: average, or the channels that become the EEG's reference.
        reject: Drop trials whose peak-to-peak amplitude is greater, in the file's unit, which is
            usually volts. One limit, or one for each type of channel.
        rate: Resample to this many Hz. auto is 250 for continuous recordings that are faster.
        resampling: For continuous recordings. exact keeps a sample at the stimulus, and mne is
            mne.Epochs.resample.
        whiten_by: Whether each session has its own whitening, or each subject one.
        test_sessions: Test on these sessions, and train on the others.
        allow_seen_images: With test_sessions, train and test on all the images. The result is
            then marked as not zero-shot.
        fold: Test on one fold of the concepts: [2, 5] is the second of five. study --folds sets it.
    """

    folder_name = "recordings"

    def __init__(
        self,
        test_fraction: float = _TEST_FRACTION,
        task: list[str | int] | str | int | None = None,
        sessions: list[int | str] | None = None,
        modality: Modality | None = None,
        ignore: list[str] | str | None = None,
        subject_pattern: str | None = None,
        table: str | None = None,
        columns: dict[str, str] | None = None,
        rows: list[str] | str | None = None,
        trials_from: str = "table",
        codes: list[int | str] | None = None,
        onset_unit: OnsetUnit = "s",
        onsets_from: Clock = "auto",
        exclude: list[str] | str | None = "auto",
        filter: tuple[float | None, float | None] | Literal["auto"] | None = "auto",
        notch: float | list[float] | None = None,
        reference: list[str] | str | None = None,
        reject: float | dict[str, float] | None = None,
        rate: float | Literal["auto"] | None = "auto",
        resampling: Resampling = "exact",
        whiten_by: Literal["session", "subject"] = "session",
        test_sessions: list[int | str] | None = None,
        allow_seen_images: bool = False,
        fold: tuple[int, int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(rate=None if rate == "auto" else rate, **kwargs)
        if test_sessions == []:
            raise UserError("--data.test_sessions is empty. Fill it in, or drop it.")
        tested = sorted(set(map(session_label, test_sessions or [])))
        self.splitting = Splitting(test_fraction, fold, tested, allow_seen_images, self.split_seed)
        self.allow_seen_images = allow_seen_images
        sessions = sessions and [*sessions, *(test_sessions or [])]
        check_cleaning(filter, notch, reference, reject)
        self.reading = Reading(
            *(task, sessions, modality, ignore, subject_pattern, table, columns or {}, rows),
            *(trials_from, codes, onset_unit, onsets_from, exclude, self.channels),
        )
        self.filter = filter if filter == "auto" or filter is None else (filter[0], filter[1])
        self.notch, self.reference, self.reject = notch, reference, reject
        self.resampling, self.whiten_by = resampling, whiten_by
        self._usual_rate = rate == "auto"

    @property
    def simulated(self) -> bool:
        return (self.root / SIMULATION_MARKER).is_file()

    def find_subjects(self) -> list[Subject]:
        return list({file.subject: None for file in self._found.files if file.subject is not None})

    def resolved_options(self) -> dict[str, Any]:
        """Files of epochs get no filter and keep their rate, whatever `auto` may come to mean."""
        automatic = {"filter": self.filter == "auto", "rate": self._usual_rate}
        idle = [] if self.has_continuous() else [name for name in automatic if automatic[name]]
        return super().resolved_options() | dict.fromkeys(idle)

    def has_continuous(self) -> bool:
        chosen = {subject for side in self.chosen_subjects() for subject in side}
        return any(file.subject in chosen and not file.is_epochs for file in self._found.files)

    def treatment(self, source: Source) -> Treatment:
        general = replace(super().treatment(source), reference=self.reference, reject=self.reject)
        if not source.continuous:
            return general
        recorded = source.sensors()["sfreq"]
        return replace(
            general,
            filter=self._band(recorded),
            notch=self.notch,
            rate=_RATE if self._usual_rate and recorded > _RATE else self.rate,
            resampling=self.resampling,
        )

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.splitting.test_fraction != _TEST_FRACTION:
            if self.splitting.fold or self.allow_seen_images:
                unused["data.test_fraction"] = "the folds or the sessions give the split. Drop it."
            elif not self.draws_test_set:
                unused["data.test_fraction"] = (
                    "the trials come with a split. Drop it, or that column."
                )
        return unused

    def open(self, subjects: list[Subject]) -> tuple[dict[Subject, Source], Stimuli]:
        found = self._found_of(subjects)
        self._check_applies(found)
        files = open_files(
            found, {file: self.table_of(file) for file in found.files}, self.reading, self.root
        )
        labels = self._labels(files)
        tables = list(labels.values())
        self.draws_test_set = self.splitting.draws(tables)
        assumed = complete_labels(tables, self.draws_test_set) + self.splitting.assign(tables)
        labels = self._in_their_sessions(labels)
        sources = {subject: self._source(subject, labels) for subject in subjects}
        self.reading_notes = account(found, files, self.root) + assumed
        self.reading_notes += [
            f"{subject_label(subject)} {name} has too few training trials for a whitening of its "
            f"own, and gets that of {other}."
            for subject, source in sources.items()
            for name, other in source.whitened_with.items()
            if other != ONE_SESSION
        ]
        return sources, LabImages(tables, [self.images] if self.images else self.image_folders())

    def table_of(self, file: DataFile) -> TrialTable | None:
        return table_of(file, self.reading, self.root)

    @cached_property
    def _found(self) -> Found:
        found = find_files(self.root, self.reading, self.cache_dir)
        if found.files:
            return found
        if found.skipped:
            reasons = (f"{path.name} ({why})" for path, why in found.skipped.items())
            raise UserError(
                f"{self.root} has nothing to read. Passed over: {listing(reasons, 12)}."
            )
        raise UserError(
            f"{self.root} has neither epochs such as sub-01-epo.fif, nor recordings such as "
            "sub-01.edf.\nName their folder: brainalign fit --config hyfi.yaml "
            "--config recordings.yaml --data.root DIR"
        )

    def _found_of(self, subjects: list[Subject]) -> Found:
        """Without what belongs to the other subjects, who are named as not read."""
        there = dict.fromkeys(file.subject for file in self._found.files)
        others = [subject for subject in there if subject is not None and subject not in subjects]

        def concerns(path: Path) -> bool:
            try:
                return subject_of(path, self.root, self.reading.subject_pattern) not in others
            except UserError:
                return True

        whole = self._found
        return Found(
            [file for file in whole.files if file.subject in subjects],
            {path: why for path, why in whole.skipped.items() if concerns(path)},
            list(filter(concerns, whole.companions)),
            others,
        )

    def _check_applies(self, found: Found) -> None:
        """Refuse the options that only a continuous recording can be given."""
        reading = self.reading
        filters = {"filter": self.filter not in ("auto", None), "notch": self.notch}
        for_onsets = {
            "trials_from": reading.trials_from != "table",
            "onset_unit": reading.onset_unit != "s",
            "onsets_from": reading.onsets_from == "acquisition",
            "columns": "onset" in reading.columns,
        }
        epochs = [file.path for file in found.files if file.is_epochs]
        for option in (name for name in filters if filters[name] and epochs):
            raise UserError(
                f"--data.{option}: {epochs[0]} is already cut into epochs, whose edges a filter "
                "would spoil.\nGive the continuous recording, or drop the option."
            )
        for option in (name for name in for_onsets if for_onsets[name]):
            if len(epochs) == len(found.files):
                raise UserError(f"--data.{option}: epochs need no onsets. Drop it.")

    def _labels(self, files: list[TrialFile]) -> dict[TrialFile, pd.DataFrame]:
        """Each file's labels and sessions, for the trials of the sessions that were chosen."""
        found, wanted = {}, set(map(session_label, self.reading.sessions or []))
        seen: set[str] = set()
        for file in files:
            labels = file.table.labels(file.rows).assign(session=file.sessions())
            seen.update(labels["session"])
            chosen = labels["session"].isin(wanted or seen)
            file.left_out["in another session"] += int((~chosen).sum())
            if chosen.any():
                found[file] = labels[chosen].copy()
        there = {file.session for file in self._found.files} | seen
        if missing := sorted(wanted - there):
            raise UserError(f"--data.sessions: {self.root} has no {listing(missing)}.")
        if not found:
            raise UserError(f"{self.root}: no trials are left by --data.rows and --data.sessions.")
        return found

    def _in_their_sessions(
        self, labels: dict[TrialFile, pd.DataFrame]
    ) -> dict[TrialFile, pd.DataFrame]:
        """Without the trials of test concepts in the sessions that are trained on."""
        if not (tested := self.splitting.test_sessions):
            return labels
        there = {session for each in labels.values() for session in each["session"]}
        if missing := [name for name in tested if name not in there]:
            raise UserError(f"--data.test_sessions: {self.root} has no {listing(missing)}.")
        if there <= set(tested):
            raise UserError("--data.test_sessions leaves no session to train on.")
        kept = {}
        for file, each in labels.items():
            early = (each["split"] == "test") & ~each["session"].isin(tested)
            file.left_out["of a test concept in a training session"] += int(early.sum())
            kept[file] = each[~early]
        return kept

    def _source(self, subject: Subject, labels: dict[TrialFile, pd.DataFrame]) -> Source:
        files = [file for file in labels if file.file.subject == subject]
        if not files:
            raise UserError(
                f"{self.root} has no trials with images for {subject_label(subject)}. "
                "Choose the others with --data.subjects."
            )
        continuous = [file for file in files if isinstance(file, ContinuousFile)]
        band = self._band(continuous[0].rate) if continuous else None
        for file in continuous:
            if band or self.notch:
                apply = Filter(band, self.notch, file.rate, file.file.path)
                file.clean(apply, self.cache_dir, keep=True)
        kind = ContinuousLabFiles if continuous else LabFiles
        settings = [asdict(self.reading), [sorted(file.left_out.items()) for file in files]]
        by_session = self.whiten_by == "session" and self.whitening != "none"
        return kind(
            files,
            [labels[file] for file in files],
            by_session,
            settings,
            self.splitting.test_sessions,
        )

    def _band(self, rate: float) -> Band | None:
        if self.filter != "auto":
            return self.filter if self.filter and any(self.filter) else None
        # The low-pass ends a quarter above its edge, which must be below half the rate.
        return _BAND if rate >= 2.5 * _BAND[1] else (_BAND[0], None)
