"""TSConv (Song et al. 2024), the encoder of NICE, and the form of it that VE-SDN has."""

import torch
from torch import Tensor, nn

from brainalign._utils.networks import any_hooks
from brainalign.encoders.base import Encoder
from brainalign.encoders.convolutional import ConvEncoder, activation, mean_pool, spatial, temporal
from brainalign.encoders.folded import convolve_in_pieces
from brainalign.errors import UserError
from brainalign.registry import register
from brainalign.spec import DataSpec

_TAPS = 25


class FoldingEncoder(ConvEncoder):
    """One with `ts_conv_layers`, whose first block has a faster form for training on a CPU."""

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        if not self._can_fold(signals):
            return super().forward(signals, subjects)
        pool, first, norm, _, second, *rest = self.layers
        maps = convolve_in_pieces(pool(signals[:, None]), first, norm, second)  # type: ignore[arg-type]
        for layer in rest:
            maps = layer(maps)
        return self.head(maps.flatten(1))

    def _can_fold(self, signals: Tensor) -> bool:
        norm = self.layers[2]
        return (
            signals.is_cpu
            and signals.dtype in (torch.float32, torch.float64)
            and not torch.is_autocast_enabled("cpu")
            and norm.training
            # Weight averaging unsets it, to collect the statistics anew.
            and norm.momentum is not None
            and not any_hooks(self.layers.modules())
        )


@register
class TSConv(FoldingEncoder):
    """A temporal convolution and a long mean pool, then a spatial convolution.

    Args:
        pointwise: End with a 1 x 1 convolution, as NeuroBridge and NICE do and HyFI does not.
        dropout: Dropout in the layers and in the head.
        init_std: Draw the weights with this spread, as NICE does, and not by torch's rule.
    """

    tunable = True

    def __init__(
        self,
        spec: DataSpec,
        pointwise: bool = False,
        dropout: float = 0.5,
        init_std: float | None = None,
    ) -> None:
        super().__init__()
        self.assemble(spec, ts_conv_layers(spec, pointwise, dropout), dropout)
        if init_std:
            _draw_weights(self, init_std)


@register
class PooledTSConv(Encoder):
    """TSConv without a head: pooled to so many times that 16 maps of them are the embedding.

    Args:
        dropout: Dropout before the last convolution.
    """

    tunable = True
    windows: Tensor

    def __init__(self, spec: DataSpec, dropout: float = 0.5) -> None:
        super().__init__()
        if spec.n_times < _TAPS:
            raise UserError(
                f"The window is too short for PooledTSConv, which needs {_TAPS} samples and has "
                f"{spec.n_times}.\nWiden --data.window, or raise --data.rate."
            )
        self.width = spec.embed_dim
        # The mean of a convolution's outputs is the convolution of its windows' mean.
        windows = torch.eye(spec.n_times).unfold(1, _TAPS, 1).mT
        pooled = nn.functional.adaptive_avg_pool1d(windows, -(-self.width // 16))
        self.register_buffer("windows", pooled.mT.flatten(1), persistent=False)
        self.layers = nn.Sequential(
            temporal(1, 40, _TAPS, stride=_TAPS),
            *activation(40),
            spatial(40, 40, spec),
            *activation(40),
            nn.Dropout(dropout),
            temporal(40, 16, 1),
        )
        _draw_weights(self, 0.02)

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        return self.layers((signals @ self.windows)[:, None]).flatten(1)[:, : self.width]


def _draw_weights(network: nn.Module, std: float) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm2d):
            nn.init.normal_(layer.weight, isinstance(layer, nn.BatchNorm2d), std)


def ts_conv_layers(spec: DataSpec, pointwise: bool, dropout: float) -> list[nn.Module]:
    return [
        # The authors convolve and then pool at stride 5. Both are linear, so pooling the one input
        # map first gives the same output for a fraction of the work.
        mean_pool(51, 1),
        temporal(1, 40, _TAPS, stride=5),
        *activation(40),
        spatial(40, 40, spec),
        *activation(40),
        nn.Dropout(dropout),
        *([temporal(40, 40, 1)] if pointwise else []),
    ]
