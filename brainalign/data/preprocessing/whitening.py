"""Maps over channels that bring signals to unit scale, estimated from single training trials."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Whitening:
    """The map `matrix @ (signals - offset)` from `channels` to a model's channels.

    The matrix is (model's channels, channels), and has zeros for flat and bad channels.
    """

    channels: list[str]
    matrix: list[list[float]]
    offset: list[float]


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
    """Each trial's Ledoit-Wolf covariance (trials, channels, channels), shrunk at unit scale."""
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
