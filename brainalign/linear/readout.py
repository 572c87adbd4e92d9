"""From a response to the components in which its noise is white and its signal strongest."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from brainalign.linear.bins import binned

N_COMPONENTS = 128
# Directions in which nothing varies, such as bad channels, must not be blown up.
_LEAST_VARIANCE = 1e-4
# What the features miss of a response varies as what they predict does, at about this share.
_MISSED_SHARE = 0.1


@dataclass(frozen=True)
class ReadoutPrior:
    """What earlier recordings tell of a response, where a few training images would tell little.

    Attributes:
        signal: Patterns (k, n_chans, bins) whose outer products sum to a covariance of predictions.
        bin_covariance: Of the errors (bins, bins), up to a factor.
        channel_covariance: Of the errors (n_chans, n_chans), up to a factor.
    """

    signal: Tensor
    bin_covariance: Tensor | None = None
    channel_covariance: Tensor | None = None

    def binned(self, width: int) -> "ReadoutPrior":
        """Return the prior for means of `width` successive bins."""
        covariance = self.bin_covariance
        if covariance is not None:
            covariance = binned(binned(covariance[None], width).mT, width)[0]
        signal = binned(self.signal, width)
        return replace(self, signal=signal, bin_covariance=covariance)


def readout(
    predicted: Tensor, errors: Tensor, full_share: float, prior: ReadoutPrior | None = None
) -> Tensor:
    """The map (n_chans x bins, N_COMPONENTS), from left-out predictions and their errors.

    Both are (rows, n_chans, bins). The errors' covariance is taken as that of the channels times
    that of the bins, since few data can tell no more. `full_share` mixes the full covariance in.
    """
    signal = predicted - predicted.mean(0)
    by_channel, by_bin = map(inverse_root, error_covariances(signal, errors, prior))
    if prior:
        signal = torch.cat([signal, prior.signal * len(signal) ** 0.5])
    signal = (by_channel @ signal @ by_bin).flatten(1)
    if full_share:
        white = (by_channel @ errors @ by_bin).flatten(1)
        covariance = full_share * white.T @ white / len(white)
        covariance.diagonal().add_(1 - full_share)
        root = torch.linalg.cholesky(covariance)
        signal = torch.linalg.solve_triangular(root.T, signal, upper=True, left=False)
    axes = torch.svd_lowrank(signal, min(N_COMPONENTS, *signal.shape))[2]
    if full_share:
        axes = torch.linalg.solve_triangular(root.T, axes, upper=True)
    axes = (by_channel @ axes.T.reshape(-1, *errors.shape[1:]) @ by_bin).flatten(1).T
    return torch.nn.functional.pad(axes, (0, N_COMPONENTS - axes.shape[1]))


def error_covariances(
    signal: Tensor, errors: Tensor, prior: ReadoutPrior | None = None
) -> tuple[Tensor, Tensor]:
    """Estimate the covariance of the errors (rows, n_chans, bins) by channel and by bin.

    Args:
        signal: The predictions about their mean, in the same shape.
    """
    by_bin = _shrunk(errors.flatten(0, 1), [prior.bin_covariance] if prior else [])
    # Along the principal axes, bins that only repeat others do not count as further samples.
    whitening = inverse_root(by_bin) @ torch.linalg.eigh(by_bin)[1]
    rows, targets = (errors @ whitening).mT.flatten(0, 1), []
    if prior:
        predictions = (signal @ whitening).mT.flatten(0, 1)
        missed = _MISSED_SHARE * predictions.T @ predictions / len(rows)
        targets = [rows.square().mean(0).diag() + missed, prior.channel_covariance]
    return _shrunk(rows, targets), by_bin


def _shrunk(rows: Tensor, targets: list[Tensor | None]) -> Tensor:
    """Shrink the covariance of rows (n, d) towards the likeliest of the targets and a sphere."""
    whitenings = [inverse_root(target) for target in targets if target is not None]
    if not whitenings:
        return ledoit_wolf(rows)

    def log_likelihood(whitening: Tensor) -> float:
        size = (rows @ whitening).square().mean().sqrt()
        return (whitening.logdet() - len(whitening) * size.log()).nan_to_num(-torch.inf).item()

    whitening = max([torch.eye(rows.shape[1]).to(rows), *whitenings], key=log_likelihood)
    root = whitening.inverse()
    return root @ ledoit_wolf(rows @ whitening) @ root


def ledoit_wolf(rows: Tensor) -> Tensor:
    """The covariance (d, d) of rows (n, d) about zero, shrunk as by Ledoit and Wolf (2004)."""
    sample = rows.T @ rows / len(rows)
    sphere = sample.diagonal().mean() * torch.eye(len(sample)).to(sample)
    doubt = (rows.square().sum(1).square().mean() - sample.square().sum()) / len(rows)
    return sample.lerp(sphere, (doubt / (sample - sphere).square().sum()).nan_to_num(1).clamp(0, 1))


def inverse_root(covariance: Tensor) -> Tensor:
    """Return the symmetric matrix (d, d) that whitens rows with this covariance."""
    variances, axes = torch.linalg.eigh(covariance)
    least = _LEAST_VARIANCE * variances.mean() + torch.finfo(variances.dtype).tiny
    return axes * variances.clamp_min(least).rsqrt() @ axes.T
