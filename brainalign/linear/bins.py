"""Means over bins of time, which keep a linear model's size in bounds."""

from statistics import fmean

from torch import Tensor
from torch.nn import functional

from brainalign.spec import DataSpec


def binned(signals: Tensor, width: int) -> Tensor:
    """Average `width` successive samples into (n, n_chans, bins). The last bin may be shorter."""
    return functional.avg_pool1d(signals, min(width, signals.shape[-1]), ceil_mode=True)


def count_bins(spec: DataSpec, width: int) -> int:
    return -(-spec.n_times // width)


def bin_centres(spec: DataSpec, width: int) -> list[float]:
    """List the time of each bin's middle, in seconds."""
    return [fmean(spec.times[start : start + width]) for start in range(0, spec.n_times, width)]


def finest_width(spec: DataSpec, most_values: int) -> int:
    """Find the least power of two whose bins leave a response no more than so many values."""
    width = 1
    while width < spec.n_times and spec.n_chans * count_bins(spec, width) > most_values:
        width *= 2
    return width
