"""Open a lab's files with their tables, and account for each."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from brainalign.data.names import name_key, subject_label
from brainalign.data.readers.epochs import compensation_of, reading_with_mne
from brainalign.data.readers.recordings.epoch_marks import metadata_as_table
from brainalign.data.readers.recordings.events import marks_of
from brainalign.data.readers.recordings.finding import DataFile, Found, stem
from brainalign.data.readers.recordings.opening import open_epochs, open_raw
from brainalign.data.readers.recordings.options import Reading
from brainalign.data.readers.recordings.sidecars import trial_table
from brainalign.data.readers.recordings.timeline import Timeline
from brainalign.data.readers.recordings.trial_files import ContinuousFile, EpochsFile, TrialFile
from brainalign.data.readers.recordings.trial_table import TrialTable
from brainalign.data.readers.source import Doubt
from brainalign.data.readers.tables import SUFFIXES, read_table
from brainalign.errors import UserError, listing


def open_files(
    found: Found,
    tables: Mapping[DataFile, TrialTable | None],
    reading: Reading,
    root: Path,
    with_trials: Callable[[DataFile, Any, TrialTable | None], TrialFile],
) -> list[TrialFile]:
    """Open the files of the one task that shows images. Those of others go to `found.skipped`."""
    needs_table = reading.trials_from == "table" or reading.table or any(tables.values())

    def shows_images(file: DataFile) -> bool:
        table = tables[file]
        return table.names_images() if table else file.is_epochs or not needs_table

    tasks = sorted({file.task for file in found.files if file.task and shows_images(file)})
    if tasks and reading.task in (None, "all"):
        found.keep(lambda file: file.task in (None, *tasks), "a task without images")
    if reading.task is None and len(tasks) > 1:
        raise UserError(
            f"{root} has several tasks: {listing(tasks, limit=12)}.\nChoose with --data.task "
            f"{tasks[0]}, or name several to pool them: --data.task '[{tasks[0]}, {tasks[1]}]'."
        )
    _check_one_modality(found, reading, root)
    lacking = [f for f in found.files if not tables[f] and (reading.table or not f.is_epochs)]
    if needs_table and lacking:
        raise UserError(
            f"These recordings have no table of trials: {listing((f.path for f in lacking), 12)}.\n"
            "Beside NAME.edf, say, put NAME.csv or NAME_events.tsv with onset and image. Or see "
            "--data.table, --data.trials_from and --data.ignore."
        )
    _check_options_apply(found, reading)
    opened = {file: open_file(file, reading) for file in found.files}
    files = [with_trials(file, signals, tables[file]) for file, signals in opened.items()]
    graded = ((compensation_of(file.info), file.file.path.name) for file in files)
    if len(grades := {grade: name for grade, name in graded if grade is not None}) > 1:
        named = listing(f"{grade} in {name}" for grade, name in grades.items())
        remedy = f"Bring them to one with --data.compensation {max(grades)}."
        for file in files:
            file.doubts.append(Doubt(f"The CTF compensation grades differ: {named}.", remedy))
    return files


def open_file(file: DataFile, reading: Reading) -> Any:
    """Open a file as MNE's epochs or raw data."""
    return open_epochs(file.path) if file.is_epochs else open_raw(file.path, reading.sample_bits)


def table_of(file: DataFile, reading: Reading, root: Path) -> TrialTable | None:
    path = trial_table(file, reading, root)
    if path and file.is_epochs and not reading.table and _names_its_images(file, reading):
        return None  # A table beside such epochs may be about anything.
    return table_at(path, file, reading) if path else None


def _names_its_images(file: DataFile, reading: Reading) -> bool:
    own = metadata_as_table(open_epochs(file.path), file, reading)
    return own.has("image") and not own.is_named("code")


def table_at(path: Path, file: DataFile, reading: Reading) -> TrialTable:
    return TrialTable(read_table(path, TrialTable.expected_columns(reading)), path, file, reading)


