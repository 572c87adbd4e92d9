"""Data that arrive as `mne.Epochs`. They go to the cache, and are read like a lab's files."""

import os
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from brainalign._utils.checksums import cached_folder, stamps
from brainalign._utils.files import digest
from brainalign.config.plugin_code import code_digests
from brainalign.data.names import subject_id, subject_label
from brainalign.data.readers.epochs import provenance_of
from brainalign.data.readers.recordings import Recordings
from brainalign.data.readers.recordings.finding import DataFile, Found
from brainalign.errors import UserError, listing
from brainalign.registry import option_parameters, to_recipe
from brainalign.spec import Subject


class DataSet(Recordings):
    """A data set of your own. The split, the whitening and the checks are those of `Recordings`."""

    @abstractmethod
    def find_subjects(self) -> list[Subject]:
        """The subjects under `self.root`, as numbers or labels, without reading their signals."""

    @abstractmethod
    def files(self, subject: Subject) -> Sequence[Path]:
        """Every file that `read` opens. It is called again only after one of them has changed."""

    @abstractmethod
    def read(self, subject: Subject) -> Any:
        """The subject's trials as `mne.Epochs`, with the metadata that a lab's epochs have."""

    def has_continuous(self) -> bool:
        return False

    @property
    def _found(self) -> Found:
        return Found()

    def _found_of(self, subjects: list[Subject]) -> Found:
        for name in "task", "ignore", "subject_pattern":
            if getattr(self.reading, name) is not None:
                raise UserError(f"--data.{name}: {self.data_set} finds its files itself. Drop it.")
        labels = {subject_id(label): label for label in self.find_subjects()}
        options = to_recipe(self)["options"]
        added = {name: options[name] for name in options.keys() - option_parameters(DataSet)}
        reader = [self.data_set, code_digests([type(self)]), str(self.root), added]
        found = Found(other_subjects=[subject for subject in labels if subject not in subjects])
        for subject in subjects:
            key = digest([reader, subject, stamps(map(Path, self.files(labels[subject])))])
            folder = self.cache_dir / "epochs" / key[:32]
            cached_folder(folder, partial(self._write, labels[subject]))
            found.files.append(DataFile(folder / _file_name(subject), subject))
        return found

    def _write(self, label: Subject, folder: Path) -> None:
        _save({label: _checked(self.read(label), f"{self.data_set}.read({label!r})")}, folder)


def folder_of(epochs: Mapping[Subject, Any], cache_dir: Path) -> Path:
    """A lab's folder with these subjects' epochs. The same epochs always give the same folder."""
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
    """With paths in the metadata as text. The caller's object stays as it is."""
    import mne

    if not isinstance(epochs, mne.BaseEpochs):
        raise UserError(f"{source} is a {type(epochs).__name__}, and must be mne.Epochs.")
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
        [str(provenance_of(info, epochs.baseline)), str(epochs.event_id), str(info["projs"])],
        None if metadata is None else metadata.to_csv(),
    ]


def _save(epochs: Mapping[Subject, Any], folder: Path) -> None:
    for label, trials in epochs.items():
        trials.save(folder / _file_name(label), fmt="double", verbose="error")
