"""What a reader of some file layout hands to the rest of the pipeline."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

Split = Literal["train", "test"]
Method = Literal["zscore", "none"]
SPLITS: tuple[Split, Split] = ("train", "test")

# Trial numbers (n,), and those trials' signals (n, channels, samples).
Piece = tuple[np.ndarray, np.ndarray]
VALUES_PER_PIECE = 2**24


@dataclass(frozen=True)
class Trials:
    """One subject's single trials of one split.

    Attributes:
        path: The file to blame for their faults.
        images: The image id of each trial.
        concepts: The concept of each image id.
        channels: Names along the signals' second axis.
        times: Seconds from stimulus onset along the third.
        pieces: Yields every trial once, a few at a time and in any order.
        bad_channels: Channels whose samples must not be used.
        notes: What the user should know about how these trials were read.
    """

    path: Path
    images: list[str]
    concepts: dict[str, str]
    channels: list[str]
    times: np.ndarray
    pieces: Callable[[], Iterator[Piece]]
    bad_channels: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Source(ABC):
    """One subject's files."""

    layout: str
    # What `whitening: auto` means for these files.
    default_whitening: Method

    @property
    @abstractmethod
    def files(self) -> list[Path]:
        """Every file that `read` depends on."""

    @abstractmethod
    def read(self, split: Split) -> Trials: ...

    def settings(self) -> Any:
        """Whatever else `read` depends on, in plain types."""
        return None


def piece_slices(n_trials: int, values_per_trial: int) -> Iterator[slice]:
    step = max(1, VALUES_PER_PIECE // max(1, values_per_trial))
    return (slice(start, min(start + step, n_trials)) for start in range(0, n_trials, step))
