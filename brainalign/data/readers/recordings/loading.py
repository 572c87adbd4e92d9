"""Open a lab's files with their tables, and account for each."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from brainalign.data.names import subject_label
from brainalign.data.readers.epochs import open_epochs
from brainalign.data.readers.recordings.events import chosen_marks
from brainalign.data.readers.recordings.finding import DataFile, Found, stem
from brainalign.data.readers.recordings.opening import open_raw
from brainalign.data.readers.recordings.options import Reading
from brainalign.data.readers.recordings.sidecars import trial_table
from brainalign.data.readers.recordings.timeline import Timeline
from brainalign.data.readers.recordings.trial_files import ContinuousFile, EpochsFile, TrialFile
from brainalign.data.readers.recordings.trial_table import TrialTable
from brainalign.data.readers.tables import read_table
from brainalign.errors import UserError, listing


def open_files(
    found: Found, tables: Mapping[DataFile, TrialTable | None], reading: Reading, root: Path
) -> list[TrialFile]:
    """The files of the one task that shows images. Those of others go to `found.skipped`."""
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
    opened = {
        file: (open_epochs if file.is_epochs else open_raw)(file.path) for file in found.files
    }
    return [trial_file(file, signals, tables[file], reading) for file, signals in opened.items()]


def table_of(file: DataFile, reading: Reading, root: Path) -> TrialTable | None:
    path = trial_table(file, reading, root)
    return table_at(path, file, reading) if path else None


def table_at(path: Path, file: DataFile, reading: Reading) -> TrialTable:
    return TrialTable(read_table(path, TrialTable.expected_columns(reading)), path, file, reading)


def trial_file(
    file: DataFile, signals: Any, table: TrialTable | None, reading: Reading, labelled: bool = True
) -> TrialFile:
    """`signals` are MNE's epochs or raw data. Unless `labelled`, the images need not be known."""
    if hasattr(signals, "drop_log"):
        blank = pd.DataFrame(index=range(len(signals)))
        metadata = blank if signals.metadata is None else signals.metadata
        return EpochsFile(file, signals, table or numbered(metadata, file, reading), reading)
    if table is None:
        # Each mark is its own row, and its code names the image.
        codes = chosen_marks(Timeline(signals, file.path), reading)["code"]
        table = numbered(pd.DataFrame({"code": codes, "image": codes}), file, reading)
    return ContinuousFile(file, signals, table, reading, labelled or table.names_images())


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
# Tables that say nothing of trials or channels.
_OTHER_TABLES = re.compile(r"(participants|scans|sessions|electrodes|beh|physio)\.tsv$|^captions\.")


def account(found: Found, read: Sequence[TrialFile], root: Path) -> list[str]:
    """What was read of each subject, what was not and why, and how."""
    by_subject, by_reason = defaultdict(list), defaultdict(list)
    for file in read:
        by_subject[subject_label(file.file.subject or 0)].append(file.file.path.name)
    used = {path for file in read for path in file.paths}
    # A table that belongs to a recording which was passed over is accounted for with that.
    passed_over = {(path.parent, stem(path)) for path in found.skipped}
    loose = [
        path
        for path in found.companions
        if path not in used
        and (path.parent, stem(path)) not in passed_over
        and not _OTHER_TABLES.search(path.name)
    ]
    for path, reason in (found.skipped | dict.fromkeys(loose, "no recording uses it")).items():
        by_reason[reason].append(path.relative_to(root).as_posix())
    if found.other_subjects:
        by_reason["other subjects"] = list(map(subject_label, found.other_subjects))
    return [
        *(f"Read for {who}: {listing(names, _MOST_NAMES)}." for who, names in by_subject.items()),
        *(f"Not read ({why}): {listing(names, _MOST_NAMES)}." for why, names in by_reason.items()),
        *(note for file in read for note in file.notes),
    ]
