"""A continuous recording's trials: from its table, or from its own marks joined to a log."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

import numpy as np
import pandas as pd

from brainalign.data.readers.recordings import triggers
from brainalign.data.readers.recordings.entries import (
    NOT_CHOSEN,
    Entries,
    counted,
    doubts_about_join,
    drop,
    join_in_order,
    logged_codes,
    look_up,
    new_marks,
    plain_code,
)
from brainalign.data.readers.recordings.options import Reading, as_list
from brainalign.data.readers.recordings.spans import is_span, spans_among
from brainalign.data.readers.recordings.timeline import Timeline
from brainalign.data.readers.recordings.trial_table import TrialTable
from brainalign.data.readers.source import Doubt
from brainalign.data.readers.tables import as_numbers, cells, number_column, without_grouping
from brainalign.errors import UserError, listing

# No screen shows images faster, so onsets that are closer are in another unit.
_LEAST_INTERVAL = 0.004
# BrainVision puts this beside the stimulus of each segment.
_SEGMENT_ZERO = "Time 0/"
_FOR_A_BUTTON = (
    "Give a mask of the bits that hold the images' codes, as in --data.trigger_mask 255 for the "
    "lowest eight. If each level is a code of its own, give 65535, which keeps them all."
)
_FOR_A_GLITCH = (
    "If the line bounces or settles slowly, pass over its brief levels, as in "
    "--data.shortest_trigger 0.005 for those under 5 ms. If they are all images, give 0."
)
_UNITS = "If they are not seconds from its start, give --data.onset_unit ms or samples."


@dataclass(frozen=True)
class Events:
    """A recording's trials in time order.

    Attributes:
        entries: All the table's rows and the recording's marks.
        rows: The table's row for each trial.
        samples: The sample of each one's stimulus, from the file's first.
        spans: `onset`, `duration` and `code` of the bad stretches and the breaks.
        notes: What was assumed.
        doubts: Where the files can be read in another way too.
    """

    entries: Entries
    rows: pd.Index
    samples: np.ndarray
    spans: pd.DataFrame
    notes: list[str]
    doubts: list[Doubt]


def find_events(
    timeline: Timeline, table: TrialTable, reading: Reading, with_images: bool, is_bids: bool
) -> Events:
    annotations = timeline.annotations()
    spans = spans_among(annotations, _stimuli(annotations["code"], reading, table))
    notes, doubts = [], []
    if reading.trials_from == "table":
        marks, listed = _rows_as_marks(timeline, table, reading, with_images)
        both = np.concatenate([marks["onset"], listed["onset"]])
        clock = timeline.on_file_clock(both, reading.onsets_from, table.path, is_bids)
        marks["onset"], listed["onset"] = np.split(clock.onsets, [len(marks)])
        spans = pd.concat([spans, listed.dropna()], ignore_index=True)
        notes, doubts = clock.notes, clock.doubts
        late = marks["onset"][marks["onset"] > timeline.duration]
        is_cropped = reading.onsets_from != "auto" and 2 * len(late) < len(marks)
        if len(late) and not (clock.is_moved or doubts or is_cropped):
            raise UserError(
                f"{table.path} has an onset at {late.iloc[0]:g} s, but {timeline.path.name} lasts "
                f"{timeline.duration:g} s.\n{_UNITS} If the recording was cut short or "
                "cropped, give --data.onsets_from file or acquisition."
            )
        drop(marks, marks["onset"].isna(), "cut out of the recording")
    else:
        marks, doubts = marks_of(timeline, reading, table)
        _join(marks, table, timeline, with_images)
    entries = Entries(table, marks, with_images)
    if reading.trials_from != "table":
        doubts += doubts_about_join(entries, table, reading)
    onsets = entries.trials.sort_values()
    samples = (onsets.to_numpy(float) * timeline.rate).round().astype(int)
    if len(repeated := onsets[pd.Index(samples).duplicated()]):
        raise UserError(f"{table.path} has two images at the onset {repeated.iloc[0]:g}.")
    if unusual := spans["code"][~spans["code"].map(is_span)].unique().tolist():
        notes.append(f"These begin with bad, and so mark bad spans: {listing(unusual)}.")
    return Events(entries, onsets.index, samples, spans, notes, doubts)


def marks_of(
    timeline: Timeline, reading: Reading, log: TrialTable | None
) -> tuple[pd.DataFrame, list[Doubt]]:
    """List the marks that `--data.trials_from` names, and drop those that `codes` leave out."""
    if reading.trials_from == "annotations":
        found, doubts = timeline.timely_annotations(), list[Doubt]()
        spans = spans_among(found, _stimuli(found["code"], reading, log))
        marks = new_marks(*(found.drop(spans.index)[name] for name in ("onset", "code")))
    else:
        marks, doubts = _triggers(timeline, reading, log)
    chosen = [code for code in marks["code"].unique() if is_chosen(code, reading)]
    if not chosen:
        raise UserError(
            f"--data.{'codes' if len(marks) else 'trials_from'}: {timeline.path} has no such "
            f"{reading.trials_from}. It has: {listing(marks['code'].unique(), 12) or 'none'}."
        )
    drop(marks, ~marks["code"].isin(chosen), NOT_CHOSEN)
    return marks, doubts


def is_chosen(code: str, reading: Reading) -> bool:
    """Tell whether `--data.codes` takes a code. Without that option, nearly all are taken."""
    if reading.codes is None or reading.codes == []:
        return code != _SEGMENT_ZERO
    return any(_matches(code, pattern) for pattern in as_list(reading.codes))


def _matches(code: str, pattern: str) -> bool:
    if (span := re.fullmatch(r"(\d+)-(\d+)", pattern)) and plain_code(code).isdecimal():
        return int(span[1]) <= int(plain_code(code)) <= int(span[2])
    return plain_code(code) == plain_code(pattern) or fnmatchcase(code, pattern)


def _triggers(
    timeline: Timeline, reading: Reading, log: TrialTable | None
) -> tuple[pd.DataFrame, list[Doubt]]:
    logged = None if log is None else logged_codes(log)
    in_log = None if logged is None else set(logged)

    @cache
    def is_wanted(code: int) -> bool:
        return is_chosen(str(code), reading) and (in_log is None or str(code) in in_log)

    lines, doubts = {}, []
    options = reading.trials_from, reading.trigger_mask, reading.shortest_trigger
    for name, line in timeline.trigger_lines(*options).items():
        # The user may know the codes by the levels that other programs show.
        if not any(map(is_wanted, line["code"].unique())):
            line = line.assign(code=line["as_recorded"], before=0)
        line = triggers.without_returns(line, is_wanted)
        lines[name] = line = line.assign(is_wanted=line["code"].map(is_wanted).astype(bool))
        where = f"In {timeline.path.name}, {name}"
        glitch = triggers.glitch_in(line[line["is_wanted"]], timeline.rate)
        if glitch and reading.shortest_trigger is None:
            doubts.append(Doubt(f"{where} {glitch}.", _FOR_A_GLITCH))
        if reading.trigger_mask is None and (overlap := triggers.overlap_in(line, is_wanted)):
            doubts.append(Doubt(f"{where} {overlap}, as if a button were held.", _FOR_A_BUTTON))
    found = pd.concat(lines, names=["line", None]).reset_index("line")
    found = found.drop_duplicates(["sample", "code"]).sort_values("sample", kind="stable")
    wanted = found[found["is_wanted"]]
    if (together := wanted["sample"].duplicated(keep=False)).any():
        raise UserError(
            f"In {timeline.path.name}, {listing(wanted['line'][together].unique())} change at one "
            "moment, as if each held one bit of a code.\nAdd them up into one channel, or name "
            "the one that marks the images in --data.trials_from."
        )
    if (shared := wanted.groupby("code")["line"].transform("nunique") > 1).any():
        names = wanted["line"][shared].unique()
        finding = f"In {timeline.path.name}, the channels {listing(names)} have codes in common."
        remedy = f"Name the one that marks the images, as in --data.trials_from '{names[0]}'."
        doubts.append(Doubt(finding, remedy))
    marks = new_marks(found["sample"] / timeline.rate, found["code"].astype(str))
    drop(marks, found["sample"] == 0, triggers.ALREADY_ON)
    return marks, doubts


def _stimuli(codes: pd.Series, reading: Reading, table: TrialTable | None) -> set[str]:
    """Find the codes that begin with bad and name what was shown, as a badger's picture does."""
    unclear = {code for code in codes.unique() if code.lower().startswith("bad")}
    named = {code for code in unclear if reading.codes and is_chosen(code, reading)}
    logged = set[str]()
    if unclear and table and table.names_images():
        is_shown = table.values("image") != ""
        named |= unclear.intersection(table.rows[is_shown].astype(str).to_numpy().ravel())
        if table.is_named("code"):
            logged = unclear.intersection(table.values("code")[is_shown])
    return {code for code in named if not is_span(code)} | logged


