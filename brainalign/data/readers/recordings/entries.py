"""A file's rows and marks, joined. Each is a trial or has a reason why not, and none gets lost.

A table of marks has a number from 1 as its index, and these columns:

    onset    The seconds from the file's first sample, or NaN.
    code     What the recording says there.
    dropped  Why it is no trial, or empty.
    row      The table's row that it belongs to, or 0.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from brainalign.data.readers.recordings.options import Reading
from brainalign.data.readers.recordings.trial_table import TrialTable
from brainalign.data.readers.source import Doubt
from brainalign.errors import UserError, listing

NOT_IN_LOG = "mark that is not in the log"
NOT_CHOSEN = "mark that --data.codes does not choose"
NEVER_SHOWN = "in the log but not among the marks"


class Entries:
    """Every row of a table, and every mark that has none.

    Args:
        marks: As this module describes them.
        with_images: Whether a row needs an image to be a trial.

    Attributes:
        trials: The `onset` of each trial, by its row, in the order of the marks.
        unmarked_rows: The rows that were passed over in joining, and so have no mark.
        others: The `origin` (rows, marks or codes), `number`, `onset` and `dropped` of the rest.
    """

    def __init__(self, table: TrialTable, marks: pd.DataFrame, with_images: bool) -> None:
        of_row = marks[marks["row"] > 0].set_index("row")
        reasons = of_row["dropped"].reindex(table.rows.index)
        reasons = reasons.where(reasons.fillna("") != "", table.reasons(with_images))
        reasons[(reasons == "") & ~reasons.index.isin(of_row.index)] = "row without a mark"
        rows = pd.DataFrame({"onset": of_row["onset"].reindex(reasons.index), "dropped": reasons})
        self.trials = of_row["onset"][reasons[of_row.index] == ""]
        self.unmarked_rows = table.rows.index.difference(of_row.index)
        others = {
            "rows": rows[reasons != ""],
            "marks": marks.loc[marks["row"] == 0, ["onset", "dropped"]],
            "codes": pd.DataFrame({"onset": np.nan, "dropped": NEVER_SHOWN}, table.unused_rows),
        }
        filled = {origin: part for origin, part in others.items() if len(part) or origin == "rows"}
        self.others = pd.concat(filled, names=["origin", "number"]).reset_index()

    @property
    def left_out(self) -> Counter[str]:
        return Counter(self.others["dropped"].tolist())


def new_marks(onsets: object, codes: Sequence[str] | pd.Series) -> pd.DataFrame:
    """Make a table of marks that are neither dropped nor joined yet."""
    marks = pd.DataFrame({"code": pd.Series(list(codes), dtype=object), "dropped": "", "row": 0})
    marks = marks.assign(onset=np.asarray(onsets, float)).astype({"dropped": object})
    return marks.set_axis(range(1, len(marks) + 1))


def drop(marks: pd.DataFrame, is_dropped: object, reason: str) -> None:
    """Give a reason to those of some marks (marks,) that have none yet."""
    marks.loc[np.asarray(is_dropped, bool) & (marks["dropped"] == ""), "dropped"] = reason


def plain_code(code: str) -> str:
    """Return a code's number, which for BrainVision's `Stimulus/S  7` and a log's `7.0` is 7."""
    match = re.fullmatch(r"(?:Stimulus/)?(?:S\s*)?(\d+)(?:\.0)?", code)
    return str(int(match[1])) if match else code


def logged_codes(log: TrialTable) -> pd.Series | None:
    """Return the code in each row of a log, if a column is named for that."""
    return log.values("code").map(plain_code) if log.is_named("code") else None


def look_up(marks: pd.DataFrame, log: TrialTable, where: object) -> bool:
    """Drop the marks whose code the log lacks, and join the others if it has each code once."""
    if (logged := logged_codes(log)) is None:
        return False
    codes, logged = marks["code"].map(plain_code), logged[logged != ""]
    candidates = codes[marks["dropped"] == ""]
    drop(marks, ~codes.isin(logged), NOT_IN_LOG)
    if not (is_used := marks["dropped"] == "").any():
        raise UserError(
            f"{log.path} has none of the codes in {where}. The table has "
            f"{listing(logged.unique())}, and the recording {counted(candidates) or 'none'}.\n"
            "If some of a trigger's bits mean something else, leave them out with "
            "--data.trigger_mask."
        )
    if logged.is_unique:
        log.repeat_rows(pd.Series(logged.index, logged)[codes[is_used]].tolist())
        marks.loc[is_used, "row"] = log.rows.index
    return logged.is_unique


def join_in_order(
    marks: pd.DataFrame, choices: Sequence[pd.Index], log: TrialTable, with_images: bool
) -> bool:
    """Give marks the log's rows, one after another, if some of each are equally many.

    Args:
        choices: The sets of marks that the log may be about, the likeliest first.
    """
    logged = logged_codes(log)
    rows = log.rows.index if logged is None else logged.index[logged != ""]
    shown = rows[log.values("image")[rows] != ""] if with_images else rows
    for some_rows in rows, shown, rows[log.reasons(with_images)[rows] == ""]:
        for numbers in (numbers for numbers in choices if len(numbers) == len(some_rows)):
            codes = marks["code"][numbers].map(plain_code).to_numpy()
            if logged is not None and len(
                wrong := some_rows[(logged[some_rows] != codes) & (codes != "")]
            ):
                raise UserError(
                    f"{log.path}: from row {wrong[0]} on, its codes are not the recording's."
                )
            marks.loc[numbers, "row"] = some_rows
            return True
    return False


def doubts_about_join(entries: Entries, log: TrialTable, reading: Reading) -> list[Doubt]:
    """Doubt a join in order that passes over images' rows, and rests on two counts alone."""
    # Marks that `--data.codes` leaves out account for the rows that `--data.rows` does.
    if reading.codes or log.is_named("code") or not (len(entries.trials) and log.has("image")):
        return []
    rows, joined = entries.unmarked_rows, entries.trials.index
    rows = rows[(log.values("image")[rows] != "") & (joined.min() < rows) & (rows < joined.max())]
    finding = (
        f"{log.path.name} fits its signals only without the rows {listing(rows)}, which name "
        "images. If other trials are the missing ones, the labels are shifted."
    )
    remedy = (
        "Name the log's column of codes, as in --data.columns '{code: COLUMN}'. If the signals "
        "lack just those rows, confirm it by giving the other rows' codes in --data.codes."
    )
    return [Doubt(finding, remedy)] if len(rows) else []


def counted(codes: pd.Series) -> str:
    """Say how often each code comes, as in "120 x 7, 3 x 255"."""
    return listing((f"{count:,} x {code}" for code, count in codes.value_counts().items()), 8)
