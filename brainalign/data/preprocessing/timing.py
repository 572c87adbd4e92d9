"""Baseline, resampling and window: all that happens along the time axis."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from brainalign.data.readers.source import Span, piece_slices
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
    ) -> None:
        recorded_rate = rate_of(times) if len(times) > 1 else 1.0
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
            self._matrix = _resampler(len(times), recorded_rate, rate)
            times = times[0] + np.arange(self._matrix.shape[1]) / rate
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


def rate_of(times: np.ndarray | list[float]) -> float:
    return float(f"{(len(times) - 1) / (times[-1] - times[0]):.7g}")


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


def _samples(span: Span, slack: float, times: np.ndarray, option: str, path: Path) -> slice:
    """From the span's start to its end, both included."""
    start, end = span
    # Stored times carry rounding errors.
    slack += 1e-6
    inside = np.flatnonzero((times >= start - slack) & (times <= end + slack))
    if len(inside) < 2:
        raise UserError(
            f"--data.{option}: {path} has fewer than two samples from {start:g} to {end:g} s. Its "
            f"epochs run from {times.min(initial=np.inf):g} to {times.max(initial=-np.inf):g} s.\n"
            "Give [start, end] in seconds."
        )
    return slice(inside[0], inside[-1] + 1)


@cache
def _resampler(n_samples: int, rate: float, new_rate: float) -> Tensor:
    """`mne.Epochs.resample` is linear, so it is the matrix (old, new) of its impulse responses."""
    from mne.filter import resample

    responses = [
        resample(
            np.eye(piece.stop - piece.start, n_samples, piece.start),
            new_rate,
            rate,
            npad="auto",
            pad="edge",
            verbose="error",
        )
        for piece in piece_slices(n_samples, n_samples)
    ]
    return torch.from_numpy(np.concatenate(responses)).float()
