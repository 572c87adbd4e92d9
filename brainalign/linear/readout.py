"""From a response to the components in which its noise is white and its signal strongest."""

import torch
from torch import Tensor

N_COMPONENTS = 128
# Directions in which nothing varies, such as bad channels, must not be blown up.
_LEAST_VARIANCE = 1e-4


def readout(predicted: Tensor, errors: Tensor, full_share: float) -> Tensor:
    """The map (n_chans x bins, N_COMPONENTS), from left-out predictions and their errors.

    Both are (rows, n_chans, bins). The errors' covariance is taken as that of the channels times
    that of the bins, since few data can tell no more. `full_share` mixes the full covariance in.
    """
    by_bin = _inverse_root(ledoit_wolf(errors.flatten(0, 1)))
    by_channel = _inverse_root(ledoit_wolf((errors @ by_bin).mT.flatten(0, 1)))
    signal = (by_channel @ (predicted - predicted.mean(0)) @ by_bin).flatten(1)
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


def ledoit_wolf(rows: Tensor) -> Tensor:
    """The covariance (d, d) of rows (n, d) about zero, shrunk as by Ledoit and Wolf (2004)."""
    sample = rows.T @ rows / len(rows)
    sphere = sample.diagonal().mean() * torch.eye(len(sample)).to(sample)
    doubt = (rows.square().sum(1).square().mean() - sample.square().sum()) / len(rows)
    return sample.lerp(sphere, (doubt / (sample - sphere).square().sum()).nan_to_num(1).clamp(0, 1))


def _inverse_root(covariance: Tensor) -> Tensor:
    variances, axes = torch.linalg.eigh(covariance)
    least = _LEAST_VARIANCE * variances.mean() + torch.finfo(variances.dtype).tiny
    return axes * variances.clamp_min(least).rsqrt() @ axes.T
