"""The options that say what is done to trials."""

from dataclasses import dataclass
from typing import Any, Literal

from brainalign.data.preprocessing.channels import Channels
from brainalign.data.readers.source import Method, Span, Split
from brainalign.errors import UserError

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
