"""The options that say what is done to trials, and which trials they reject."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from brainalign.data.preprocessing.channels import Channels
from brainalign.data.readers.source import Method, Span, Split
from brainalign.errors import UserError, listing

# The pass band's edges in Hz. None leaves that side open.
Band = tuple[float | None, float | None]
Resampling = Literal["exact", "mne"]


@dataclass(frozen=True)
class Treatment:
    """In order: filters, reference, baseline, rate, window, rejection, whitening, channels, means.

    Attributes:
        continuous: Whether the epochs are cut from a continuous recording.
        filter: The band-pass that a continuous recording gets before it is cut.
        notch: The frequencies that are taken out of it.
        reference: `average`, or the channels whose mean becomes the EEG's reference.
        reject: The greatest peak-to-peak amplitude of a trial, for all channels or by their type.
        resampling: `exact` keeps a sample at the stimulus, and `mne` one at the epoch's start.
        prewhitened: How the files' makers had whitened them.
    """

    baseline: Span | None
    rate: float | None
    window: Span | None
    whitening: Method
    channels: Channels
    repetitions: dict[Split, int | None]
    continuous: bool
    filter: Band | None = None
    notch: float | list[float] | None = None
    reference: str | list[str] | None = None
    reject: float | dict[str, float] | None = None
    resampling: Resampling = "mne"
    prewhitened: Method = "none"

    @property
    def span(self) -> Span:
        """The epoch to cut from a continuous recording."""
        spans = [self.window or (-0.2, 1.0), *([self.baseline] if self.baseline else [])]
        return min(start for start, _ in spans), max(end for _, end in spans)


def check_cleaning(band: Any, notch: Any, reference: Any, reject: Any) -> None:
    low, high = band if band not in ("auto", None) else (None, None)
    if (low and low < 0.01) or (high is not None and not high > (low or 0)):
        raise UserError(
            f"--data.filter must be [low, high] in Hz, from 0.01 up, not {list(band)}. "
            "null leaves a side open."
        )
    for option, value, least in ("notch", notch, 1), ("reject", reject, 0):
        numbers = [*value.values()] if isinstance(value, dict) else value
        numbers = numbers if isinstance(numbers, list) else [numbers]
        if value is not None and not (numbers and all(number > least for number in numbers)):
            raise UserError(f"--data.{option} must be above {least}, not {value}.")
    if reference in ([], ""):
        raise UserError("--data.reference is empty. Give average, or channels, or drop it.")


REJECTED = "rejected by amplitude"
# A limit this many times above the usual trial was meant in another unit.
_MOST_TIMES_USUAL = 1000


def within_limits(
    sizes: np.ndarray, kinds: np.ndarray, reject: float | Mapping[str, float], path: Path
) -> np.ndarray:
    """(trials,), from the peak-to-peak `sizes` (trials, channels) of channels of these types."""
    present = list(dict.fromkeys(kinds.tolist()))
    if not isinstance(reject, Mapping) and len(present) > 1:
        raise UserError(
            f"--data.reject: {path} has {listing(present)} channels, in different units. "
            "Give a limit for each, as in '{eeg: 150e-6, mag: 4e-12}'."
        )
    limits = reject if isinstance(reject, Mapping) else dict.fromkeys(present, reject)
    kept = np.ones(len(sizes), bool)
    for kind, limit in limits.items():
        if kind not in present:
            raise UserError(
                f"--data.reject: {path} has no {kind} channels, only {listing(present)}."
            )
        largest = sizes[:, kinds == kind].max(1)
        if 0 < _MOST_TIMES_USUAL * (usual := np.median(largest)) < limit:
            raise UserError(
                f"--data.reject: the {kind} trials of {path} span about {usual:.2g}, so {limit:g} "
                "would reject none. Give it in their unit: 150e-6 for 150 microvolts, say."
            )
        kept &= largest <= limit
    return kept
