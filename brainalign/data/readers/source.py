"""What a reader of some file layout hands to the rest of the pipeline."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

Split = Literal["train", "test"]
SPLITS: tuple[Split, Split] = ("train", "test")
Method = Literal["mvnn", "zscore", "none"]
# Start and end, in seconds from stimulus onset.
Span = tuple[float, float]

VALUES_PER_PIECE = 2**21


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


class Source(ABC):
    """One subject's files."""

    layout: ClassVar[str]
    # What `whitening: auto` and `rate: null` mean for these files.
    default_whitening: ClassVar[Method]
    default_rate: ClassVar[float | None] = None
    # Whether `read` cuts the epochs, so that `baseline: auto` subtracts one.
    continuous: ClassVar[bool] = False
    # Each session is whitened by its own training trials.
    sessions: Sequence[str] = ("all",)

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


def piece_slices(n_trials: int, values_per_trial: int) -> Iterator[slice]:
    step = max(1, VALUES_PER_PIECE // max(1, values_per_trial))
    return (slice(start, min(start + step, n_trials)) for start in range(0, n_trials, step))