def _join(marks: pd.DataFrame, log: TrialTable, timeline: Timeline, with_images: bool) -> None:
    if look_up(marks, log, timeline.path.name):
        return
    usable = marks[marks["dropped"] == ""]
    with_first = marks.index[marks["dropped"].isin(["", triggers.ALREADY_ON])]
    if not join_in_order(marks, [usable.index, with_first], log, with_images):
        n_trials = int((log.values("image") != "").sum()) if with_images else len(log.rows)
        raise UserError(
            f"{log.path} has {n_trials:,} trials, and its recording {len(usable):,} marks: "
            f"{counted(usable['code'].map(plain_code))}.\nThey are joined in order, so choose the "
            "same with --data.codes and --data.rows."
        )


def _rows_as_marks(
    timeline: Timeline, table: TrialTable, reading: Reading, with_images: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a mark for each of a table's trials, and the spans that it lists, in seconds."""
    column = table.column("onset")
    if reading.onset_unit != "s":
        typed = table.values("onset")
        table.rows[column] = without_grouping(typed).where(typed != "", table.rows[column])
    unit = {"s": 1, "ms": 1000, "samples": timeline.rate}[reading.onset_unit]
    spans, rows = _table_spans(table), table.rows[table.reasons(with_images) == ""]
    if rows.empty:
        cause = "names no images" if table.chosen().all() else "has no images in --data.rows"
        raise UserError(f"{table.path} {cause}.")
    marks = new_marks(np.full(len(rows), np.nan), [""] * len(rows)).assign(row=rows.index)
    drop(marks, rows.index.isin(spans.index) & (not with_images), "bad span or break")
    # BIDS writes n/a where the moment is not known. A blank is more likely a slip.
    is_blank = rows[column].astype(str).str.strip() == ""
    drop(marks, (cells(rows, column, table.path) == "") & ~is_blank, "without an onset")
    if not (is_timed := (marks["dropped"] == "").to_numpy()).any():
        raise UserError(f"{table.path}: no image has an onset.")
    onsets = number_column(rows[is_timed], column, table.path).to_numpy() / unit
    _check_spacing(onsets, table)
    marks.loc[is_timed, "onset"] = onsets
    return marks, spans.assign(onset=spans["onset"] / unit, duration=spans["duration"] / unit)


def _table_spans(table: TrialTable) -> pd.DataFrame:
    """Find the bad stretches and the breaks that a table lists among its events, in its unit."""
    rows, onsets, found = table.rows, table.values("onset"), []
    has_image = table.values("image") != "" if table.has("image") else onsets != onsets
    for name in rows.columns.intersection(["value", "description", "trial_type"]):
        codes = cells(rows, name, table.path).astype(object)
        stimuli = {code for code in codes[has_image].unique() if not is_span(code)}
        listed = spans_among(pd.DataFrame({"code": codes, "duration": 1.0}), stimuli)
        lengths = (
            cells(rows.loc[listed.index], "duration", table.path) if "duration" in rows else None
        )
        listed["duration"] *= 0 if lengths is None else as_numbers(lengths).fillna(0)
        found.append(listed.assign(onset=as_numbers(onsets[listed.index])))
    none = pd.DataFrame({"onset": [], "duration": [], "code": pd.Series(dtype=object)})
    spans = pd.concat([part for part in found if len(part)] or [none])
    return spans.loc[~spans.index.duplicated(), list(none)].dropna()


def _check_spacing(onsets: np.ndarray, table: TrialTable) -> None:
    gaps = np.diff(np.unique(onsets))
    if len(gaps) and np.median(gaps) < _LEAST_INTERVAL:
        raise UserError(
            f"{table.path}: the onsets would be {np.median(gaps):.2g} s apart. Check "
            "--data.onset_unit, and that they have no thousands separator."
        )
