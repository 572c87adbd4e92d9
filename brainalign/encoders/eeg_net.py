"""EEGNet (after Lawhern et al. 2018), as HyFI's code has it: no layer is depthwise."""

from torch import nn

from brainalign.encoders.convolutional import ConvEncoder, activation, mean_pool, spatial, temporal
from brainalign.registry import register
from brainalign.spec import DataSpec


@register
class EEGNet(ConvEncoder):
    """A few long temporal filters, a spatial convolution and a second temporal one.

    Args:
        dropout: Dropout in the layers and in the head.
    """

    tunable = True

    def __init__(self, spec: DataSpec, dropout: float = 0.5) -> None:
        super().__init__()
        layers = [
            temporal(1, 8, 64),
            nn.BatchNorm2d(8),
            spatial(8, 16, spec),
            *activation(16),
            mean_pool(2, 2),
            nn.Dropout(dropout),
            temporal(16, 16, 16),
            *activation(16),
            nn.Dropout2d(dropout),
        ]
        self.assemble(spec, layers, dropout)
