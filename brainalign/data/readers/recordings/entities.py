"""What the names of a file and its folders say: whose it is, its session, task and run."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from brainalign.data.names import session_label, subject_id, subject_label
from brainalign.errors import UserError, listing
from brainalign.spec import Subject

_START, _WORD, _END = r"(?<![^\W_])", r"[^\W_]+", r"(?![^\W_])"
# What may follow a label after a hyphen, and is no part of it.
_NOT_LABEL = r"(?:epo|epochs|raw|eeg|meg|ieeg|events|trials|run|ses|session|task|block|part)\d*"
_NUMBERED = re.compile(rf"{_START}sub(?:j|ject)?[-_ ]?(\d+){_END}", re.IGNORECASE)
_LABELLED = re.compile(
    rf"{_START}sub-({_WORD}(?:-(?!{_NOT_LABEL}{_END}){_WORD})*)(_\d+{_END})?", re.IGNORECASE
)
_BY_PATTERN = r"Say which part is the subject, as in --data.subject_pattern 'sub-(P_\d+)'."


def entity(path: Path, root: Path, key: str) -> str | None:
    """The label after `key-` in the file's name, or else in a folder's up to `root`."""
    found = (re.search(rf"{_START}{key}-({_WORD})", name, re.I) for name in _levels(path, root))
    return next((match[1] for match in found if match), None)


def session_of(path: Path, root: Path) -> str | None:
    label = entity(path, root, "ses(?:sion)?")
    return label and session_label(label)


def subject_of(path: Path, root: Path, pattern: str | None = None) -> Subject | None:
    """By the file's name or a folder's. Without a `pattern`, those that name one must agree."""
    names = _levels(path, root)
    if pattern:
        matches = (re.search(pattern, name) for name in names)
        return next((subject_id(match[1]) for match in matches if match and match[1]), None)
    in_file, *in_folders, in_root = (_named(name, at > 0) for at, name in enumerate(names))
    folders = [subject for subject in in_folders if subject is not None]
    if folders and str(folders[0]).startswith(f"{in_file}_"):
        in_file = None
    named = list(dict.fromkeys(folders if in_file is None else [in_file, *folders]))
    if len(named) > 1:
        raise UserError(
            f"It is not clear whose {path} is: {listing(map(subject_label, named))}.\n"
            "Move it, name it in --data.ignore, or give --data.subject_pattern."
        )
    return named[0] if named else in_root


def check_labels_are_whole(owners: Iterable[tuple[Path, Subject]]) -> None:
    """`sub-P_01` and `sub-P_02` may be two people, or two runs of one."""
    endings: dict[Subject, dict[str, Path]] = defaultdict(dict)
    for path, owner in owners:
        match = _LABELLED.search(_normal(path.name))
        if match and match[2] and match[1] == owner and owner not in map(_in_folder, path.parents):
            endings[owner][match[2]] = path
    for files in endings.values():
        if len(files) > 1:
            raise UserError(
                f"It is not clear whether these are of one person: {listing(files.values())}.\n"
                + _BY_PATTERN
            )


def _in_folder(folder: Path) -> Subject | None:
    return _named(_normal(folder.name), is_folder=True)


def _named(name: str, is_folder: bool) -> Subject | None:
    if match := _NUMBERED.search(name):
        return int(match[1])
    if match := _LABELLED.search(name):
        return match[1] + (match[2] or "") * is_folder
    return None


def _levels(path: Path, root: Path) -> list[str]:
    """The file's name first, and the root's last."""
    return [_normal(name) for name in (*reversed(path.relative_to(root).parts), root.name)]


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name)
