"""The options that say what is done to trials, and which trials they reject."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from brainalign.data.preprocessing.channels import Channels
from brainalign.data.readers.source import Side, Source, Span, WhiteningMethod
from brainalign.errors import UserError, listing

# The pass band's edges in Hz. None leaves that side open.
Band = tuple[float | None, float | None]
Resampling = Literal["exact", "mne"]


CONTINUOUS_BASELINE = (-0.2, 0.0)
# Longer than any trial, and shorter than any window given in milliseconds.
_MOST_SECONDS = 30
# A trained model may be scored on data that were treated otherwise in a step with this mark. Its
# channels and times are compared by themselves.
_MAY_DIFFER = {"may_differ": True}


@dataclass(frozen=True)
class Treatment:
    """What is done to one subject's trials.

    The order is: filters, reference, baseline, rate, window, rejection, damping, whitening, the
    choice of channels, and averaging. A new step's field gets a default that leaves trials as they
    are. Stored checkpoints, calibrations and runs then stay valid.

    Attributes:
        continuous: Whether the epochs are cut from a continuous recording.
        filter: The band-pass that a continuous recording gets before it is cut.
        notch: The frequencies that are taken out of it.
        reference: `average`, or the channels whose mean becomes the EEG's reference.
        reject: The greatest peak-to-peak amplitude of a trial, for all channels or by their type.
        resampling: `exact` keeps a sample at the stimulus, and `mne` one at the epoch's start.
        prewhitened: How the files' makers had whitened them.
        robust: Whether wild trials are damped, and recordings of another scale whitened apart.
    """

    baseline: Span | None
    rate: float | None = field(metadata=_MAY_DIFFER)
    window: Span | None = field(metadata=_MAY_DIFFER)
    whitening: WhiteningMethod
    channels: Channels = field(metadata=_MAY_DIFFER)
    repetitions: dict[Side, int | None] = field(metadata=_MAY_DIFFER)
    continuous: bool = field(metadata=_MAY_DIFFER)
    filter: Band | None
    notch: float | list[float] | None
    reference: str | list[str] | None
    reject: float | dict[str, float] | None = field(metadata=_MAY_DIFFER)
    resampling: Resampling = field(metadata=_MAY_DIFFER)
    prewhitened: WhiteningMethod = field(metadata=_MAY_DIFFER)
    robust: bool = field(default=False, metadata=_MAY_DIFFER)

    @classmethod
    def for_source(
        cls,
        source: Source,
        prewhitened: WhiteningMethod,
        baseline: Span | Literal["auto"] | None,
        rate: float | None,
        whitening: WhiteningMethod | Literal["auto"],
        **options: Any,
    ) -> Self:
        """Settle what `auto` means for these files. The other options are fields as they are."""
        usual_baseline = CONTINUOUS_BASELINE if source.continuous else None
        is_as_stored = whitening == "auto" and source.default_whitening == "none"
        no_cleaning: dict[str, Any] = dict.fromkeys(("filter", "notch", "reference", "reject"))
        return cls(
            baseline=usual_baseline if baseline == "auto" else baseline,
            rate=rate or source.default_rate,
            whitening=source.default_whitening if whitening == "auto" else whitening,
            continuous=source.continuous,
            resampling="mne",
            prewhitened=prewhitened if is_as_stored else "none",
            **no_cleaning | options,
        )

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Read the fields that a stored record has. The others get their defaults."""
        return cls(**{step.name: record[step.name] for step in fields(cls) if step.name in record})

    @classmethod
    def binding_steps(cls) -> list[str]:
        """Name the steps in which data must agree with those that a model was trained on."""
        return [step.name for step in fields(cls) if not step.metadata.get("may_differ")]

    def key(self) -> dict[str, Any]:
        """Return the fields for a digest, without those that are at their default."""
        values = asdict(self)
        return {
            step.name: values[step.name]
            for step in fields(self)
            if values[step.name] != step.default
        }

    @property
    def span(self) -> Span:
        """The epoch to cut from a continuous recording."""
        spans = [self.window or (-0.2, 1.0), *([self.baseline] if self.baseline else [])]
        return min(start for start, _ in spans), max(end for _, end in spans)


def check_span(option: str, span: Span | None) -> None:
    if span and not -_MOST_SECONDS <= span[0] < span[1] <= _MOST_SECONDS:
        raise UserError(
            f"--data.{option} must be [start, end] in seconds, within {_MOST_SECONDS} s of the "
            f"stimulus, not {list(span)}."
        )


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
    """Mark the trials to keep, given peak-to-peak `sizes` (trials, channels) and channel types."""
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
