"""Band-pass and notch a continuous recording of any length in bounded memory."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from brainalign.data.preprocessing.treatment import Band
from brainalign.data.readers.source import Provenance
from brainalign.errors import UserError

_VALUES_PER_STRETCH = 2**23
# MNE's notch filter has a transition band of half a hertz on each side.
_NOTCH_SECONDS = 6.6


def notch_frequencies(notch: float | list[float] | None, rate: float) -> list[float]:
    """One frequency stands for the mains with its harmonics."""
    if isinstance(notch, list) or notch is None:
        return notch or []
    return [notch, *np.arange(2 * notch, 0.99 * rate / 2 - 1, notch).tolist()]


class Filter:
    """MNE's zero-phase FIR filters, with its default design."""

    def __init__(
        self, band: Band | None, notch: float | list[float] | None, rate: float, path: Path
    ) -> None:
        from mne.filter import create_filter

        self._band, self._rate = band or (None, None), rate
        self._notches = notch_frequencies(notch, rate)
        highest = {"filter": max(filter(None, self._band), default=0)}
        highest["notch"] = max(self._notches, default=-1) * 1.0025 + 0.5
        for option, frequency in highest.items():
            if frequency >= rate / 2:
                raise UserError(
                    f"--data.{option}: {path} was sampled at {rate:g} Hz, so it holds only what "
                    f"is well below {rate / 2:g} Hz."
                )
        n_taps = len(create_filter(None, rate, *self._band, verbose="error")) if band else 0
        # How many samples to each side an output depends on.
        self.reach = (n_taps + bool(self._notches) * round(_NOTCH_SECONDS * rate)) // 2 + 2

    def applied_to(self, before: Provenance) -> Provenance:
        low, high = self._band
        band = max(before.highpass, low or 0), min(before.lowpass, high or np.inf)
        return replace(before, highpass=float(band[0]), lowpass=float(band[1]))

    def __call__(self, signals: np.ndarray) -> np.ndarray:
        """float64 (..., samples), filtered in place. Samples that are not numbers stay so."""
        from mne.filter import filter_data, notch_filter

        flat = signals.reshape(-1, signals.shape[-1])
        gaps = ~np.isfinite(flat)
        # A bridge over each gap keeps the filter from spreading it.
        for row in np.flatnonzero(gaps.any(1)):
            known = np.flatnonzero(~gaps[row])
            flat[row] = (
                np.interp(range(flat.shape[1]), known, flat[row, known]) if len(known) else 0
            )
        # MNE pads a short stretch with zeros, which an amplifier's offset would make a step.
        offset = flat.mean(1, keepdims=True)
        flat -= offset
        quiet = {"copy": False, "verbose": "error"}
        if self._notches:
            flat = notch_filter(flat, self._rate, self._notches, **quiet)
        if any(self._band):
            flat = filter_data(flat, self._rate, *self._band, **quiet)
        if not self._band[0]:
            flat += offset
        flat[gaps] = np.nan
        return flat.reshape(signals.shape)


def filtered(
    read: Callable[[int, int], np.ndarray],
    shape: tuple[int, int],
    breaks: Sequence[int],
    apply: Filter,
    scratch: Path,
) -> np.ndarray:
    """The recording (channels, samples) that `read(start, stop)` gives, as a temporary file.

    No filter reaches across `breaks`, the samples at which the recording was joined.
    """
    n_channels, n_samples = shape
    step = max(_VALUES_PER_STRETCH // n_channels, 4 * apply.reach)
    stretches = [
        (max(first, start - apply.reach), start, min(start + step, last), last)
        for first, last in pairwise(sorted({0, *breaks, n_samples}))
        for start in range(first, last, step)
    ]
    scratch.mkdir(parents=True, exist_ok=True)
    # Written and not mapped, since a full disk would kill a process that writes to a map.
    with tempfile.TemporaryFile(dir=scratch) as file:
        for before, start, stop, last in stretches:
            signals = apply(read(before, min(stop + apply.reach, last)))
            file.write(
                np.ascontiguousarray(signals[:, start - before : stop - before].T, "f4").data
            )
        file.flush()
        return np.memmap(file, np.float32, "r", shape=(n_samples, n_channels)).T