def trial_file(
    file: DataFile, signals: Any, table: TrialTable | None, reading: Reading, labelled: bool = True
) -> TrialFile:
    """`signals` are MNE's epochs or raw data. Unless `labelled`, the images need not be known."""
    signals = _compensated(signals, file, reading.compensation)
    if hasattr(signals, "drop_log"):
        return EpochsFile(file, signals, table, reading, labelled)
    if reading.trials_from == "table" and (reading.codes or "code" in reading.columns):
        option = "codes" if reading.codes else "columns"
        raise UserError(f"--data.{option}: a recording's codes need --data.trials_from. Add it.")
    if table is None:
        # Each mark is its own row, and its code names the image.
        marks, _ = marks_of(Timeline(signals, file.path), reading, None)
        codes = marks["code"][marks["dropped"] == ""]
        table = numbered(pd.DataFrame({"code": codes, "image": codes}), file, reading)
    return ContinuousFile(file, signals, table, reading, labelled or table.names_images())


def _compensated(signals: Any, file: DataFile, grade: int | None) -> Any:
    if grade is None or compensation_of(signals.info) == grade:
        return signals
    if not (signals.info["comps"] and hasattr(signals, "apply_gradient_compensation")):
        raise UserError(
            f"{file.path} cannot be brought to the compensation grade {grade}. That needs a "
            "continuous CTF recording with its reference channels."
        )
    with reading_with_mne(file.path, "a CTF recording"):
        return signals.copy().apply_gradient_compensation(grade)


def _check_options_apply(found: Found, reading: Reading) -> None:
    if reading.sample_bits and not any(file.path.suffix.lower() == ".cnt" for file in found.files):
        raise UserError("--data.sample_bits is for Neuroscan's .cnt files. Drop it.")


def numbered(rows: pd.DataFrame, file: DataFile, reading: Reading) -> TrialTable:
    """A table that has no file of its own."""
    return TrialTable(rows.set_axis(range(1, len(rows) + 1)), file.path, file, reading)


def _check_one_modality(found: Found, reading: Reading, root: Path) -> None:
    kinds = sorted({file.modality for file in found.files if file.modality})
    if len(kinds) > 1 and reading.modality is None:
        raise UserError(
            f"{root} has {listing(kinds)} in separate files. "
            f"Choose with --data.modality {kinds[0]}."
        )


_MOST_NAMES = 12
_DESCRIPTIONS = re.compile(
    r"(participants|scans|sessions|electrodes)\.tsv$|\.(json|md)$|^(captions\.|README|CHANGES|LICENSE)"
)


def account(
    found: Found, read: Sequence[TrialFile], images: Iterable[str], root: Path
) -> list[str]:
    """Say what was read of each subject and how, and name every other file with the reason."""
    by_subject, by_reason = defaultdict(list), defaultdict(list)
    for file in read:
        by_subject[subject_label(file.file.subject or 0)].append(file.file.path.name)
    used = {path for file in read for path in file.paths}
    # What belongs to a recording that was passed over is accounted for with that.
    passed_over = {(path.parent, stem(path)) for path in found.skipped}
    loose = [
        path
        for path in found.companions
        if path not in used and (path.parent, stem(path)) not in passed_over
    ]
    for path, reason in (found.skipped | {path: _why_unused(path) for path in loose}).items():
        by_reason[reason].append(path.relative_to(root).as_posix())
    shown = {name_key(image.rpartition("/")[2]) for image in images}
    if pictures := [
        path for path in found.pictures if name_key(path.rpartition("/")[2]) not in shown
    ]:
        by_reason["pictures that no trial shows"] = sorted(pictures)
    if found.other_subjects:
        by_reason["other subjects"] = list(map(subject_label, found.other_subjects))
    return [
        *(f"Read for {who}: {listing(names, _MOST_NAMES)}." for who, names in by_subject.items()),
        *(f"Not read ({why}): {listing(names, _MOST_NAMES)}." for why, names in by_reason.items()),
        *(note for file in read for note in file.notes),
    ]


def _why_unused(path: Path) -> str:
    if _DESCRIPTIONS.search(path.name):
        return "descriptions"
    return "no recording uses it" if path.suffix.lower() in SUFFIXES else "no recording or table"
