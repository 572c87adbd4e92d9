"""Which tables go with a recording: by BIDS' rules of inheritance, or else by name."""

import glob
import re
import warnings
from pathlib import Path

from brainalign._utils.files import is_litter
from brainalign.data.readers import tables
from brainalign.data.readers.recordings.entities import entity, session_of, subject_of
from brainalign.data.readers.recordings.finding import DataFile, is_alone, stem
from brainalign.data.readers.recordings.options import Reading
from brainalign.errors import UserError, listing

_BIDS_PLACE = re.compile(r"/(sub-[a-zA-Z0-9]+)/(ses-[a-zA-Z0-9]+/)?(eeg|meg|ieeg)/\1_[^/]+$")


def is_bids(path: Path) -> bool:
    return bool(_BIDS_PLACE.search(path.as_posix()))


def trial_table(file: DataFile, reading: Reading, root: Path) -> Path | None:
    if reading.table:
        return _by_pattern(file, reading, root)
    if not file.is_epochs and (inherited := _by_bids(file.path, "events")):
        return None if reading.ignores(inherited) else inherited
    nearby = [path for path in _tables_beside(file.path, reading) if not _is_about_channels(path)]
    matches = [path for path in nearby if stem(path) == stem(file.path)]
    if not matches and is_alone(file.path):
        matches = [path for path in nearby if path.stem.lower() in ("events", "trials")]
    return _only(matches, file.path, "Choose with --data.table '*.tsv', say.")


def channel_table(path: Path, reading: Reading) -> Path | None:
    if inherited := _by_bids(path, "channels"):
        return None if reading.ignores(inherited) else inherited
    nearby = list(filter(_is_about_channels, _tables_beside(path, reading)))
    matches = [table for table in nearby if stem(table) == stem(path)]
    shared = [table for table in nearby if table.stem.lower() == "channels"]
    return _only(matches or shared, path, "Keep one.")


def _by_bids(path: Path, suffix: str) -> Path | None:
    if not is_bids(path):
        return None
    from mne_bids import get_bids_path_from_fname, get_entities_from_fname

    try:
        with warnings.catch_warnings(action="ignore"):
            recording = get_bids_path_from_fname(path, check=False, verbose="error")
            # MNE-BIDS makes a pattern of the root, in which brackets would mean something.
            recording.update(root=glob.escape(str(recording.root)), split=None, check=False)
            found = recording.find_matching_sidecar(suffix, ".tsv")
    except (KeyError, ValueError):
        return None  # The name is not one that BIDS knows.
    except RuntimeError as error:
        if "Did not find any" in str(error):
            return None
        raise UserError(f"{path} has several {suffix}.tsv that apply alike. Keep one.") from error
    # MNE-BIDS would also give the table of run 2 to a recording that names no run.
    named = get_entities_from_fname(found, on_error="ignore", verbose="error")
    applies = all(value in (None, recording.entities.get(key)) for key, value in named.items())
    return Path(found) if applies else None


def _by_pattern(file: DataFile, reading: Reading, root: Path) -> Path | None:
    """Among the matches beside the file or under the root, the one whose names agree with its."""
    pattern = str(reading.table)
    if (whole := Path(pattern).expanduser()).is_absolute():
        places = [*Path(whole.anchor).glob(str(whole.relative_to(whole.anchor)))]
    else:
        places = [*file.path.parent.glob(pattern)] or [*root.glob(pattern)]

    def agrees(table: Path) -> bool:
        top = root if table.is_relative_to(root) else table.parent
        theirs = (
            subject_of(table, top, reading.subject_pattern),
            session_of(table, top),
            *(entity(table, top, key) for key in ("task", "run")),
        )
        ours = file.subject, file.session, file.task, file.run
        return all(a is None or _same(a, b) for a, b in zip(theirs, ours, strict=True))

    matches = [table for table in sorted(places) if not is_litter(table) and agrees(table)]
    matches = [
        table for table in matches if not (_is_about_channels(table) or reading.ignores(table))
    ]
    named_alike = [table for table in matches if stem(table) == stem(file.path)]
    return _only(named_alike or matches, file.path, "Make --data.table match only one.")


def _same(label: object, other: object) -> bool:
    return str(label).lstrip("0") == str(other).lstrip("0")


def _tables_beside(path: Path, reading: Reading) -> list[Path]:
    beside = (p for p in sorted(path.parent.iterdir()) if p.suffix.lower() in tables.SUFFIXES)
    return [table for table in beside if not (is_litter(table) or reading.ignores(table))]


def _is_about_channels(table: Path) -> bool:
    return table.stem.lower().endswith("channels")


def _only(matches: list[Path], recording: Path, remedy: str) -> Path | None:
    if len(matches) > 1:
        raise UserError(f"{recording} has several tables: {listing(matches)}.\n{remedy}")
    return matches[0] if matches else None
