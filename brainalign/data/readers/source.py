"""What a reader of some file layout hands to the rest of the pipeline."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from brainalign._utils.files import is_litter

Split = Literal["train", "test"]
SPLITS: tuple[Split, Split] = ("train", "test")
Method = Literal["mvnn", "zscore", "none"]
# Start and end, in seconds from stimulus onset.
Span = tuple[float, float]

# The session of recordings that name none, or that are whitened together.
ONE_SESSION = "all"

VALUES_PER_PIECE = 2**21
_FEW_VALUES = 2**17


@dataclass(frozen=True)
class Provenance:
    """What has been done to signals by the time they are read, as far as their file says.

    Attributes:
        highpass: In Hz, or 0.
        lowpass: In Hz, or half the rate.
        baseline: The span whose mean was subtracted.
        rereferenced: Whether the EEG has another reference than it was recorded with.
    """

    highpass: float
    lowpass: float
    baseline: Span | None
    rereferenced: bool


@dataclass(frozen=True)
class Trials:
    """The single trials of one split in one file.

    Attributes:
        path: The file to blame for their faults.
        images: The image id of each trial, with each image's repetitions in order.
        shown: The concept of each image, dropped trials' too, in the data set's own order.
        channels: Names along the signals' second axis.
        times: Seconds from stimulus onset along the third.
        read: Gives a slice of the trials as (n, channels, samples).
        bad_channels: Channels whose samples must not be used.
        dropped: How many trials were left out, by reason.
        notes: What the user should know about how these trials were read.
        caveats: What a reader of any result on them must know.
        faults: Why a new run must not use them. A stored run gets these as caveats.
        kinds: Each channel's type in MNE's words. None means that all are EEG.
        provenance: None if the file does not say.
        sfreq: Samples per second, which a single sample's time does not tell.
    """

    path: Path
    images: list[str]
    shown: dict[str, str]
    channels: list[str]
    times: np.ndarray
    read: Callable[[slice], np.ndarray]
    bad_channels: list[str] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    kinds: list[str] | None = None
    provenance: Provenance | None = None
    sfreq: float | None = None

    @property
    def rate(self) -> float:
        return rate_of(self.times) if len(self.times) > 1 else self.sfreq or 1.0

    @property
    def kind_of(self) -> dict[str, str]:
        return dict(zip(self.channels, self.kinds or ["eeg"] * len(self.channels), strict=True))

    def pieces(self) -> Iterator[slice]:
        return piece_slices(len(self.images), len(self.channels) * len(self.times))

    def only(self, kept: np.ndarray) -> "Trials":
        """The trials at these positions, which ascend."""

        def read(piece: slice) -> np.ndarray:
            wanted = kept[piece]
            runs = np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1)
            return np.concatenate([self.read(slice(run[0], run[-1] + 1)) for run in runs])

        return replace(self, images=[self.images[position] for position in kept], read=read)

    def on_channels(self, picks: list[int]) -> "Trials":
        names, kinds = (
            [each[at] for at in picks] for each in (self.channels, [*self.kind_of.values()])
        )
        return replace(
            self, channels=names, kinds=kinds, read=lambda piece: self.read(piece)[:, picks]
        )

    def changed(self, change: Callable[[np.ndarray], np.ndarray], **fields: Any) -> "Trials":
        """With `change` applied to each piece that is read."""
        return replace(self, read=lambda piece: change(self.read(piece)), **fields)

    def in_memory_if_small(self) -> "Trials":
        """A live trial is looked at several times, and each reading costs more than the rest."""
        if not 0 < len(self.images) * len(self.channels) * len(self.times) <= _FEW_VALUES:
            return self
        return replace(self, read=self.read(slice(None)).__getitem__)

    def sample(self, count: int = 64) -> "Trials":
        """Up to `count` evenly spread trials."""
        if len(self.images) <= count:
            return self
        return self.only(np.arange(count) * len(self.images) // count)


class Source(ABC):
    """One subject's files."""

    layout: ClassVar[str]
    # What `whitening: auto` and `rate: null` mean for these files.
    default_whitening: ClassVar[Method]
    default_rate: ClassVar[float | None] = None
    # Whether `read` cuts the epochs, so that `baseline: auto` subtracts one.
    continuous: ClassVar[bool] = False
    # Each session is whitened by its own training trials.
    sessions: Sequence[str] = (ONE_SESSION,)
    # Other sessions that were recorded, each with the one whose whitening it gets.
    whitened_with: Mapping[str, str] = {}
    # Sessions that are only tested on. Their training trials give their whitening, and no rows.
    test_sessions: Collection[str] = ()

    @property
    @abstractmethod
    def files(self) -> list[Path]:
        """Every file that `read` depends on, whether or not it is there."""

    @abstractmethod
    def read(self, session: str, split: Split, span: Span) -> list[Trials]:
        """A session's trials, file by file. Only continuous recordings are cut to `span`."""

    def settings(self) -> Any:
        """Whatever else `read` depends on, in plain types."""
        return None

    def sensors(self) -> Any:
        """The recording's `mne.Info`, if it has one."""
        return None

    def known_images(self, split: Split) -> list[str]:
        """The split's image ids, if they can be had without reading the signals."""
        return []

    def seconds_per_trial(self) -> float | None:
        """The usual time from one image to the next, if the files tell."""
        return None

    def release(self) -> None:  # noqa: B027
        """Let go of whatever `read` has kept."""

    def presentations(self) -> list[list[str]]:
        """For each file, the image ids in the order in which they were shown, if that is known."""
        return []


def rate_of(times: np.ndarray | list[float]) -> float:
    return float(f"{(len(times) - 1) / (times[-1] - times[0]):.7g}")


def piece_slices(n_trials: int, values_per_trial: int) -> Iterator[slice]:
    step = max(1, VALUES_PER_PIECE // max(1, values_per_trial))
    return (slice(start, min(start + step, n_trials)) for start in range(0, n_trials, step))


# These hold thousands of folders, and never anything that is searched for.
IMAGE_FOLDERS = {"train": ("training_images", "train_images"), "test": ("test_images",)}
NOT_ENTERED = {*IMAGE_FOLDERS["train"], *IMAGE_FOLDERS["test"], "object_images"}


def entries(folder: Path, depth: int) -> Iterator[Path]:
    """Files and folders down to `depth` levels, shallow ones first, in name order."""
    level = [folder]
    for _ in range(depth):
        level = [
            child
            for parent in level
            if parent == folder or (parent.name not in NOT_ENTERED and parent.is_dir())
            for child in sorted(parent.glob("*"))
            if not is_litter(child)
        ]
        yield from level
