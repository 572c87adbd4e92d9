"""Tables of trials and converted responses on disk. The responses map into memory."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from brainalign._utils.checksums import cached_folder, checksum, files_in, is_whole, stamps
from brainalign._utils.files import atomic_file, digest, write_json
from brainalign.caveats import as_records, from_records
from brainalign.config.plugin_code import code_digests
from brainalign.data.preprocessing.conversion import Responses, Rows, convert, reconvert
from brainalign.data.preprocessing.fitted import Preprocessing
from brainalign.data.preprocessing.treatment import Treatment
from brainalign.data.preprocessing.whitening import Whitening
from brainalign.data.readers.source import SIDES, Side, Source
from brainalign.data.selection import Selection

log = logging.getLogger(__name__)

# Raise this when the files in the cache change their form.
FORMAT_VERSION = 5
# Raise this too when conversion gives other values. Stored runs are then out of date.
_CONVERSION_VERSION = 3


@dataclass(frozen=True)
class CachedResponses(Responses):
    """Responses whose signals are memory-mapped.

    Attributes:
        digests: A digest of each side's content, whose last bits depend on the machine.
        origin: A digest of the files and options that they came from, wherever those are.
        recordings: A digest of the files alone.
        fitted: The whitening that they were given, and did not get from their own trials.
        left_out: The counts of what went unused before any signal was read, by reason.
    """

    digests: dict[Side, str]
    origin: str
    recordings: str
    fitted: Mapping[str, Whitening]
    left_out: Counter[str]

    @property
    def dropped(self) -> dict[str, int]:
        """The counts of all trials and events that went unused, by reason."""
        counts = {reason: len(numbers) for reason, numbers in self.dropped_trials.items()}
        return dict(self.left_out + Counter(counts))


def cached_trials(source: Source, cache_dir: Path) -> pd.DataFrame:
    """Return a source's table of trials, from the cache if it takes long to make."""
    if not source.lists_slowly:
        return source.trials()
    key = digest([source.layout, source.settings(), stamps(source.files)])

    def fill(folder: Path) -> None:
        trials = source.trials()
        texts = [name for name in trials if trials[name].dtype == object]
        content = trials.astype(dict.fromkeys(texts, "category")).to_parquet()
        with atomic_file(folder / "trials.parquet") as file:
            file.write(content)

    folder = cached_folder(cache_dir / "trials" / f"v{FORMAT_VERSION}" / key[:32], fill)
    trials = pd.read_parquet(folder / "trials.parquet")
    return trials.astype(dict.fromkeys(trials.select_dtypes("category"), object))


def cached_responses(
    selection: Selection,
    treatment: Treatment,
    cache_dir: Path,
    fitted: Mapping[str, Whitening] | None = None,
) -> CachedResponses:
    """Convert a subject's trials, unless that has been done since their files last changed.

    Sessions that are among the `fitted` ones get that whitening, and not one of their own.
    """
    source, fitted = selection.source, fitted or {}
    reading = [source.layout, selection.key()]
    given = [code_digests([type(source)]), {name: one.as_lists() for name, one in fitted.items()}]
    # Conversions that differ only in their averaging are named alike, to be made from each other.
    family = [*reading, replace(treatment, repetitions={}).key(), *given, stamps(source.files)]
    sizes = (str(treatment.repetitions[side] or 0) for side in SIDES)
    folder = (
        cache_dir / "responses" / f"v{FORMAT_VERSION}" / "_".join([digest(family)[:32], *sizes])
    )

    def fill(partial: Path) -> None:
        sums = [checksum(file) for path in source.files for file in files_in(path)]
        origin = digest([_CONVERSION_VERSION, [*reading, treatment.key(), *given], sums])
        provenance = {"origin": origin, "recordings": digest(sums)}
        _write(_converted(selection, treatment, fitted, folder), provenance, partial)

    return _read(cached_folder(folder, fill), treatment, fitted, selection.left_out())


def _converted(
    selection: Selection, treatment: Treatment, fitted: Mapping[str, Whitening], folder: Path
) -> Responses:
    """Convert, or start from a cached conversion that differs only in its averaging."""
    wanted = treatment.repetitions
    relatives: dict[Path, dict[Side, int | None]] = {
        path: {
            side: int(size) or None
            for side, size in zip(SIDES, path.name.split("_")[1:], strict=True)
        }
        for path in sorted(folder.parent.glob(f"{folder.name.partition('_')[0]}_*"))
    }

    def sides_to_read_again(path: Path) -> list[bool]:
        return [relatives[path][side] not in (1, wanted[side]) for side in SIDES]

    for path in sorted(relatives, key=sides_to_read_again):
        if not all(sides_to_read_again(path)) and is_whole(path):
            earlier = replace(treatment, repetitions=relatives[path])
            responses: Responses = _read(path, earlier, fitted, Counter())
            for side in SIDES:
                if relatives[path][side] != wanted[side]:
                    responses = reconvert(selection, responses, side, wanted[side])
            return responses
    log.info("Converting %s", selection.source.files[0])
    return convert(selection, treatment, fitted)


def _write(responses: Responses, provenance: dict[str, str], folder: Path) -> None:
    digests = {}
    for side, rows in responses.rows.items():
        with atomic_file(folder / f"{side}.npy") as file:
            np.save(file, rows.signals)
        with atomic_file(folder / f"{side}_trials.npy") as file:
            np.save(file, np.stack([rows.trials, rows.row_of_trial, rows.is_wild]))
        for name in "sampled", "sample":
            with atomic_file(folder / f"{side}_{name}.npy") as file:
                np.save(file, getattr(rows, name))
        digests[side] = digest([rows.images, hashlib.sha256(rows.signals.data).hexdigest()])
    preprocessing = responses.preprocessing
    sessions = {name: whitening.as_lists() for name, whitening in preprocessing.sessions.items()}
    index = provenance | {
        "images": {side: rows.images for side, rows in responses.rows.items()},
        "digests": digests,
        "axes": [responses.channels, responses.times],
        "preprocessing": preprocessing.record() | {"sessions": sessions},
        "bad_channels": responses.bad_channels,
        "unusable": responses.unusable,
        "notes": responses.notes,
        "caveats": as_records(responses.caveats),
        "faults": as_records(responses.faults),
    }
    write_json(folder / "index.json", index)


def _read(
    folder: Path, treatment: Treatment, fitted: Mapping[str, Whitening], left_out: Counter[str]
) -> CachedResponses:
    index = json.loads((folder / "index.json").read_bytes())
    images, rows = index.pop("images"), {}
    for side in SIDES:
        signals = np.load(folder / f"{side}.npy", mmap_mode="r")
        trials, row_of_trial, is_wild = np.load(folder / f"{side}_trials.npy")
        sample = (np.load(folder / f"{side}_{name}.npy", "r") for name in ("sampled", "sample"))
        rows[side] = Rows(signals, images[side], trials, row_of_trial, is_wild > 0, *sample)
    # JSON has made lists of the treatment's tuples.
    record = index["preprocessing"] | vars(treatment)
    index["preprocessing"] = Preprocessing.from_record(record, *index.pop("axes"))
    index["caveats"], index["faults"] = (
        from_records(index["caveats"]),
        from_records(index["faults"]),
    )
    return CachedResponses(rows=rows, fitted=fitted, left_out=left_out, **index)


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
