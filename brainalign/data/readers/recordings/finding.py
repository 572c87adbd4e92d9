"""Which files under a lab's folder are whose, and which table goes with which recording."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from brainalign.data.names import subject_in
from brainalign.data.readers.search import entries
from brainalign.errors import UserError, listing
from brainalign.spec import Subject

_EPOCHS = re.compile(r"[-_]epo\.fif(\.gz)?$", re.IGNORECASE)
# Where one recording has several of these, the earlier is the one that MNE opens.
_SUFFIXES = (
    *(".fif", ".fif.gz", ".vhdr", ".ahdr", ".set", ".edf", ".bdf", ".gdf", ".cnt", ".mff", ".ds"),
    *(".sqd", ".con", ".cdt", ".dap", ".lay", ".nedf", ".nxe", ".mefd", ".ns3", ".data", ".eeg"),
)
_OTHER_FIF = re.compile(
    r"[-_](ica|ave|cov|eve|trans|proj|fwd|inv|src|annot|epo)[-.]|raw-\d+\.fif|_split-(?!0*1_)\d+_"
)
_NOT_DATA = {"derivatives", "sourcedata", "code"}


@dataclass(frozen=True)
class Recording:
    """A continuous recording, its table of trials and its BIDS `channels.tsv`."""

    path: Path
    table: Path
    channels: Path | None

    @property
    def files(self) -> list[Path]:
        """With sidecars, such as BrainVision's markers."""
        siblings = sorted(p for p in self.path.parent.iterdir() if p.stem == self.path.stem)
        return [self.path, self.table, *([self.channels] if self.channels else []), *siblings]


@dataclass
class SubjectFiles:
    epochs: list[Path] = field(default_factory=list)
    continuous: list[Path] = field(default_factory=list)

    def recordings(self) -> tuple[list[Recording], list[Path], list[Path]]:
        """Those with a table, those that lack theirs, and other BIDS tasks such as rest."""
        found, bare = [], []
        for path in self.continuous:
            if table := self._table_of(path):
                channels = path.with_name(f"{_stem(path)}_channels.tsv")
                found.append(Recording(path, table, channels if channels.is_file() else None))
            else:
                bare.append(path)
        tasks = {_task(recording.path) for recording in found}
        other = [path for path in bare if tasks and _task(path) not in {None, *tasks}]
        return found, [path for path in bare if path not in other], other

    def _table_of(self, recording: Path) -> Path | None:
        tables = [
            path
            for path in entries(recording.parent, depth=1)
            if path.suffix.lower() in (".csv", ".tsv")
        ]
        matches = [path for path in tables if _stem(path).casefold() == _stem(recording).casefold()]
        # A plain `events.tsv` will do for the only recording in its folder.
        if not matches and sum(map(_is_recording, _one_per_stem(recording.parent))) == 1:
            matches = [path for path in tables if path.stem.lower() in ("events", "trials")]
        if len(matches) > 1:
            raise UserError(f"{recording} has several tables: {listing(matches)}. Keep one.")
        return matches[0] if matches else None


def find_files(root: Path) -> dict[Subject, SubjectFiles]:
    """A subject is named by `sub-01` in a file's name, or else in a folder's above it."""
    paths = [p for p in entries(root, depth=4) if p.relative_to(root).parts[0] not in _NOT_DATA]
    epochs = [path for path in paths if _EPOCHS.search(path.name)]
    folders = dict.fromkeys(path.parent for path in paths if _is_recording(path))
    continuous = [
        path for folder in folders if not _is_recording(folder) for path in _one_per_stem(folder)
    ]
    owners = {path: _owner(path, root) for path in epochs + continuous}
    if len(owners) == 1:
        owners = {path: 1 if owner is None else owner for path, owner in owners.items()}
    found: dict[Subject, SubjectFiles] = {}
    for path in sorted(owners, key=_natural_order):
        if (owner := owners[path]) is not None:
            own = found.setdefault(owner, SubjectFiles())
            (own.epochs if path in epochs else own.continuous).append(path)
    if owners and not found:
        raise UserError(
            f"It is not clear whose these are: {listing(owners)}.\n"
            "Put sub-01, sub-02 and so on in the names of the files or of their folders."
        )
    return found


def _owner(path: Path, root: Path) -> Subject | None:
    levels = [path, *path.relative_to(root.parent).parents]
    return next((subject for level in levels if (subject := subject_in(level)) is not None), None)


def _is_recording(path: Path) -> bool:
    name = path.name.lower()
    return name.endswith(_SUFFIXES) and not (".fif" in name and _OTHER_FIF.search(name))


def _one_per_stem(folder: Path) -> list[Path]:
    recordings = sorted(
        filter(_is_recording, entries(folder, depth=1)),
        key=lambda path: [path.name.lower().endswith(suffix) for suffix in _SUFFIXES],
    )
    return list({_stem(path): path for path in recordings}.values())


def _stem(path: Path) -> str:
    """What a recording's name and its table's have in common."""
    stem = Path(path.name.removesuffix(".gz")).stem
    ending = r"(_split-\d+)?([-_](raw|eeg|meg|ieeg|events|trials))*$"
    return re.sub(ending, "", stem, count=1, flags=re.IGNORECASE)


def _task(path: Path) -> str | None:
    match = re.search(r"_task-([a-zA-Z0-9]+)", path.name)
    return match[1] if match else None


def _natural_order(path: Path) -> str:
    """Run 2 comes before run 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), str(path))
