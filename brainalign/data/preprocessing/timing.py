"""Baseline, resampling and window: all that happens along the time axis."""

from collections.abc import Callable
from functools import cache, partial
from math import ceil, floor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from brainalign.data.preprocessing.treatment import Resampling
from brainalign.data.readers.source import Span, piece_slices, rate_of
from brainalign.errors import UserError


class TimeAxis:
    """Takes epochs from the `times` at which they were recorded to those that a model sees."""

    def __init__(
        self,
        times: np.ndarray,
        baseline: Span | None,
        rate: float | None,
        window: Span | None,
        path: Path,
        resampling: Resampling = "mne",
        is_alias_free: bool = False,
    ) -> None:
        if len(times) == 1 and (baseline or rate):
            option = "baseline" if baseline else "rate"
            raise UserError(f"--data.{option}: {path} has one sample per trial. Drop the option.")
        recorded_rate = rate_of(times) if len(times) > 1 else np.inf
        # The epoch was cut at the nearest samples, so the baseline is too.
        slack = 0.5 / recorded_rate
        if baseline and not covers(times, baseline, slack):
            raise UserError(
                f"--data.baseline: {path} has epochs from {times[0]:g} to {times[-1]:g} s, which "
                f"do not cover {baseline[0]:g} to {baseline[1]:g} s.\n"
                "Choose a span within them, or drop the option."
            )
        self._baseline = baseline and _samples(baseline, slack, times, "baseline", path)
        self._matrix = None
        if rate and not np.isclose(rate, recorded_rate, rtol=1e-6):
            axis = float(times[0]), len(times), recorded_rate, rate
            if resampling == "exact":
                self._matrix, times = _exact_resampler(*axis, is_alias_free)
            else:
                self._matrix, times = _mne_resampler(*axis)
        self._window = _samples(window or (-np.inf, np.inf), 0, times, "window", path)
        self.times: list[float] = times[self._window].round(9).tolist()

    def __call__(self, epochs: np.ndarray) -> Tensor:
        """(n, channels, recorded samples) to a new float32 tensor (n, channels, len(times))."""
        if self._baseline:
            # In float64, since an amplifier's offset can dwarf the signal.
            exact = torch.from_numpy(np.asarray(epochs, np.float64))
            epochs = (exact - exact[..., self._baseline].mean(-1, keepdim=True)).float().numpy()
        with np.errstate(over="ignore"):
            if self._matrix is None:
                return torch.from_numpy(np.array(epochs[..., self._window], np.float32))
            signals = np.require(epochs, np.float32, ["C", "W"])
        return torch.from_numpy(signals) @ self._matrix[:, self._window]


def covers(times: np.ndarray, span: Span, slack: float) -> bool:
    return bool(times[0] - slack - 1e-6 <= span[0] and span[1] <= times[-1] + slack + 1e-6)


def check_same_times(
    times: list[float], expected: list[float], name: Path | str, other: Path | str
) -> None:
    if len(times) != len(expected) or not np.allclose(times, expected, rtol=0, atol=1e-6):
        first, second = (
            f"{len(axis)} samples from {axis[0]:g} to {axis[-1]:g} s" for axis in (times, expected)
        )
        raise UserError(
            f"{name} has {first}, but {other} has {second}.\n"
            "Set --data.rate, and a --data.window that both cover."
        )


def may_alias(rate: float, new_rate: float, lowpass: float) -> bool:
    """Tell whether signals hold frequencies that are too high for a new rate."""
    return new_rate < rate and lowpass > 0.4 * new_rate


def against_aliases(rate: float, new_rate: float) -> np.ndarray:
    """Design the low-pass (an odd number of taps,) that must come before a lower rate."""
    from scipy.signal import firwin

    return firwin(2 * ceil(16 * rate / new_rate) + 1, 0.45 * new_rate, fs=rate)


def _samples(span: Span, slack: float, times: np.ndarray, option: str, path: Path) -> slice:
    """From the span's start to its end, both included."""
    start, end = span
    # Stored times carry rounding errors.
    slack += 1e-6
    inside = np.flatnonzero((times >= start - slack) & (times <= end + slack))
    if not len(inside):
        raise UserError(
            f"--data.{option}: {path} has no sample from {start:g} to {end:g} s. Its "
            f"epochs run from {times.min(initial=np.inf):g} to {times.max(initial=-np.inf):g} s.\n"
            "Give [start, end] in seconds."
        )
    return slice(inside[0], inside[-1] + 1)


@cache
def _mne_resampler(
    start: float, n_samples: int, rate: float, new_rate: float
) -> tuple[Tensor, np.ndarray]:
    """`mne.Epochs.resample` as a matrix (old, new), and the new times."""
    from mne.filter import resample

    options = {"npad": "auto", "pad": "edge", "verbose": "error"}
    matrix = _as_matrix(partial(resample, up=new_rate, down=rate, **options), n_samples)
    return matrix, start + np.arange(matrix.shape[1]) / new_rate


@cache
def _exact_resampler(
    start: float, n_samples: int, rate: float, new_rate: float, is_alias_free: bool
) -> tuple[Tensor, np.ndarray]:
    """A matrix (old, new) that gives the signals at whole multiples of the new period, and those.

    Recordings of any rate then have the same times, and both ends of a window are among them.
    """
    from scipy.interpolate import CubicSpline
    from scipy.signal import fftconvolve

    times = start + np.arange(n_samples) / rate
    slack = 0.5 / rate + 1e-6
    first, last = ceil((times[0] - slack) * new_rate), floor((times[-1] + slack) * new_rate)
    new_times = np.arange(first, last + 1) / new_rate

    def resample(signals: np.ndarray) -> np.ndarray:
        if new_rate < rate and not is_alias_free:
            reach = len(kernel := against_aliases(rate, new_rate)) // 2
            padded = np.pad(signals, [(0, 0), (reach, reach)], "reflect", reflect_type="odd")
            signals = fftconvolve(padded, kernel[None], "valid", axes=1)
        return CubicSpline(times, signals, axis=1)(new_times)

    return _as_matrix(resample, n_samples), new_times


def _as_matrix(linear: Callable[[np.ndarray], np.ndarray], n_samples: int) -> Tensor:
    """A linear map along time is the matrix of its impulse responses."""
    responses = [
        linear(np.eye(piece.stop - piece.start, n_samples, piece.start))
        for piece in piece_slices(n_samples, n_samples)
    ]
    return torch.from_numpy(np.concatenate(responses)).float()
