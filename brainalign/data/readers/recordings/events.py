"""A continuous recording's trials: from its table, or from its own marks joined to a log."""

import re
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from brainalign.data.readers.recordings.options import Reading, as_list
from brainalign.data.readers.recordings.timeline import BAD, BREAK, Timeline, is_among
from brainalign.data.readers.recordings.trial_table import TrialTable
from brainalign.data.readers.tables import as_numbers, cells, number_column, without_grouping
from brainalign.errors import UserError, listing

# No screen shows images faster, so onsets that are closer are in another unit.
_LEAST_INTERVAL = 0.004
_UNITS = "If they are not seconds from its start, give --data.onset_unit ms or samples."


@dataclass(frozen=True)
class Events:
    """A recording's trials in time order.

    Attributes:
        rows: The table's row for each.
        samples: The sample of each one's stimulus, from the file's first.
        spans: `onset`, `duration` and `code` of the bad stretches and the breaks.
        left_out: The other rows and marks, by reason.
        notes: What was assumed.
    """

    rows: pd.Index
    samples: np.ndarray
    spans: pd.DataFrame
    left_out: Counter[str]
    notes: list[str]


def find_events(
    timeline: Timeline, table: TrialTable, reading: Reading, with_images: bool, is_bids: bool
) -> Events:
    left_out: Counter[str] = Counter()
    marks, notes, rate = timeline.annotations(), [], timeline.raw.info["sfreq"]
    spans = marks[is_among(marks["code"], BAD) | is_among(marks["code"], BREAK)]
    # EEGLAB gives a boundary the length of what was cut out, and none of that is in the file.
    spans = spans.assign(duration=spans["duration"].where(spans["code"] != "boundary", 0))
    if reading.trials_from == "table":
        if reading.onset_unit != "s":
            typed, column = table.values("onset"), table.column("onset")
            table.rows[column] = without_grouping(typed).where(typed != "", table.rows[column])
        unit = {"s": 1, "ms": 1000, "samples": rate}[reading.onset_unit]
        onsets, listed = _table_onsets(table, with_images, left_out) / unit, _table_spans(table)
        both = np.concatenate([onsets, listed["onset"] / unit])
        _check_spacing(onsets, table)
        both, moved = timeline.on_file_clock(both, reading.onsets_from, table.path, is_bids)
        onsets = pd.Series(both[: len(onsets)], onsets.index)
        listed = listed.assign(onset=both[len(onsets) :], duration=listed["duration"] / unit)
        spans = pd.concat([spans, listed.dropna()], ignore_index=True)
        if moved:
            notes.append("Onsets count from the start of the acquisition, and not of the file.")
        elif timeline.raw.first_samp and not is_bids:
            notes.append("Onsets count from the file's first sample, and not the acquisition's.")
        if not moved and len(late := onsets[onsets > timeline.duration]):
            raise UserError(
                f"{table.path} has an onset at {late.iloc[0]:g} s, but {timeline.path.name} lasts "
                f"{timeline.duration:g} s.\n{_UNITS} Or is the recording cut short?"
            )
        left_out["cut out of the recording"] += int(onsets.isna().sum())
    else:
        onsets = _joined(chosen_marks(timeline, reading), table, reading, with_images, left_out)
    onsets = onsets.dropna().sort_values()
    samples = (onsets.to_numpy(float) * rate).round().astype(int)
    if len(repeated := onsets[pd.Index(samples).duplicated()]):
        raise UserError(f"{table.path} has two images at the onset {repeated.iloc[0]:g}.")
    return Events(onsets.index, samples, spans, left_out, notes)


def chosen_marks(timeline: Timeline, reading: Reading) -> pd.DataFrame:
    """`onset` and `code` of the marks that `--data.trials_from` and `--data.codes` ask for."""
    marks = timeline.events(reading.trials_from)
    patterns, there = as_list(reading.codes or "*"), marks["code"].unique()
    wanted = [code for code in there if any(_matches(code, pattern) for pattern in patterns)]
    if not wanted:
        raise UserError(
            f"--data.{'codes' if len(there) else 'trials_from'}: {timeline.path} has no such "
            f"{reading.trials_from}. It has: {listing(there, limit=12) or 'none'}."
        )
    return marks[marks["code"].isin(wanted)].reset_index(drop=True)


