"""ShallowNet (after Schirrmeister et al. 2017), as HyFI's code has it."""

from torch import nn

from brainalign.encoders.convolutional import ConvEncoder, activation, mean_pool, spatial, temporal
from brainalign.registry import register
from brainalign.spec import DataSpec


@register
class ShallowNet(ConvEncoder):
    """One temporal and one spatial convolution, then a long mean pool.

    Args:
        dropout: Dropout in the layers and in the head.
    """

    tunable = True

    def __init__(self, spec: DataSpec, dropout: float = 0.5) -> None:
        super().__init__()
        layers = [
            temporal(1, 40, 25),
            spatial(40, 40, spec),
            *activation(40),
            mean_pool(51, 5),
            nn.Dropout(dropout),
        ]
        self.assemble(spec, layers, dropout)
