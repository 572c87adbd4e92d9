"""A file's epochs as marks, joined to their metadata or to a log."""

from typing import Any

import numpy as np
import pandas as pd

from brainalign.data.preprocessing.treatment import REJECTED
from brainalign.data.readers.recordings.entries import (
    NOT_CHOSEN,
    drop,
    join_in_order,
    logged_codes,
    look_up,
    new_marks,
    plain_code,
)
from brainalign.data.readers.recordings.events import is_chosen
from brainalign.data.readers.recordings.finding import DataFile
from brainalign.data.readers.recordings.options import Reading
from brainalign.data.readers.recordings.trial_table import TrialTable
from brainalign.errors import UserError

BEYOND = "beyond the recording"
_IGNORED = "IGNORED"


def metadata_as_table(epochs: Any, file: DataFile, reading: Reading) -> TrialTable:
    """Make a table of the epochs' metadata, with the name of each one's event as `code`."""
    rows = pd.DataFrame(index=range(len(epochs))) if epochs.metadata is None else epochs.metadata
    table = TrialTable(rows.set_axis(range(1, len(rows) + 1)), file.path, file, reading)
    if "code" not in table.rows:
        table.rows["code"] = _event_names(epochs)
    return table


def marks_of_epochs(
    epochs: Any, table: TrialTable, reading: Reading, with_images: bool, is_own: bool
) -> pd.DataFrame:
    """Make a mark for each event that was cut or dropped, with the `position` of its epoch.

    Args:
        is_own: Whether the table is the epochs' metadata, and not a log.
    """
    marks = new_marks(np.full(len(epochs.drop_log), np.nan), [""] * len(epochs.drop_log))
    marks["dropped"], marks["position"] = _reasons(epochs), -1
    kept = pd.Index(epochs.selection + 1)
    if kept.has_duplicates:  # Epochs may have been picked twice.
        marks = new_marks(np.full(len(kept), np.nan), [""] * len(kept))
        kept = marks.index
    marks.loc[kept, "position"] = np.arange(len(kept))
    marks.loc[kept, "code"] = _codes(epochs, table, reading)
    chosen = [code for code in marks["code"].unique() if is_chosen(code, reading)]
    drop(marks, ~marks["code"].isin(chosen), NOT_CHOSEN)
    if is_own:
        marks.loc[kept, "row"] = table.rows.index
    elif not look_up(marks, table, "the epochs"):
        _join(marks, kept, table, with_images)
    # A log may describe events that were never meant to be epochs of this file.
    marks = marks[(marks["dropped"] != _IGNORED) | (marks["row"] > 0)]
    return marks.replace({"dropped": {_IGNORED: "not among the epochs"}})


def _join(marks: pd.DataFrame, kept: pd.Index, log: TrialTable, with_images: bool) -> None:
    if not kept.is_monotonic_increasing:
        raise UserError(
            f"{log.path} may follow the epochs as they were recorded, or as they have since been "
            "sorted.\nPut its columns into the epochs' metadata before sorting them, or list "
            "each code once and name that column, as in --data.columns '{code: COLUMN}'."
        )
    usable = marks.index[marks["dropped"] == ""]
    were_cut = marks.index[
        (marks["dropped"] == "") | ((marks["code"] == "") & (marks["dropped"] != _IGNORED))
    ]
    if not join_in_order(marks, [marks.index, were_cut, kept, usable], log, with_images):
        before = f", or {len(were_cut):,} before cleaning" * (len(were_cut) > len(usable))
        raise UserError(
            f"{log.path} has {len(log.rows):,} rows, and there are {len(usable):,} epochs{before}. "
            "They must match row for row.\nChoose the same with --data.rows and --data.codes."
        )


def _codes(epochs: Any, table: TrialTable, reading: Reading) -> list[str]:
    """Return the events' names, or their numbers if those are what the user knows them by."""
    names, logged = _event_names(epochs), logged_codes(table) if table.has("code") else None
    known = None if logged is None else set(logged)
    is_known = (
        is_chosen(name, reading) and (known is None or plain_code(name) in known)
        for name in set(names)
    )
    return names if any(is_known) else list(map(str, epochs.events[:, 2]))


def _event_names(epochs: Any) -> list[str]:
    name_of = {number: name for name, number in epochs.event_id.items()}
    return [name_of.get(number, str(number)) for number in epochs.events[:, 2]]


def _reasons(epochs: Any) -> list[str]:
    """List MNE's first reason for each event, which for too large a signal is a channel's name."""
    names = dict.fromkeys(epochs.ch_names, REJECTED)
    names |= {"USER": "dropped by hand", "NO_DATA": BEYOND, "TOO_SHORT": BEYOND}
    firsts = (_IGNORED if _IGNORED in log else next(iter(log), "") for log in epochs.drop_log)
    return [names.get(reason, reason) for reason in firsts]
