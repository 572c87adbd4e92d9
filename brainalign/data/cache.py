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
from brainalign.errors import UserError, listing
from brainalign.files import atomic_file, atomic_folder, digest, lock_for, write_json

log = logging.getLogger(__name__)

# Raise this when the files, or what conversion puts in them, change.
FORMAT_VERSION = 1


@dataclass(frozen=True)
class CachedResponses(Responses):
    """Responses whose signals are memory-mapped, with a digest of each split's content."""

    digests: dict[Split, str]


def cached_responses(source: Source, treatment: Treatment, cache_dir: Path) -> CachedResponses:
    """Convert `source` unless that has been done since its files last changed."""
    key = digest([source.layout, _stamps(source), source.settings(), asdict(treatment)])
    folder = cache_dir / "responses" / f"v{FORMAT_VERSION}" / key[:32]
    if found := _read(folder):
        return found
    with lock_for(folder):
        if not _read(folder):
            log.info("Converting %s", source.files[0])
            _write(convert(source, treatment), folder)
    found = _read(folder)
    assert found is not None
    return found


def check_present(sources: list[Source]) -> None:
    missing = [file for source in sources for file in source.files if not file.is_file()]
    if missing:
        raise UserError(f"Missing from the data set: {listing(missing)}. Copy or download them.")


def _stamps(source: Source) -> list[tuple[str, int, int, int]]:
    # Tools that restore a file's modification time cannot restore its change time.
    stats = [(str(file.resolve()), file.stat()) for file in source.files]
    return [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]


def _write(responses: Responses, folder: Path) -> None:
    with atomic_folder(folder) as partial:
        splits: dict[str, Any] = {}
        for split in SPLITS:
            rows: Rows = getattr(responses, split)
            with atomic_file(partial / f"{split}.npy") as file:
                np.save(file, rows.signals)
            splits[split] = {
                "rows": {
                    "images": rows.images,
                    "concepts": rows.concepts,
                    "n_trials": rows.n_trials,
                },
                "digest": digest([rows.images, hashlib.sha256(rows.signals.data).hexdigest()]),
            }
        whitening = responses.whitening
        index = {
            "format_version": FORMAT_VERSION,
            "channels": responses.channels,
            "times": responses.times,
            "whitening": whitening and [whitening.matrix.tolist(), whitening.offset.tolist()],
            "notes": responses.notes,
            **splits,
        }
        write_json(partial / "index.json", index)


def _read(folder: Path) -> CachedResponses | None:
    """None if the folder is absent or damaged."""
    try:
        index = json.loads((folder / "index.json").read_bytes())
        train, test = (
            Rows(np.load(folder / f"{split}.npy", mmap_mode="r"), **index[split]["rows"])
            for split in SPLITS
        )
    except (FileNotFoundError, EOFError, ValueError):
        return None
    whitening = Whitening(*map(np.array, index["whitening"])) if index["whitening"] else None
    digests = {split: index[split]["digest"] for split in SPLITS}
    return CachedResponses(
        train, test, index["channels"], index["times"], whitening, index["notes"], digests
    )
