"""Which of a file's channels hold brain signals, whatever its format calls them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from brainalign.data.readers.epochs import data_kinds
from brainalign.data.readers.recordings.options import Reading, as_list
from brainalign.data.readers.source import Trials
from brainalign.data.readers.tables import cells, keywords, read_table, text_column, tidy_columns
from brainalign.errors import UserError, listing

_BY_NAME = "Electrodes whose type is wrong are used if you name them in --data.channels."
_ELECTRODES = ("eeg", "seeg", "ecog", "dbs")
_MODALITIES = {"eeg": ("eeg", "csd"), "meg": ("mag", "grad"), "ieeg": ("seeg", "ecog", "dbs")}
# Words in the names of eye, heart, muscle, trigger and device channels.
_NOT_BRAIN = re.compile(
    r"[a-z]{0,2}(eog|ecg|ekg|emg)[a-z]{0,2}|[vh]eo[glru]?|exg|eye|heart|pulse|ppg|pleth?|resp|gsr|eda"
    r"|temp|d?trig(ger)?s?|trg|stim?|stimulus|status|mark(er)?s?|mrk|events?|dig|din|ttl|sync|photo"
    r"|(photo)?diode|audio|aux|misc|erg|acc(el)?|gyro?|mot|cq|eq|counter|interpolated|battery"
    r"|timestamps?|time|packet|buffer|flag|flex|dir|sao|spo"
    r"|photo(cell|sensor)|light|mic|sound|respiration|breath|temperature|accelerometer|hr|bvp|scr"
    r"|chin|buttons?|responses?|joystick|u?adc|io|lo|so|et[xy]?|[lr]eye"
    r"|[lrxy]?gaze[xy]?|[lr]?pupil[a-z]*|sacc(ade)?s?|blinks?|fixations?|[xy]pos|eyelink|tobii|eyetrack[a-z]*"
)
# The names that the EYE-EEG toolbox gives, such as L-AREA, and EyeLink's input port.
_EYE_TRACKER = re.compile(
    r"[LR][-_ ](AREA|VEL|POR|DIA|RAW|HREF|EPOS|GVEC|CR\d|Mapped)|INPUT$", re.I
)


@dataclass(frozen=True)
class ChannelTypes:
    """The channels that reach a model, with their types, and what became of the others."""

    kinds: dict[str, str]
    bad: list[str]
    notes: list[str]


def channel_types(info: Any, path: Path, table: Path | None, reading: Reading) -> ChannelTypes:
    kinds = recorded = data_kinds(info)
    bad = list(info["bads"])
    notes: list[str] = []
    if table:
        kinds, marked, notes = _by_table(info, path, table)
        bad += marked
    asked = {name.casefold() for name in as_list(reading.channels)}
    stored = dict(zip(info["ch_names"], info.get_channel_types(), strict=True))
    # A channel that is asked for by name is an electrode, whatever a file calls it.
    kinds = {
        name: kinds.get(name) or recorded.get(name, "eeg")
        for name, kind in stored.items()
        if name in kinds or (name.casefold() in asked and kind != "stim")
    }
    by_table = [name for name in recorded if name not in kinds]
    in_file = [f"{name} ({kind})" for name, kind in stored.items() if name not in kinds | recorded]
    for which, source in (by_table, "the table of channels"), (in_file, "the file"):
        if which:
            notes.append(f"Channels left out (by their type in {source}): {listing(which, 12)}.")
    if reading.modality in _MODALITIES:
        wanted = _MODALITIES[reading.modality]
        if others := [name for name, kind in kinds.items() if kind not in wanted]:
            notes.append(f"Channels left out (--data.modality): {listing(others, limit=12)}.")
        kinds = {name: kind for name, kind in kinds.items() if kind in wanted}
    if reading.exclude == "auto":
        excluded = [name for name in _not_brain(kinds) if name.casefold() not in asked]
        reason = "their names say that they are not EEG"
    else:
        excluded, reason = _matching(as_list(reading.exclude), kinds, info, path), "--data.exclude"
    if excluded:
        notes.append(f"Channels left out ({reason}): {listing(excluded, limit=40)}.")
    kinds = {name: kind for name, kind in kinds.items() if name not in excluded}
    if not kinds:
        lacking = reading.modality.upper() if reading.modality in _MODALITIES else "EEG or MEG"
        causes = [f"{table}"] * bool(table) + ["--data.exclude"] * bool(excluded)
        remedy = f"Check {' and '.join(causes)}." if causes else "Set their types."
        raise UserError(f"{path} has no {lacking} channels. {remedy}\n{_BY_NAME}")
    return ChannelTypes(kinds, [name for name in kinds if name in bad], notes)


def stepping_channels(trials: Trials) -> list[str]:
    """Those among the EEG that hold a level and jump, as a trigger does and no electrode."""
    eeg = np.array([kind == "eeg" for kind in trials.kind_of.values()])
    if len(trials.times) < 8 or not eeg.any() or not trials.images:
        return []
    signals = trials.sample(32).read(slice(None))[:, eeg]
    held = (signals[..., 1:] == signals[..., :-1]).mean((0, 2))
    varies = (signals != signals[:1, :, :1]).any((0, 2))
    # Where most channels do so, as counts of spikes may, it tells nothing.
    stepping = (held > 0.7) & varies & (np.median(held) < 0.25)
    return np.array(trials.channels)[eeg][stepping].tolist()


def _not_brain(kinds: dict[str, str]) -> list[str]:
    eeg = [name for name, kind in kinds.items() if kind == "eeg"]
    # EDF+ puts each signal's type before its name.
    typed = sum(name.startswith("EEG ") for name in eeg) >= len(eeg) / 2

    return [name for name in eeg if _is_named_otherwise(name, typed)]


@lru_cache(maxsize=4096)
def _is_named_otherwise(name: str, typed: bool) -> bool:
    words = re.findall(r"[a-z]+", f"{name} {re.sub(r'(?<=[a-z])(?=[A-Z])', ' ', name)}".lower())
    other_type = typed and re.match(r"(?!EEG |POL )[A-Za-z0-9]+ ", name)
    return bool(other_type or _EYE_TRACKER.match(name)) or any(map(_NOT_BRAIN.fullmatch, words))


def _matching(patterns: Sequence[str], kinds: dict[str, str], info: Any, path: Path) -> list[str]:
    def matches(name: str, pattern: str) -> bool:
        return name == pattern or fnmatchcase(name.casefold(), pattern.casefold())

    for pattern in patterns:
        if not any(matches(name, pattern) for name in info["ch_names"]):
            raise UserError(f"--data.exclude: {path} has no channel {pattern}.")
    return [name for name in kinds if any(matches(name, pattern) for pattern in patterns)]


def _by_table(info: Any, path: Path, file: Path) -> tuple[dict[str, str], list[str], list[str]]:
    """The data channels' types, the bad ones, and notes, by a BIDS table of channels."""
    table = tidy_columns(read_table(file, ("name", "type")), file, ("name", "type"))
    names = text_column(table, "name", file).str.casefold()
    if names.duplicated().any():
        raise UserError(
            f"{file} lists a channel twice, in row {names.index[names.duplicated()][0]}."
        )
    types = dict(zip(names, keywords(cells(table, "type", file)), strict=True))
    status = keywords(cells(table, "status", file)) if "status" in table else names.str[:0]
    if unknown := sorted(set(status) - {"good", "bad", ""}):
        raise UserError(f"{file}: status must be good or bad, not {listing(unknown)}.")

    def row(name: str) -> str:
        # CTF adds the system's serial number to each name, and tables often leave it out.
        return (
            name.casefold() if name.casefold() in types else re.sub(r"-\d+$", "", name.casefold())
        )

    recorded, kinds = data_kinds(info), {}
    if missing := [name for name in recorded if row(name) not in types]:
        raise UserError(
            f"{file} does not fit {path.name}: it lacks {listing(missing)}.\n"
            "Give its rows the recording's names, so that its types and bad marks can be used."
        )
    for name, stored in zip(info["ch_names"], info.get_channel_types(), strict=True):
        said = types.get(row(name))
        if said in _ELECTRODES and stored != "stim":
            kinds[name] = said
        elif name in recorded:
            is_sensor = stored in _MODALITIES["meg"] and re.match(r"meg(?!ref)|other", str(said))
            if is_sensor or said == "":
                kinds[name] = stored
    absent = table["name"][~names.isin([row(name) for name in info["ch_names"]])].tolist()
    note = f"Channels in the table of channels that were not recorded: {listing(absent, 12)}."
    marked = set(names[status == "bad"])
    return kinds, [name for name in info["ch_names"] if row(name) in marked], [note] * bool(absent)
