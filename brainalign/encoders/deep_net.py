"""DeepNet (after Schirrmeister et al. 2017), as HyFI's code has it."""

from torch import nn

from brainalign.encoders.convolutional import ConvEncoder, activation, spatial, temporal
from brainalign.registry import register
from brainalign.spec import DataSpec


@register
class DeepNet(ConvEncoder):
    """Four blocks of convolution and max pooling.

    Args:
        dropout: Dropout in the layers and in the head.
    """

    tunable = True

    def __init__(self, spec: DataSpec, dropout: float = 0.5) -> None:
        super().__init__()
        layers: list[nn.Module] = [temporal(1, 25, 10)]
        blocks = spatial(25, 25, spec), *(temporal(n, 2 * n, 10) for n in (25, 50, 100))
        for convolution in blocks:
            layers += [convolution, *activation(convolution.out_channels)]
            layers += [nn.MaxPool2d((1, 2), (1, 2)), nn.Dropout(dropout)]
        self.assemble(spec, layers, dropout)
