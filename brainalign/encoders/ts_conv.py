"""TSConv (Song et al. 2024), the encoder of NICE."""

import torch
from torch import Tensor, nn

from brainalign._utils.networks import any_hooks
from brainalign.encoders.convolutional import ConvEncoder, activation, mean_pool, spatial, temporal
from brainalign.encoders.folded import convolve_in_pieces
from brainalign.registry import register
from brainalign.spec import DataSpec


@register
class TSConv(ConvEncoder):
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
        for layer in self.modules() if init_std else ():
            if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm2d):
                nn.init.normal_(layer.weight, isinstance(layer, nn.BatchNorm2d), init_std or 0)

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


def ts_conv_layers(spec: DataSpec, pointwise: bool, dropout: float) -> list[nn.Module]:
    return [
        # The authors convolve and then pool at stride 5. Both are linear, so pooling the one input
        # map first gives the same output for a fraction of the work.
        mean_pool(51, 1),
        temporal(1, 40, 25, stride=5),
        *activation(40),
        spatial(40, 40, spec),
        *activation(40),
        nn.Dropout(dropout),
        *([temporal(40, 40, 1)] if pointwise else []),
    ]
