"""Converted responses on disk: for each subject and treatment, one folder that maps into memory."""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from brainalign._utils.checksums import cached_folder, checksum, files_in, is_whole, stamps
from brainalign._utils.files import atomic_file, digest, write_json
from brainalign.config.plugin_code import code_digests
from brainalign.data.preprocessing.conversion import Responses, Rows, convert, reconvert
from brainalign.data.preprocessing.fitted import Preprocessing
from brainalign.data.preprocessing.treatment import Treatment
from brainalign.data.preprocessing.whitening import Whitening
from brainalign.data.readers.source import SPLITS, Source, Split

log = logging.getLogger(__name__)

# Raise this when the files, or what conversion puts in them, change.
FORMAT_VERSION = 3


@dataclass(frozen=True)
class CachedResponses(Responses):
    """Responses whose signals are memory-mapped.

    Attributes:
        digests: Of each split's content, whose last bits depend on the machine.
        origin: A digest of the files and options that they came from, wherever those are.
        fitted: The whitening that they were given, and did not get from their own trials.
    """

    digests: dict[Split, str]
    origin: str
    fitted: Mapping[str, Whitening]


def cached_responses(
    source: Source,
    treatment: Treatment,
    cache_dir: Path,
    fitted: Mapping[str, Whitening] | None = None,
) -> CachedResponses:
    """Convert `source` unless that has been done since its files or its reader last changed.

    Sessions that are among the `fitted` ones get that whitening, and not one of their own.
    """
    fitted = fitted or {}
    method = [source.layout, source.settings(), asdict(treatment), code_digests([type(source)])]
    method.append({session: each.as_lists() for session, each in fitted.items()})
    # Conversions that differ only in their averaging are named alike, to be made from each other.
    family = [
        *method[:2],
        asdict(replace(treatment, repetitions={})),
        *method[3:],
        stamps(source.files),
    ]
    name = "_".join([digest(family)[:32], *(str(treatment.repetitions[s] or 0) for s in SPLITS)])
    folder = cache_dir / "responses" / f"v{FORMAT_VERSION}" / name

    def fill(partial: Path) -> None:
        sums = [checksum(file) for path in source.files for file in files_in(path)]
        origin = digest([FORMAT_VERSION, method, sums])
        _write(_responses(source, treatment, fitted, folder), origin, partial)

    return _read(cached_folder(folder, fill), treatment, fitted)


def _responses(
    source: Source, treatment: Treatment, fitted: Mapping[str, Whitening], folder: Path
) -> Responses:
    wanted = treatment.repetitions
    relatives: dict[Path, dict[Split, int | None]] = {
        path: {
            split: int(size) or None
            for split, size in zip(SPLITS, path.name.split("_")[1:], strict=True)
        }
        for path in sorted(folder.parent.glob(f"{folder.name.partition('_')[0]}_*"))
    }

    def to_read(path: Path) -> list[bool]:
        return [relatives[path][split] not in (1, wanted[split]) for split in SPLITS]

    for path in sorted(relatives, key=to_read):
        if not all(to_read(path)) and is_whole(path):
            responses: Responses = _read(
                path, replace(treatment, repetitions=relatives[path]), fitted
            )
            for split in (split for split in SPLITS if relatives[path][split] != wanted[split]):
                responses = reconvert(source, responses, split, wanted[split])
            return responses
    log.info("Converting %s", source.files[0])
    return convert(source, treatment, fitted)


def _write(responses: Responses, origin: str, folder: Path) -> None:
    sessions = responses.preprocessing.sessions
    index: dict[str, Any] = {
        each.name: getattr(responses, each.name) for each in fields(Responses)
    } | {
        "rows": {},
        "digests": {},
        "origin": origin,
        "axes": [responses.channels, responses.times],
        "preprocessing": responses.preprocessing.record()
        | {"sessions": {session: each.as_lists() for session, each in sessions.items()}},
    }
    for split, rows in responses.rows.items():
        with atomic_file(folder / f"{split}.npy") as file:
            np.save(file, rows.signals)
        content = hashlib.sha256(rows.signals.data).hexdigest()
        index["digests"][split] = digest([rows.images, content])
        index["rows"][split] = {k: v for k, v in vars(rows).items() if k != "signals"}
    write_json(folder / "index.json", index)


def _read(folder: Path, treatment: Treatment, fitted: Mapping[str, Whitening]) -> CachedResponses:
    index = json.loads((folder / "index.json").read_bytes())
    signals = {split: np.load(folder / f"{split}.npy", mmap_mode="r") for split in SPLITS}
    index["rows"] = {split: Rows(signals[split], **index["rows"][split]) for split in SPLITS}
    # JSON has made lists of the treatment's tuples.
    record = index["preprocessing"] | vars(treatment)
    index["preprocessing"] = Preprocessing.from_record(record, *index.pop("axes"))
    return CachedResponses(**index, fitted=fitted)


Value = TypeVar("Value")


class MemoryCache:
    """What one run has loaded, for the next in the same process. The files must not change."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[Any, Any]] = {}

    def get(self, name: str, key: Any, make: Callable[[], Value]) -> Value:
        if name not in self._latest or self._latest[name][0] != key:
            # The old value goes first, since both may not fit.
            self.drop(name)
            self._latest[name] = key, make()
        return self._latest[name][1]

    def drop(self, *names: str) -> None:
        for name in names:
            self._latest.pop(name, None)
