"""What a reader of some file layout hands to the rest of the pipeline."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd

from brainalign._utils.files import digest, is_litter
from brainalign.caveats import Caveat

# Trials are converted in two sets. The training side includes those for validation.
Side = Literal["train", "test"]
SIDES: tuple[Side, Side] = ("train", "test")
WhiteningMethod = Literal["mvnn", "zscore", "none"]
# Start and end, in seconds from stimulus onset.
Span = tuple[float, float]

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
        compensation: The grade of CTF's gradient compensation.
    """

    highpass: float
    lowpass: float
    baseline: Span | None
    rereferenced: bool
    compensation: int | None = None


class Doubt(NamedTuple):
    """A place at which files can be read in two ways, and the option that says which is meant."""

    finding: str
    remedy: str


@dataclass(frozen=True)
class Trials:
    """The signals of some single trials in one file, which are read when they are needed.

    Attributes:
        path: The file to blame for their faults.
        images: The image id of each trial, with each image's repetitions in order.
        numbers: Each trial's row in its subject's table of trials.
        channels: Names along the signals' second axis.
        times: Seconds from stimulus onset along the third.
        read: Gives a slice of the trials as (n, channels, samples).
        bad_channels: Channels whose samples must not be used.
        dropped: The numbers of the trials that were wanted and cannot be used, by reason.
        notes: What the user should know about how these trials were read.
        caveats: What a reader of any result on them must know.
        kinds: Each channel's type in MNE's words. None means that all are EEG.
        provenance: None if the file does not say.
        sfreq: Samples per second, which a single sample's time does not tell.
        is_alias_free: Whether they have been filtered for the rate that they will be resampled to.
    """

    path: Path
    images: list[str]
    numbers: np.ndarray
    channels: list[str]
    times: np.ndarray
    read: Callable[[slice], np.ndarray]
    bad_channels: list[str] = field(default_factory=list)
    dropped: dict[str, list[int]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    caveats: list[Caveat] = field(default_factory=list)
    kinds: list[str] | None = None
    provenance: Provenance | None = None
    sfreq: float | None = None
    is_alias_free: bool = False

    @property
    def rate(self) -> float:
        return rate_of(self.times) if len(self.times) > 1 else self.sfreq or 1.0

    @property
    def kind_of(self) -> dict[str, str]:
        return dict(zip(self.channels, self.kinds or ["eeg"] * len(self.channels), strict=True))

    def pieces(self) -> Iterator[slice]:
        return piece_slices(len(self.images), len(self.channels) * len(self.times))

    def only(self, kept: np.ndarray) -> "Trials":
        """Return the trials at these positions, which ascend."""

        def read(piece: slice) -> np.ndarray:
            wanted = kept[piece]
            runs = np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1)
            return np.concatenate([self.read(slice(run[0], run[-1] + 1)) for run in runs])

        images = [self.images[position] for position in kept]
        return replace(self, images=images, numbers=self.numbers[kept], read=read)

    def without(self, is_dropped: np.ndarray, reason: str) -> "Trials":
        """Return the trials that are not marked (trials,), and note the others as dropped."""
        numbers = self.dropped.get(reason, []) + self.numbers[is_dropped].tolist()
        dropped = self.dropped | ({reason: numbers} if numbers else {})
        return replace(self.only(np.flatnonzero(~is_dropped)), dropped=dropped)

    def on_channels(self, picks: list[int]) -> "Trials":
        names, kinds = (
            [values[at] for at in picks] for values in (self.channels, [*self.kind_of.values()])
        )
        return replace(
            self, channels=names, kinds=kinds, read=lambda piece: self.read(piece)[:, picks]
        )

    def changed(self, change: Callable[[np.ndarray], np.ndarray], **fields: Any) -> "Trials":
        """Return these trials with `change` applied to each piece that is read."""
        return replace(self, read=lambda piece: change(self.read(piece)), **fields)

    def in_memory_if_small(self) -> "Trials":
        """Read a few trials only once. For a live trial, reading is most of the time."""
        if not 0 < len(self.images) * len(self.channels) * len(self.times) <= _FEW_VALUES:
            return self
        return replace(self, read=self.read(slice(None)).__getitem__)

    def sample(self, count: int = 64) -> "Trials":
        """Return up to `count` evenly spread trials."""
        if len(self.images) <= count:
            return self
        return self.only(np.arange(count) * len(self.images) // count)


class Source(ABC):
    """One subject's files. It lists their trials, and reads the signals of any of those."""

    layout: ClassVar[str]
    # What `whitening: auto` and `rate: null` mean for these files.
    default_whitening: ClassVar[WhiteningMethod]
    default_rate: ClassVar[float | None] = None
    # Whether `read` cuts the epochs, so that `baseline: auto` subtracts one.
    continuous: ClassVar[bool] = False
    # Whether `trials` has to read large files, so that its table is worth caching.
    lists_slowly: ClassVar[bool] = False
    # Whether each session is converted apart, even where it gets no whitening.
    keeps_sessions_apart: ClassVar[bool] = False
    # Whether the images and ready features of the data set's own test split are stored apart.
    keeps_test_images_apart: ClassVar[bool] = False

    @property
    @abstractmethod
    def files(self) -> list[Path]:
        """Every file that the trials depend on, whether or not it is there."""

    @abstractmethod
    def trials(self) -> pd.DataFrame:
        """Make the table that `data.trials` describes, without the column `subject`."""

    @abstractmethod
    def read(self, file: str, trials: pd.DataFrame, span: Span) -> Trials:
        """Open some rows of the table, all of one file. Only a recording is cut to `span`."""

    def settings(self) -> Any:
        """Return whatever the trials depend on besides the files, in plain types."""
        return None

    def key(self, trials: pd.DataFrame, whitened_as: Mapping[str, str]) -> Any:
        """Describe how the files are read and which trials are on which side, in plain types."""
        is_own_split = (trials["side"] == trials["split"]).all() and not trials[
            "whitens_only"
        ].any()
        if is_own_split:
            return self.settings()
        return [
            self.settings(),
            digest([trials[name].tolist() for name in ("side", "whitens_only")]),
        ]

    def doubts(self) -> list[Doubt]:
        """List the guesses that reading has made, for which a new run is refused."""
        return []

    def unusable(self, trials: pd.DataFrame, span: Span) -> pd.Series:
        """Give the reason for each of its trials whose epoch cannot be cut, without reading any."""
        return pd.Series(dtype=object)

    def faults(self, trials: pd.DataFrame, span: Span) -> list[Caveat]:
        """List the reasons for which a new run must not use these rows of the table."""
        return []

    def sensors(self) -> Any:
        """Return the recording's `mne.Info`, if it has one."""
        return None

    def seconds_per_trial(self) -> float | None:
        """Return the usual time from one image to the next, if the files tell."""
        return None

    def release(self) -> None:  # noqa: B027
        """Let go of whatever `read` has kept."""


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
