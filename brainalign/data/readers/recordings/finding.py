"""The recordings under a lab's folder, and the reason for each one that is passed over."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from brainalign._utils.files import is_litter
from brainalign.data.names import session_label
from brainalign.data.readers import matlab
from brainalign.data.readers.recordings.entities import (
    check_labels_are_whole,
    entity,
    session_of,
    subject_of,
)
from brainalign.data.readers.recordings.opening import start_of
from brainalign.data.readers.recordings.options import Reading, as_list
from brainalign.data.readers.source import NOT_ENTERED
from brainalign.errors import UserError, listing
from brainalign.spec import Subject
from brainalign.vision.images import SUFFIXES as PICTURES

_EPOCHS = re.compile(r"[-_]epo(chs?)?([-_].*)?\.fif(\.gz)?$", re.IGNORECASE)
# Where one recording has several of these, the earlier is the one that MNE opens.
_SUFFIXES = (
    *(".fif", ".fif.gz", ".vhdr", ".ahdr", ".set", ".edf", ".bdf", ".gdf", ".cnt", ".mff", ".ds"),
    *(".sqd", ".con", ".cdt", ".dap", ".lay", ".nedf", ".nxe", ".mefd", ".ns3", ".data", ".eeg"),
    *(".bin", ".raw", ".dat"),
)
_CONTINUATION = re.compile(r"(raw|eeg|meg|sss|epo)-\d+\.fif|_split-(?!0*1_)\d+_")
_NO_TRIALS = {
    r"sub-emptyroom": "an empty room",
    r"_acq-(calibration|crosstalk)_|_markers\.|^(ct_sparse|sss_cal)|^hz\d*\.ds$": "a calibration",
    r"[-_](ica|ave|cov|eve|trans|proj|fwd|inv|src|annot)(-raw)?\.fif": "not a recording",
}
_NOT_DATA = ("derivatives", "sourcedata", "code")
_MOST_LEVELS = 10


@dataclass(frozen=True)
class DataFile:
    """A file of epochs or a continuous recording, with what its names say."""

    path: Path
    subject: Subject | None
    session: str | None = None
    task: str | None = None
    run: str | None = None
    modality: str | None = None

    @classmethod
    def at(cls, path: Path, root: Path, subject: Subject | None) -> "DataFile":
        kind = re.search(r"[-_](eeg|meg|ieeg)[-_.]", path.name.lower())
        in_folder = path.parent.name if path.parent.name in ("eeg", "meg", "ieeg") else None
        task, run = (entity(path, root, key) for key in ("task", "run"))
        return cls(path, subject, session_of(path, root), task, run, kind[1] if kind else in_folder)

    @property
    def is_epochs(self) -> bool:
        suffix = self.path.suffix.lower()
        is_eeglab = suffix == ".set" and matlab.holds_eeglab_epochs(self.path)
        return is_eeglab or suffix == ".mat" or bool(_EPOCHS.search(self.path.name))


@dataclass
class Found:
    """What a folder holds.

    Attributes:
        files: The ones to read, in the order of their names.
        skipped: The others, each with the reason.
        companions: All other files, which count as not read unless a recording uses them.
        pictures: The image files, as paths from the root.
        other_subjects: Those who were not chosen.
    """

    files: list[DataFile] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)
    companions: list[Path] = field(default_factory=list)
    other_subjects: list[Subject] = field(default_factory=list)
    pictures: list[str] = field(default_factory=list)

    def keep(self, wanted: Callable[[DataFile], object], reason: str) -> None:
        self.skipped |= {file.path: reason for file in self.files if not wanted(file)}
        self.files = [file for file in self.files if file.path not in self.skipped]


def find_files(root: Path, reading: Reading, cache_dir: Path) -> Found:
    found = Found()
    paths = _sorted_out(list(_walk(root, reading, cache_dir, found)), found)
    if not paths:
        # Beside other recordings, MATLAB's files are far more often logs than FieldTrip's.
        in_matlab = (path for path in found.companions if path.suffix.lower() == ".mat")
        paths = list(filter(matlab.holds_a_structure, in_matlab))
    owners = {path: subject_of(path, root, reading.subject_pattern) for path in paths}
    if len(owners) == 1 and not reading.subject_pattern:
        owners = {path: 1 if owner is None else owner for path, owner in owners.items()}
    named = [(path, owner) for path, owner in owners.items() if owner is not None]
    if len(owners) > 1 and not named:
        raise UserError(
            f"It is not clear whose these are: {listing(owners)}.\nPut sub-01, sub-02 and so on in "
            r"the names of the files or their folders, or give --data.subject_pattern 'P(\d+)'."
        )
    if not reading.subject_pattern:
        check_labels_are_whole(named)
    found.files = [DataFile.at(path, root, owner if named else 1) for path, owner in owners.items()]
    found.keep(lambda file: file.subject is not None, "no subject in the name")
    _choose(found, reading, root)
    with_epochs = {file.subject for file in found.files if file.is_epochs}
    found.keep(
        lambda file: file.is_epochs or file.subject not in with_epochs,
        "the subject's epochs are read instead",
    )
    _one_format_each(found)
    return found


def is_alone(recording: Path) -> bool:
    """Whether its folder holds no other recording, so that a plain `events.csv` must be its."""
    beside = [path for path in recording.parent.iterdir() if not is_litter(path)]
    return {stem(path) for path in _sorted_out(beside, Found())} <= {stem(recording)}


def stem(path: Path) -> str:
    """What a recording's name and its table's have in common."""
    name = Path(path.name.removesuffix(".gz")).stem
    ending = r"(_split-\d+)?([-_](raw|epo|epochs|eeg|meg|ieeg|events|trials|channels))*$"
    return re.sub(ending, "", name, count=1, flags=re.IGNORECASE).casefold()


def _walk(root: Path, reading: Reading, cache_dir: Path, found: Found) -> Iterator[Path]:
    """Yield every file but the pictures, and the folders that are recordings."""
    patterns, matched, seen = as_list(reading.ignore), set(), {root}
    for folder, folders, names in os.walk(root, followlinks=True):
        entered, others = [], [name for name in names if not name.lower().endswith(PICTURES)]
        start = Path(folder).relative_to(root).as_posix().removeprefix(".")
        pictures = (name for name in set(names).difference(others) if not name.startswith("."))
        found.pictures += [f"{start}/{name}".lstrip("/") for name in pictures]
        for name in sorted(folders) + others:
            path, is_data = (
                Path(folder, name),
                name not in folders or name.lower().endswith(_SUFFIXES),
            )
            place = path.relative_to(root)
            if is_litter(place) or name in NOT_ENTERED or path == cache_dir:
                continue
            texts = name, place.as_posix()
            if hits := {p for p in patterns if any(fnmatchcase(t, p.rstrip("/")) for t in texts)}:
                matched |= hits
                found.skipped[path] = "named in --data.ignore"
            elif is_data:
                yield path
            elif str(place) in _NOT_DATA:
                found.skipped[path] = "BIDS keeps no recordings there"
            elif len(place.parts) >= _MOST_LEVELS:
                found.skipped[path] = f"{_MOST_LEVELS} folders deep"
            elif not path.is_symlink() or _is_new(path.resolve(), root, seen):
                entered.append(name)
        folders[:] = entered
    if unmatched := [pattern for pattern in patterns if pattern not in matched]:
        raise UserError(f"--data.ignore: nothing under {root} matches {listing(unmatched)}.")


def _is_new(target: Path, root: Path, seen: set[Path]) -> bool:
    """Whether a link leads to a folder that no other has led to, and not round in a circle."""
    is_new = target not in seen and not root.is_relative_to(target)
    seen.add(target)
    return is_new


def _sorted_out(paths: list[Path], found: Found) -> list[Path]:
    """The recordings among `paths`, in the order of their names."""
    with_header = {path.parent for path in paths if path.suffix.lower() in (".vhdr", ".ahdr")}
    recordings = []
    for path in sorted(paths, key=_natural_order):
        name = path.name.lower()
        reasons = [why for pattern, why in _NO_TRIALS.items() if re.search(pattern, name)]
        is_part = _CONTINUATION.search(name) or (
            name.endswith(".eeg") and path.parent in with_header
        )
        if is_part or not _is_recording(path):
            found.companions.append(path)
        elif reasons:
            found.skipped[path] = reasons[0]
        else:
            recordings.append(path)
    return recordings


def _is_recording(path: Path) -> bool:
    """Go by the suffix, and where any file might have that, by what its format adds."""
    name = path.name.lower()
    if name.endswith(".bin"):
        return name.endswith("_meg.bin") or "artemis" in name
    if name.endswith(".dat"):
        return start_of(path).startswith((b"BCI2000", b"HeaderLen="))
    if name.endswith(".raw"):
        return start_of(path)[:4] in (version.to_bytes(4, "big") for version in (2, 4, 6))
    return name.endswith(_SUFFIXES)


def _choose(found: Found, reading: Reading, root: Path) -> None:
    """Keep the files that the options ask for."""
    if reading.task not in (None, "all"):
        tasks, there = as_list(reading.task), {file.task for file in found.files if file.task}
        if missing := [task for task in tasks if task not in there]:
            raise UserError(
                f"--data.task: {root} has no task-{missing[0]}. "
                f"It has: {listing(sorted(there), limit=12) or 'none'}."
            )
        found.keep(lambda file: file.task in tasks, "another task")
    if reading.sessions:
        sessions = set(map(session_label, reading.sessions))
        # Epochs may name their sessions in their metadata.
        found.keep(
            lambda file: file.session in sessions or (file.session is None and file.is_epochs),
            "another session",
        )
    if reading.modality not in (None, "all"):
        # An MEG system records EEG in the same file.
        apart = {file.subject for file in found.files if file.modality == reading.modality}
        found.keep(
            lambda file: file.modality == reading.modality or file.subject not in apart,
            "another modality",
        )


def _one_format_each(found: Found) -> None:
    def rank(file: DataFile) -> list[bool]:
        return [file.path.name.lower().endswith(suffix) for suffix in _SUFFIXES]

    def recording(file: DataFile) -> object:
        return file.path if file.is_epochs else (file.path.parent, stem(file.path), file.modality)

    best = {recording(file): file for file in sorted(found.files, key=rank)}
    found.keep(lambda file: best[recording(file)] == file, "read in another format")


def _natural_order(path: Path) -> str:
    """Run 2 comes before run 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), str(path))
