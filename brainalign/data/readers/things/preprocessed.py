"""The preprocessed copies of THINGS-EEG2 and THINGS-MEG that this field's code bases write."""

import json
import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from brainalign._utils.pickles import read_pickled_dict
from brainalign.caveats import Caveat
from brainalign.data.names import concept_of, subject_in
from brainalign.data.readers.source import SIDES, Side, Source, Span, Trials
from brainalign.data.readers.things.images import ThingsImages
from brainalign.data.trials import IMAGE_ORDER, trials_in_file
from brainalign.errors import UserError, reading
from brainalign.spec import Subject


@dataclass(frozen=True)
class _Content:
    """A file's `eeg` (..., repetitions, channels, samples), with `ids` by image or repetition."""

    eeg: Any
    channels: Any
    times: Any
    ids: Any = None
    notes: tuple[str, ...] = ()


class Preprocessed(Source):
    """A subject's folder with one whitened array for each split."""

    default_whitening = "none"
    lists_slowly = True
    keeps_test_images_apart = True
    file_names: ClassVar[dict[Side, str]]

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
        return [self.images.orders(split) for split in SIDES]

    def trials(self) -> pd.DataFrame:
        tables, n_images = [], 0
        for split in SIDES:
            whole, order = self._whole_file(split)
            place = {image: n_images + at for at, image in enumerate(dict.fromkeys(order))}
            concept = {image: concept_of(image) for image in place}
            columns = {
                "concept": [concept[image] for image in whole.images],
                "split": split,
                IMAGE_ORDER: [place[image] for image in whole.images],
            }
            name = f"{self.folder.name}/{self.file_names[split]}"
            tables.append(trials_in_file(name, whole.images, **columns))
            n_images += len(place)
            del whole  # Gigabytes, perhaps, that must go before the next file comes.
        return pd.concat(tables, ignore_index=True)

    def read(self, file: str, trials: pd.DataFrame, span: Span) -> Trials:
        whole, _ = self._whole_file(
            "test" if Path(file).name == self.file_names["test"] else "train"
        )
        if len(trials) < len(whole.images):
            whole = whole.only(trials["number"].to_numpy())
        return replace(whole, numbers=trials.index.to_numpy())

    def _whole_file(self, split: Side) -> tuple[Trials, list[str]]:
        """Open all of a file's trials, and list its images in the data set's own order."""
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
                caveats += [] if self.images.orders(split) else [Caveat("no_concept_names")]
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
            caveats.append(Caveat("osf_release"))

        notes += content.notes
        numbers, read = np.arange(len(images)), signals.__getitem__
        whole = Trials(path, images, numbers, channels, times, read, notes=notes, caveats=caveats)
        return whole, order

    def _assumed_ids(
        self, image_axes: list[int], split: Side, path: Path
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
        """Return nothing, since these files name their images themselves."""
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
