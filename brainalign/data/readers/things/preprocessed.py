"""The preprocessed copies of THINGS-EEG2 and THINGS-MEG that this field's code bases write."""

import json
import math
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from brainalign._utils.pickles import read_pickled_dict
from brainalign.data.names import concept_of, subject_in
from brainalign.data.readers.source import SPLITS, Source, Span, Split, Trials
from brainalign.data.readers.things.images import NO_CONCEPT_NAMES, ThingsImages
from brainalign.errors import UserError, reading
from brainalign.spec import Subject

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
    notes: tuple[str, ...] = ()


class Preprocessed(Source):
    """A subject's folder with one whitened array for each split."""

    default_whitening = "none"
    file_names: ClassVar[dict[Split, str]]

    def __init__(self, folder: Path, images: ThingsImages) -> None:
        self.folder = folder
        self.images = images

    @classmethod
    def subject_at(cls, path: Path) -> Subject | None:
        subject = subject_in(path)
        files = (path / name for name in cls.file_names.values())
        return subject if subject is not None and any(map(Path.is_file, files)) else None

    @abstractmethod
    def _load(self, path: Path) -> _Content: ...

    @property
    def files(self) -> list[Path]:
        return [self.folder / name for name in self.file_names.values()]

    def settings(self) -> Any:
        return [self.images.orders(split) for split in SPLITS]

    def read(self, session: str, split: Split, span: Span) -> list[Trials]:
        path = self.folder / self.file_names[split]
        content = self._load(path)
        with reading(path, f"the {self.layout} layout"):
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
            caveats = []
            if content.ids is None:
                ids, notes = self._assumed_ids(image_axes, split, path)
                caveats += [] if self.images.orders(split) else [NO_CONCEPT_NAMES]
                order = ids
            else:
                paths = [str(name) for name in np.ravel(content.ids)]
                ids, notes = [self.images.identify(name) for name in paths], []
                order = [self.images.identify(name) for name in self.images.in_order(paths)]
        if len(ids) not in (n_images, n_images * repetitions):
            raise UserError(f"{path} has responses to {n_images:,} images but {len(ids):,} ids.")
        images = np.repeat(ids, n_images * repetitions // len(ids)).tolist()
        signals = eeg.reshape(-1, n_chans, n_times)
        # The authors cut the baseline from the data but not from the times.
        times = times[-n_times:]
        if times[0] < 0 and np.allclose(np.diff(times), 0.01):
            caveats.append(_OSF_RELEASE)

        shown = {image: concept_of(image) for image in order}
        notes += content.notes
        read = signals.__getitem__
        return [Trials(path, images, shown, channels, times, read, notes=notes, caveats=caveats)]

    def _assumed_ids(
        self, image_axes: list[int], split: Split, path: Path
    ) -> tuple[list[str], list[str]]:
        count = math.prod(image_axes)
        orders = self.images.orders(split)
        for description, ids in orders.items():
            if len(ids) == count:
                return ids, [f"Response files have no image ids: assumed {description}."]
        if orders:
            counts = "; ".join(f"{len(ids):,} in {name}" for name, ids in orders.items())
            raise UserError(
                f"{path} has responses to {count:,} images and no ids, and that does not match "
                f"the {split} images ({counts}).\nRestore missing images or remove extra ones."
            )
        size = image_axes[1] if len(image_axes) == 2 else self.images.per_concept[split]
        return [self.images.numbered(split, row, size) for row in range(count)], [
            f"No list of images was found: {split} images are numbered by position, {size} to a "
            "concept."
        ]


class UbpFiles(Preprocessed):
    layout = "UBP and HyFI"
    file_names: ClassVar = {"train": "train.pt", "test": "test.pt"}

    def settings(self) -> Any:
        """These files name their images themselves."""
        return self.images.name

    def _load(self, path: Path) -> _Content:
        keys = "eeg", "ch_names", "times", "img"
        stored = read_pickled_dict(path, keys)
        return _Content(*(stored[key] for key in keys))


class UbpMegFiles(UbpFiles):
    def _load(self, path: Path) -> _Content:
        stored = read_pickled_dict(path, ("eeg", "img"))
        eeg = np.asarray(stored["eeg"])
        eeg = eeg[:, None] if eeg.ndim == 3 else eeg
        n_chans, n_times = (0, 0, *eeg.shape)[-2:]
        channels = stored.get("ch_names", [f"MEG{number + 1:03d}" for number in range(n_chans)])
        times = stored.get("times", np.arange(n_times) / 200)
        note = "These files give no times: assumed 200 Hz from stimulus onset."
        return _Content(eeg, channels, times, stored["img"], () if "times" in stored else (note,))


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
