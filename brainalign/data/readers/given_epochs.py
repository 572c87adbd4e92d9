"""Data that arrive as `mne.Epochs`. They go to the cache, and are read like a lab's files."""

import os
import re
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import xxhash

from brainalign._utils.checksums import cached_folder, stamps
from brainalign._utils.files import digest
from brainalign.data.names import subject_id, subject_label
from brainalign.data.readers.epochs import PLAIN_RESPONSES, provenance_of
from brainalign.data.readers.reader import Places
from brainalign.data.readers.recordings.finding import DataFile, Found
from brainalign.data.readers.recordings.options import Cleaning, Reading
from brainalign.data.readers.recordings.reader import LabReader
from brainalign.errors import UserError, listing
from brainalign.spec import Subject


class GivesEpochs(Protocol):
    """The part of `DataSet` that a user writes, and a key that changes with it."""

    def find_subjects(self) -> list[Subject]: ...
    def files(self, subject: Subject) -> Sequence[Path]: ...
    def read(self, subject: Subject) -> Any: ...
    def reading_key(self) -> list[Any]: ...


class EpochsReader(LabReader):
    """Reads the epochs that a user's class gives, by way of a file in the cache."""

    def __init__(
        self, places: Places, reading: Reading, cleaning: Cleaning, data_set: GivesEpochs
    ) -> None:
        super().__init__(places, reading, cleaning)
        self._data_set, self._name = data_set, type(data_set).__name__

    def find_subjects(self) -> list[Subject]:
        return self._data_set.find_subjects()

    @cached_property
    def found(self) -> Found:
        return Found()

    def found_for(self, subjects: list[Subject]) -> Found:
        for option in "task", "ignore", "subject_pattern":
            if getattr(self.reading, option) is not None:
                raise UserError(f"--data.{option}: {self._name} finds its files itself. Drop it.")
        labels = {subject_id(label): label for label in self.find_subjects()}
        found = Found(other_subjects=[subject for subject in labels if subject not in subjects])
        for subject in subjects:
            files = map(Path, self._data_set.files(labels[subject]))
            key = digest([self._data_set.reading_key(), subject, stamps(files)])
            folder = self.places.cache_dir / "epochs" / key[:32]
            cached_folder(folder, partial(self._write, labels[subject]))
            found.files.append(DataFile(folder / _file_name(subject), subject))
        return found

    def name_of(self, file: DataFile) -> str:
        return file.path.name

    def _write(self, label: Subject, folder: Path) -> None:
        epochs = _checked(self._data_set.read(label), f"{self._name}.read({label!r})")
        _save({label: epochs}, folder)


def folder_of(epochs: Mapping[Subject, Any], cache_dir: Path) -> Path:
    """Write these subjects' epochs as a lab's folder. The same epochs give the same folder."""
    names = list(map(_file_name, epochs))
    if not names or len(set(names)) < len(names):
        raise UserError(f"epochs= needs each subject once, and has {listing(epochs) or 'none'}.")
    epochs = {label: _checked(epochs[label], f"epochs[{label!r}]") for label in epochs}
    key = digest(dict(zip(names, map(_content, epochs.values()), strict=True)))
    return cached_folder(cache_dir / "epochs" / key[:32], partial(_save, epochs))


def _file_name(label: Subject) -> str:
    if not re.fullmatch(r"sub-[a-zA-Z0-9]+", name := subject_label(subject_id(label))):
        raise UserError(f"A subject's label has only letters and digits, unlike {label!r}.")
    return f"{name}-epo.fif"


def _checked(epochs: Any, source: str) -> Any:
    """Return a copy of the epochs in which any paths in the metadata are text."""
    import mne

    if not isinstance(epochs, mne.BaseEpochs):
        raise UserError(
            f"{source} is a {type(epochs).__name__}, and must be mne.Epochs.\n"
            "For an array, use brainalign.epochs_from_array."
        )
    epochs = copy(epochs) if epochs.preload else epochs.copy().load_data()
    if epochs.metadata is not None:
        plain = epochs.metadata.map(lambda x: os.fspath(x) if isinstance(x, os.PathLike) else x)
        with mne.use_log_level("warning"):
            epochs.metadata = plain
    return epochs


def _content(epochs: Any) -> list[object]:
    info, metadata = epochs.info, epochs.metadata
    places = [channel["loc"] for channel in info["chs"]]
    arrays = epochs.get_data(copy=False), epochs.times, epochs.events, epochs.selection, places
    return [
        [xxhash.xxh3_128_hexdigest(np.ascontiguousarray(array).data) for array in arrays],
        [info["ch_names"], info.get_channel_types(), info["bads"], epochs.drop_log],
        [_history(epochs), str(epochs.event_id), str(info["projs"])],
        *[info["description"]] * (info["description"] == PLAIN_RESPONSES),
        None if metadata is None else metadata.to_csv(),
    ]


def _history(epochs: Any) -> str:
    """Describe what was done to the epochs. The folders of stored runs are named after this."""
    return str(provenance_of(epochs.info, epochs.baseline)).replace(", compensation=None", "")


def _save(epochs: Mapping[Subject, Any], folder: Path) -> None:
    for label, trials in epochs.items():
        trials.save(folder / _file_name(label), fmt="double", verbose="error")
