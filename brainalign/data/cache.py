"""Converted responses on disk: for each subject and treatment, one folder that maps into memory."""

import hashlib
import json
import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from brainalign.data.conversion import Responses, Rows, Treatment, convert
from brainalign.data.source import SPLITS, Source, Split
from brainalign.data.whitening import Whitening
from brainalign.files import atomic_file, atomic_folder, digest, lock_for, write_json

log = logging.getLogger(__name__)

# Raise this when the files, or what conversion puts in them, change.
FORMAT_VERSION = 1


@dataclass(frozen=True)
class CachedResponses(Responses):
    """Responses whose signals are memory-mapped, with a digest of each split's content."""

    digests: dict[Split, str]
    treatment: Treatment


def cached_responses(source: Source, treatment: Treatment, cache_dir: Path) -> CachedResponses:
    """Convert `source` unless that has been done since its files last changed."""
    key = digest([source.layout, _stamps(source), source.settings(), asdict(treatment)])
    folder = cache_dir / "responses" / f"v{FORMAT_VERSION}" / key[:32]
    if found := _read(folder, treatment):
        return found
    with lock_for(folder):
        if not _read(folder, treatment):
            log.info("Converting %s", source.files[0])
            _write(convert(source, treatment), folder)
    found = _read(folder, treatment)
    assert found is not None
    return found


def _stamps(source: Source) -> list[tuple[str, int, int, int]]:
    # Tools that restore a file's modification time cannot restore its change time.
    stats = [(str(file.resolve()), file.stat()) for file in source.files]
    return [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]


def _write(responses: Responses, folder: Path) -> None:
    index: dict[str, Any] = {
        **vars(responses),
        "format_version": FORMAT_VERSION,
        "rows": {},
        "digests": {},
    }
    index["whitening"] = {session: vars(own) for session, own in responses.whitening.items()}
    with atomic_folder(folder) as partial:
        for split, rows in responses.rows.items():
            with atomic_file(partial / f"{split}.npy") as file:
                np.save(file, rows.signals)
            content = hashlib.sha256(rows.signals.data).hexdigest()
            index["digests"][split] = digest([rows.images, content])
            index["rows"][split] = {k: v for k, v in vars(rows).items() if k != "signals"}
        write_json(partial / "index.json", index)


def _read(folder: Path, treatment: Treatment) -> CachedResponses | None:
    """None if the folder is absent or damaged."""
    try:
        index = json.loads((folder / "index.json").read_bytes())
        signals = {split: np.load(folder / f"{split}.npy", mmap_mode="r") for split in SPLITS}
    except (FileNotFoundError, EOFError, ValueError):
        return None
    del index["format_version"]
    index["rows"] = {split: Rows(signals[split], **index["rows"][split]) for split in SPLITS}
    index["whitening"] = {session: Whitening(**own) for session, own in index["whitening"].items()}
    return CachedResponses(**index, treatment=treatment)