def plain_code(code: str) -> str:
    """BrainVision's `Stimulus/S  7` and a log's `7.0` are the code 7."""
    match = re.fullmatch(r"(?:Stimulus/)?(?:S\s*)?(\d+)(?:\.0)?", code)
    return str(int(match[1])) if match else code


def _matches(code: str, pattern: str) -> bool:
    if (span := re.fullmatch(r"(\d+)-(\d+)", pattern)) and plain_code(code).isdecimal():
        return int(span[1]) <= int(plain_code(code)) <= int(span[2])
    return plain_code(code) == plain_code(pattern) or fnmatchcase(code, pattern)


def _table_onsets(table: TrialTable, with_images: bool, left_out: Counter[str]) -> pd.Series:
    column = table.column("onset")
    rows = table.rows[table.trials(with_images, left_out)]
    if not with_images:
        rows = rows.drop(_table_spans(table).index, errors="ignore")
    if rows.empty:
        cause = "names no images" if table.chosen().all() else "has no images in --data.rows"
        raise UserError(f"{table.path} {cause}.")
    # BIDS writes n/a where the moment is not known. A blank is more likely a slip.
    unknown = (cells(rows, column, table.path) == "") & (rows[column].astype(str).str.strip() != "")
    left_out["without an onset"] += int(unknown.sum())
    if unknown.all():
        raise UserError(f"{table.path}: no image has an onset.")
    return number_column(rows[~unknown], column, table.path)


def _table_spans(table: TrialTable) -> pd.DataFrame:
    """The bad stretches and the breaks that a table lists among its events, in its own unit."""
    codes = pd.Series("", table.rows.index, dtype=object)
    for name in ("value", "description", "trial_type"):
        if name in table.rows:
            said = cells(table.rows, name, table.path).astype(object)
            codes = said.where(is_among(said, BAD) | is_among(said, BREAK), codes)
    rows = table.rows[codes != ""]
    onsets = as_numbers(cells(rows, table.column("onset"), table.path))
    lengths = as_numbers(cells(rows, "duration", table.path)) if "duration" in rows else 0 * onsets
    lengths = lengths.fillna(0).where(codes[rows.index] != "boundary", 0)
    return pd.DataFrame({"onset": onsets, "duration": lengths, "code": codes[rows.index]}).dropna()


def _check_spacing(onsets: pd.Series, table: TrialTable) -> None:
    gaps = np.diff(np.unique(onsets))
    if len(gaps) and np.median(gaps) < _LEAST_INTERVAL:
        raise UserError(
            f"{table.path}: the onsets would be {np.median(gaps):.2g} s apart. Check "
            "--data.onset_unit, and that they have no thousands separator."
        )


def _joined(
    marks: pd.DataFrame,
    log: TrialTable,
    reading: Reading,
    with_images: bool,
    left_out: Counter[str],
) -> pd.Series:
    """The onsets by the log's rows: in their order, or else looked up by their codes."""
    rows, codes = log.rows.index, marks["code"].map(plain_code)
    logged = log.values("code").map(plain_code) if "code" in reading.columns else None
    if logged is not None:
        known = codes.isin(logged)
        left_out["mark that is not in the log"] += int((~known).sum())
        marks, codes, rows = marks[known], codes[known], rows[logged != ""]
        if known.any() and logged[rows].is_unique:
            # A list of what each code stands for gets a row for each time that it was shown.
            found = pd.Series(rows, logged[rows])[codes]
            log.rows = log.rows.loc[found].set_axis(range(1, len(found) + 1))
            onsets = marks["onset"].set_axis(log.rows.index)
            return onsets[log.trials(with_images, left_out)]
    trials = log.trials(with_images, left_out)
    shown = rows[log.values("image")[rows] != ""] if with_images else rows
    matching = next(
        (each for each in (rows, shown, rows[trials[rows]]) if len(each) == len(marks)), None
    )
    if matching is None:
        counts = (f"{count:,} of {code}" for code, count in codes.value_counts().items())
        raise UserError(
            f"{log.path} has {len(shown):,} trials, and its recording {len(marks):,} marks: "
            f"{listing(counts, limit=8)}.\nThey are joined in order, so choose the same with "
            "--data.codes and --data.rows."
        )
    if logged is not None and len(
        wrong := matching[logged[matching].to_numpy() != codes.to_numpy()]
    ):
        raise UserError(f"{log.path}: from row {wrong[0]} on, its codes are not the recording's.")
    return marks["onset"].set_axis(matching)[trials[matching]]
