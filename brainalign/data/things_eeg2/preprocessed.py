"""The preprocessed copies of THINGS-EEG2 that this field's code bases write."""

import json
import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from brainalign.data.names import concept_of, image_id
from brainalign.data.pickles import read_pickled_dict
from brainalign.data.source import SPLITS, Piece, Source, Split, Trials, piece_slices
from brainalign.data.stimuli import Stimuli
from brainalign.errors import UserError, reading

_IMAGES_PER_CONCEPT = {"train": 10, "test": 1}
_OSF_RELEASE = (
    "These are the OSF release's data (100 Hz, whitened with test data too), not the papers' input."
)


@dataclass(frozen=True)
class _Content:
    """`eeg` is (..., repetitions, channels, samples). `ids` are per image or per repetition."""

    eeg: Any
    channels: Any
    times: Any
    ids: Any = None


class Preprocessed(Source):
    """A subject's folder with one whitened array for each split."""

    default_whitening = "none"
    file_names: ClassVar[dict[Split, str]]

    def __init__(self, folder: Path, stimuli: Stimuli) -> None:
        self.folder = folder
        self.stimuli = stimuli

    @abstractmethod
    def _load(self, path: Path) -> _Content: ...

    @property
    def files(self) -> list[Path]:
        return [self.folder / name for name in self.file_names.values()]

    def settings(self) -> Any:
        return [self.stimuli.orders(split) for split in SPLITS]

    def read(self, split: Split) -> Trials:
        path = self.folder / self.file_names[split]
        content = self._load(path)
        with reading(path, f"THINGS-EEG2 in the {self.layout} layout"):
            eeg, channels = np.asarray(content.eeg), [str(name) for name in content.channels]
            times = np.asarray(content.times, dtype=np.float64).ravel()
            if eeg.ndim not in (4, 5) or eeg.dtype.kind != "f" or not eeg.size:
                raise UserError(
                    f"{path} holds {eeg.dtype} of the shape {eeg.shape}, not floating-point "
                    "images x repetitions x channels x samples."
                )
            *image_axes, repetitions, n_chans, n_times = eeg.shape
            if n_chans != len(channels) or n_times > len(times):
                raise UserError(
                    f"{path} has {n_chans} channels and {n_times} samples, but comes with "
                    f"{len(channels)} channel names and {len(times)} times."
                )
            n_images = math.prod(image_axes)
            if content.ids is None:
                ids, notes = self._assumed_ids(image_axes, split, path)
            else:
                ids, notes = [image_id(str(name)) for name in np.ravel(content.ids)], []
        if len(ids) not in (n_images, n_images * repetitions):
            raise UserError(f"{path} has responses to {n_images:,} images but {len(ids):,} ids.")
        images = np.repeat(ids, n_images * repetitions // len(ids)).tolist()
        signals = eeg.reshape(-1, n_chans, n_times)
        # The authors cut the baseline from the data but not from the times.
        times = times[-n_times:]
        if times[0] < 0 and np.allclose(np.diff(times), 0.01):
            notes.append(_OSF_RELEASE)

        def pieces() -> Iterator[Piece]:
            for piece in piece_slices(len(signals), n_chans * n_times):
                yield np.arange(piece.start, piece.stop), signals[piece]

        concepts = {image: concept_of(image) for image in ids}
        return Trials(path, images, concepts, channels, times, pieces, notes=notes)

    def _assumed_ids(
        self, image_axes: list[int], split: Split, path: Path
    ) -> tuple[list[str], list[str]]:
        count = math.prod(image_axes)
        orders = self.stimuli.orders(split)
        for description, ids in orders.items():
            if len(ids) == count:
                return ids, [f"Response files have no image ids: assumed {description}."]
        if orders:
            counts = "; ".join(f"{len(ids):,} in {name}" for name, ids in orders.items())
            raise UserError(
                f"{path} has responses to {count:,} images and no ids, and that does not match "
                f"the {split} images ({counts}).\nRestore missing images or remove extra ones."
            )
        size = image_axes[1] if len(image_axes) == 2 else _IMAGES_PER_CONCEPT[split]
        ids = [f"{split}_{row // size + 1:05d}/{row % size + 1:03d}" for row in range(count)]
        return ids, [
            f"Neither images nor image_metadata.npy were found: {split} images are numbered by "
            f"position, {size} to a concept."
        ]


class UbpFiles(Preprocessed):
    layout = "UBP and HyFI"
    file_names: ClassVar = {"train": "train.pt", "test": "test.pt"}

    def settings(self) -> None:
        """These files name their images themselves."""

    def _load(self, path: Path) -> _Content:
        keys = "eeg", "ch_names", "times", "img"
        stored = read_pickled_dict(path, keys)
        return _Content(*(stored[key] for key in keys))


class NeuroBridgeFiles(Preprocessed):
    layout = "NeuroBridge"
    file_names: ClassVar = {"train": "train.npy", "test": "test.npy"}

    @property
    def files(self) -> list[Path]:
        return [*super().files, self.folder.parent / "info.json"]

    def _load(self, path: Path) -> _Content:
        info_file = self.files[-1]
        with reading(info_file, "JSON with ch_names and times"):
            info = json.loads(info_file.read_bytes())
            channels, times = info["ch_names"], info["times"]
        with reading(path, "a plain NumPy array"):
            return _Content(np.load(path, mmap_mode="r"), channels, times)


class AtmFiles(Preprocessed):
    layout = "ATM, NICE and OSF"
    file_names: ClassVar = {
        "train": "preprocessed_eeg_training.npy",
        "test": "preprocessed_eeg_test.npy",
    }

    def _load(self, path: Path) -> _Content:
        keys = "preprocessed_eeg_data", "ch_names", "times"
        stored = read_pickled_dict(path, keys)
        return _Content(*(stored[key] for key in keys))
