"""TSConv's first block for training on a CPU, a few rows at a time.

Its maps take 370 MB at batch 1024, and BatchNorm wants them all at once. But they are linear in the
input's windows, so their mean and variance follow from the windows' covariance. BatchNorm then
folds into the convolution, and the rest can stay inside the processor's caches.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_VALUES_AT_ONCE = 2**20


def convolve_in_pieces(
    signals: Tensor, temporal: nn.Conv2d, norm: nn.BatchNorm2d, spatial: nn.Conv2d
) -> Tensor:
    """`spatial(elu(norm(temporal(signals))))` of (batch, 1, n_chans, n_times), in training."""
    assert temporal.bias is not None
    taps, stride = temporal.weight.flatten(1), temporal.stride[1]
    level = signals.detach().mean()
    signals = signals - level
    mean, covariance, count = _window_moments(signals.flatten(0, 2), taps.shape[1], stride)
    variance = ((taps.double() @ covariance) * taps).sum(1).to(taps.dtype).clamp_min(0)
    _track(norm, taps @ (mean + level) + temporal.bias, variance * count / (count - 1))

    folded = taps * (norm.weight * (variance + norm.eps).rsqrt())[:, None]
    # BatchNorm cancels the convolution's own bias. It stays, so that it has its gradient of zero.
    bias = norm.bias - folded @ mean + 0 * temporal.bias
    weight = folded.view_as(temporal.weight).to(memory_format=torch.channels_last)
    spatial_weight = spatial.weight.contiguous(memory_format=torch.channels_last)
    pieces = []
    for piece in signals.split(max(1, _VALUES_AT_ONCE * len(signals) // (count * len(taps)))):
        maps = _Elu.apply(functional.conv2d(piece, weight, bias, temporal.stride))
        pieces.append(functional.conv2d(maps, spatial_weight, spatial.bias))
    return torch.cat(pieces).contiguous()


def _window_moments(rows: Tensor, length: int, stride: int) -> tuple[Tensor, Tensor, int]:
    """The mean (length,), float64 covariance and number of all windows in rows (n, n_times)."""
    windows = torch.arange(rows.shape[1]).unfold(0, length, stride)
    products = (rows.T @ rows).double()[windows[:, :, None], windows[:, None, :]].mean(0) / len(
        rows
    )
    mean = rows.mean(0)[windows].mean(0)
    return mean, products - torch.outer(mean.double(), mean.double()), len(rows) * len(windows)


@torch.no_grad()
def _track(norm: Any, mean: Tensor, variance: Tensor) -> None:
    norm.running_mean.lerp_(mean, norm.momentum)
    norm.running_var.lerp_(variance, norm.momentum)
    norm.num_batches_tracked += 1


class _Elu(torch.autograd.Function):
    """torch's own takes five times as long on a CPU, for digits that matter only next to zero."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        result = values.clamp_max(0).exp_().sub_(1).clamp_min_(values)
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.elu_backward(gradient, 1, 1, 1, True, *context.saved_tensors)
