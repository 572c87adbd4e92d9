"""How subjects, images and concepts are named."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path, PurePosixPath

from brainalign.spec import Subject

# A table names each image many times.
_remembered = lru_cache(maxsize=2**16)


def subject_id(label: Subject) -> Subject:
    """`1`, `01` and `sub-01` are all subject 1. A label such as `A3` stays text."""
    text = str(label).strip().removeprefix("sub-")
    return int(text) if text.isdecimal() else text


def subject_in(path: Path) -> Subject | None:
    """The subject that a file or folder name gives as `sub-01`."""
    match = re.search(r"(?<![a-z0-9])sub-([a-z0-9]+)", path.name, re.IGNORECASE)
    return subject_id(match[1]) if match else None


def session_label(name: object) -> str:
    """`2`, `2.0` and `ses-02` are one session."""
    text = str(name).strip().removeprefix("ses-").removesuffix(".0")
    return f"ses-{int(text):02d}" if text.isdecimal() else f"ses-{text}"


def subject_order(subject: Subject) -> tuple[bool, Subject]:
    return isinstance(subject, str), subject


def subject_label(subject: Subject) -> str:
    return f"sub-{subject:02d}" if isinstance(subject, int) else f"sub-{subject}"


def portable_path(text: str) -> PurePosixPath:
    """A path from a table, which may have been typed on Windows."""
    return PurePosixPath(text.strip().replace("\\", "/"))


@_remembered
def image_id(path: str) -> str:
    """Return an image's id, which is `concept_folder/file_name`."""
    return unicodedata.normalize("NFC", "/".join(portable_path(path).parts[-2:]))


@_remembered
def name_key(name: str) -> str:
    """Return one key for names that differ only in their letters' case or Unicode form."""
    return unicodedata.normalize("NFKC", name).casefold()


def matched_names(names: Iterable[str], others: Iterable[str]) -> dict[str, str]:
    """Map each name that the others lack to the only one of those with its `name_key`, if any."""
    names, others = set(names), set(others)
    alike: dict[str, list[str]] = {}
    for other in others - names if names - others else ():
        alike.setdefault(name_key(other), []).append(other)
    found = {name: alike.get(name_key(name), []) for name in names - others}
    return {name: spellings[0] for name, spellings in found.items() if len(spellings) == 1}


@_remembered
def concept_name(label: str) -> str:
    """Return a concept without its folder number, which THINGS counts anew in each split."""
    # Spreadsheets and word processors put in spaces that do not break, or have no width.
    plain = " ".join(unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", label)).split())
    return re.sub(r"^\d{5}_", "", plain).casefold()


@_remembered
def concept_key(label: str) -> str:
    """Return one key for `00012_ice_cream`, `Ice cream` and `ice-cream`."""
    return re.sub(r"[\s_-]+", "_", concept_name(label))


@_remembered
def concept_of(image: str) -> str:
    return concept_name(image.split("/")[0])
