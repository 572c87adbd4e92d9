"""Maps over channels that bring signals to unit scale, estimated from single training trials."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from brainalign.data.preprocessing.levels import Level

# Signals that differ more than this in size from those of training are in another unit.
MOST_SCALE_RATIO = 3.0
# Whitened signals have about this spread, averaged or not. Volts and tesla are far below it.
WHITENED = (0.01, 5.0)


@dataclass(frozen=True)
class Whitening:
    """One session's map `matrix @ (signals - offset)` from `channels` to a model's channels.

    Attributes:
        channels: Those that it reads, the model's first.
        matrix: float64 (model's channels, channels), with zeros for flat and bad channels. None
            leaves the signals as they are.
        offset: float64 (channels,).
        bad: The channels that were bad in the trials that it was fitted on.
        spread: Those trials' `typical_spread` (channels,), by which another unit shows.
        level: What was usual for those trials, or None if a checkpoint does not say.
        of_recordings: By name, the own whitening of each recording that is unlike the rest.
    """

    channels: list[str]
    matrix: Tensor | None = None
    offset: Tensor | None = None
    bad: list[str] = field(default_factory=list)
    spread: Tensor | None = None
    level: Level | None = None
    of_recordings: dict[str, "Whitening"] = field(default_factory=dict)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Whitening":
        values: dict[str, Any] = {
            name: torch.as_tensor(record[name], dtype=torch.float64)
            for name in ("matrix", "offset", "spread")
            if record.get(name) is not None
        }
        stored = record.get("of_recordings", {}).items()
        values["of_recordings"] = {name: cls.from_record(other) for name, other in stored}
        values["level"] = record.get("level") and Level.from_record(record["level"])
        return cls(**record | values)

    def record(self) -> dict[str, Any]:
        """Return tensors and plain values to store."""
        others = {name: other.as_lists() for name, other in self.of_recordings.items()}
        return vars(self) | {"level": self.level and self.level.record(), "of_recordings": others}

    def as_lists(self) -> dict[str, Any]:
        return {k: v.tolist() if isinstance(v, Tensor) else v for k, v in self.record().items()}

    @property
    def needed(self) -> list[str]:
        """The channels that have any weight."""
        weighted = [True] * len(self.channels) if self.matrix is None else self.matrix.any(0)
        pairs = zip(self.channels, weighted, strict=True)
        return [name for name, used in pairs if used and name not in self.bad]

    def agrees_with(self, other: "Whitening") -> bool:
        """Tell whether two whitenings are the same, but for another machine's rounding."""
        if self.of_recordings.keys() != other.of_recordings.keys() or not all(
            own.agrees_with(other.of_recordings[name]) for name, own in self.of_recordings.items()
        ):
            return False
        if self.matrix is None or other.matrix is None:
            return self.matrix is other.matrix and self.bad == other.bad
        if self.channels != other.channels or self.matrix.shape != other.matrix.shape:
            return False
        assert self.offset is not None and other.offset is not None
        size = self.matrix.abs().amax(0)
        shift = self.matrix @ (self.offset - other.offset)
        same_gain = ((self.matrix - other.matrix).abs() <= 1e-4 * size).all()
        return bool(same_gain and shift.abs().max() < 1e-4)

    def __call__(self, signals: Tensor, good: Tensor) -> Tensor:
        """Whiten signals (n, channels, times). Channels that are not `good` take no part."""
        if self.matrix is None or self.offset is None:
            return signals
        matrix = self.matrix.float() * good * good[: len(self.matrix), None]
        return matrix @ (signals - self.offset.float()[:, None])


def typical_spread(signals: Tensor) -> Tensor:
    """Return each channel's standard deviation in the median trial of (n, channels, times).

    It does not change with drift or a few artefacts. A trial of one sample has only its size.
    """
    exact = signals.double()
    within = exact.std(2) if signals.shape[2] > 1 else exact[..., 0].abs()
    return within.median(0).values


def scale_ratio(spread: Tensor | None, expected: Tensor | None) -> float:
    """Return the median channel's spread over the expected one, or 1 if there is no telling."""
    if spread is None or expected is None or spread.shape != expected.shape:
        return 1.0
    live = (spread > 0) & (expected > 0)
    return float((spread / expected)[live].median()) if live.any() else 1.0


def z_score(pieces: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """The matrix and offset that give each channel zero mean and unit variance.

    Each piece is (trials, channels, samples).
    """
    sums, count, shift = torch.zeros((), dtype=torch.float64), 0, None
    for piece in pieces:
        # Measured from the first sample, so that a large offset does not swallow the variance.
        shift = piece[0, :, :1].double() if shift is None else shift
        values = piece - shift
        sums = sums + torch.stack([values.sum((0, 2)), values.square().sum((0, 2))])
        count += values[:, 0].numel()
    assert shift is not None
    mean, mean_square = sums / count
    spread, mean = (mean_square - mean.square()).sqrt(), mean + shift[:, 0]
    # A flat channel becomes zero, and not magnified rounding error.
    return torch.where(spread > 1e-6 * mean.abs(), 1 / spread, 0).diag(), mean


def mvnn(pieces: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Multivariate noise normalisation (Guggenmos et al. 2018), as a matrix and a zero offset.

    The matrix is the inverse square root of the trials' mean covariance.
    """
    total, count = torch.zeros((), dtype=torch.float64), 0
    for piece in pieces:
        total, count = total + _shrunk_covariances(piece).sum(0), count + len(piece)
    live = total.diagonal().nonzero()[:, 0]
    covariance = total[live][:, live] / count
    spread = covariance.diagonal().sqrt()
    # Volts beside tesla would leave the small eigenvalues no digits.
    mixed_units = len(live) and spread.max() > 1e4 * spread.min()
    scale = 1 / spread if mixed_units else torch.ones_like(spread)
    values, vectors = torch.linalg.eigh(covariance * scale * scale[:, None])
    inverse_roots = torch.where(values > 1e-12 * values.sum(), values.rsqrt(), 0)
    matrix = torch.zeros_like(total)
    matrix[live[:, None], live] = (vectors * inverse_roots) @ vectors.T * scale
    return matrix, torch.zeros(len(total), dtype=torch.float64)


def _shrunk_covariances(trials: Tensor) -> Tensor:
    """Compute each trial's Ledoit-Wolf covariance (trials, channels, channels) at unit scale."""
    n_samples = trials.shape[2]
    # Taking a sample off first makes a flat channel exactly zero.
    centred = trials - trials[..., :1]
    centred -= centred.mean(2, keepdim=True)
    spread = torch.linalg.vector_norm(centred, dim=2, dtype=torch.float64) / n_samples**0.5
    live = (spread > 0).double()
    standard = centred * torch.where(spread > 0, 1 / spread, 0).float()[..., None]
    correlation = (standard @ standard.mT).double() / n_samples

    squares = correlation.square().sum((1, 2))
    fourth_moment = standard.square().sum(1).double().square().mean(1)
    sampling_error, off_diagonal = (fourth_moment - squares) / n_samples, squares - live.sum(1)
    shrinkage = (sampling_error / off_diagonal.clamp_min(1e-12)).clamp(0, 1)[:, None, None]
    shrunk = (1 - shrinkage) * correlation + shrinkage * live.diag_embed()
    return shrunk * spread[:, :, None] * spread[:, None, :]


ESTIMATORS = {"mvnn": mvnn, "zscore": z_score}
