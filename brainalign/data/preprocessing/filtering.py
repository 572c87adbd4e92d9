"""Band-pass and notch a continuous recording of any length in bounded memory."""

import hashlib
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from math import ceil
from pathlib import Path
from typing import IO

import numpy as np
import torch
from scipy.fft import next_fast_len

from brainalign._utils.checksums import cached_folder, keep_latest
from brainalign._utils.files import digest
from brainalign.data.preprocessing.treatment import Band
from brainalign.data.readers.source import Provenance
from brainalign.errors import UserError

_VALUES_PER_STRETCH = 2**23
_MOST_BYTES_KEPT = 2**32
# The length of MNE's notch filter.
_NOTCH_SECONDS = 6.6


def notch_frequencies(notch: float | list[float] | None, rate: float) -> list[float]:
    """One frequency stands for the mains with its harmonics."""
    if isinstance(notch, list) or notch is None:
        return notch or []
    return [notch, *np.arange(2 * notch, 0.99 * rate / 2 - 1, notch).tolist()]


class Filter:
    """MNE's zero-phase FIR filters in its default design, as one kernel."""

    def __init__(
        self, band: Band | None, notch: float | list[float] | None, rate: float, path: Path
    ) -> None:
        from mne.filter import create_filter, notch_filter
        from scipy.signal import fftconvolve, unit_impulse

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
        kernel = np.ones(1)
        if self._notches:
            impulse = unit_impulse(2 * ceil(_NOTCH_SECONDS * rate) + 3, "mid")
            response = notch_filter(impulse, rate, self._notches, verbose="error")
            kernel = response[len(impulse) // 4 : -(len(impulse) // 4)]
        if any(self._band):
            kernel = fftconvolve(kernel, create_filter(None, rate, *self._band, verbose="error"))
        self._kernel = torch.from_numpy(kernel)
        # How many samples to each side an output depends on.
        self.reach = len(kernel) // 2

    @property
    def key(self) -> str:
        return hashlib.sha256(self._kernel.numpy().tobytes()).hexdigest()

    def applied_to(self, before: Provenance) -> Provenance:
        low, high = self._band
        band = max(before.highpass, low or 0), min(before.lowpass, high or np.inf)
        return replace(before, highpass=float(band[0]), lowpass=float(band[1]))

    def __call__(self, signals: np.ndarray, margins: tuple[int, int] = (0, 0)) -> np.ndarray:
        """float32 (..., samples), less the `margins` at each end, which only lend their samples.

        Where a margin is shorter than the reach, the signals are mirrored as MNE mirrors them.
        Samples that are not numbers stay so.
        """
        exact = np.require(signals, float, "W").reshape(-1, signals.shape[-1])
        gaps: dict[int, np.ndarray] = {}
        # A bridge over each gap keeps the filter from spreading it.
        for row in np.flatnonzero(~np.isfinite(offset := exact.mean(1))).tolist():
            exact, known = exact if gaps else exact.copy(), np.isfinite(exact[row])
            at, gaps[row] = np.arange(len(known)), ~known[margins[0] : len(known) - margins[1]]
            exact[row] = np.interp(at, at[known], exact[row, known]) if known.any() else 0
            offset[row] = exact[row].mean()
        # Without an amplifier's offset, single precision is enough, and twice as fast.
        centred = np.empty(exact.shape, np.float32)
        for row, channel in enumerate(exact):
            centred[row] = channel - offset[row]
        missing = [self.reach - margin for margin in margins]
        if any(missing):
            centred = np.pad(centred, [(0, 0), tuple(missing)], "reflect", reflect_type="odd")
        size = next_fast_len(centred.shape[1], real=True)
        spectrum = torch.fft.rfft(torch.from_numpy(centred), size)
        spectrum *= torch.fft.rfft(self._kernel, size).to(spectrum.dtype)
        result = torch.fft.irfft(spectrum, size)[:, 2 * self.reach : centred.shape[1]].numpy()
        if not self._band[0]:
            result += offset[:, None]
        for row, gap in gaps.items():
            result[row, gap] = np.nan
        return result.reshape(*signals.shape[:-1], -1)


class FilteredRecording:
    """A filtered copy on disk, of the recording that `read(start, stop)` gives.

    Args:
        shape: The recording's (channels, samples).
        breaks: The samples at which it was joined, across which no filter reaches.
        scratch: The cache's folder.
        origin: What identifies the recording, if the copy is to serve another window later.
    """

    def __init__(
        self,
        read: Callable[[int, int], np.ndarray],
        shape: tuple[int, int],
        breaks: Sequence[int],
        apply: Filter,
        scratch: Path,
        origin: object,
    ) -> None:
        self._n_channels, n_samples = shape
        step = max(_VALUES_PER_STRETCH // self._n_channels, 4 * apply.reach)

        def write(file: IO[bytes]) -> None:
            for first, last in pairwise(sorted({0, *breaks, n_samples})):
                for start in range(first, last, step):
                    stop = min(start + step, last)
                    margins = min(start - first, apply.reach), min(last - stop, apply.reach)
                    signals = apply(read(start - margins[0], stop + margins[1]), margins)
                    file.write(torch.from_numpy(signals).T.contiguous().numpy().data)

        def fill(folder: Path) -> None:
            with (folder / "signals").open("wb") as file:
                write(file)

        scratch.mkdir(parents=True, exist_ok=True)
        if origin:
            key = digest([origin, shape, breaks, apply.key])[:32]
            folder = cached_folder(scratch / "filtered" / key, fill)
            self._file: IO[bytes] = (folder / "signals").open("rb")
            keep_latest(folder, _MOST_BYTES_KEPT)
        else:
            write(file := tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
            self._file = file
        weakref.finalize(self, self._file.close)

    def read(self, start: int, stop: int) -> np.ndarray:
        """float32 (channels, samples)."""
        self._file.seek(4 * self._n_channels * start)
        content = self._file.read(4 * self._n_channels * (stop - start))
        return np.frombuffer(content, np.float32).reshape(-1, self._n_channels).T
