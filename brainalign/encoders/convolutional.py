"""The classic convolutional encoders, and what they share with TSConv and ATM."""

from collections.abc import Sequence

from torch import Tensor, nn

from brainalign.encoders.base import Encoder, Head
from brainalign.errors import UserError
from brainalign.registry import register
from brainalign.spec import DataSpec


class ConvEncoder(Encoder):
    """Layers without padding over (batch, 1, n_chans, n_times), and then the head."""

    def assemble(self, spec: DataSpec, layers: Sequence[nn.Module], head_dropout: float) -> None:
        steps = [
            (layer.kernel_size[1], layer.stride[1])  # type: ignore[index]
            for layer in layers
            if isinstance(layer, nn.Conv2d | nn.AvgPool2d | nn.MaxPool2d)
        ]
        needed, length = 1, spec.n_times
        for kernel, stride in reversed(steps):
            needed = (needed - 1) * stride + kernel
        if length < needed:
            raise UserError(
                f"The window is too short for {type(self).__name__}, which needs {needed} samples "
                f"and has {length}.\nWiden --data.window, raise --data.rate, or use EEGProject."
            )
        for kernel, stride in steps:
            length = (length - kernel) // stride + 1
        n_maps = [layer for layer in layers if isinstance(layer, nn.Conv2d)][-1].out_channels
        self.layers = nn.Sequential(*layers)
        self.head = Head(n_maps * length, spec.embed_dim, head_dropout)

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        return self.head(self.layers(signals[:, None]).flatten(1))


def temporal(n_in: int, n_out: int, length: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(n_in, n_out, (1, length), (1, stride))


def spatial(n_in: int, n_out: int, spec: DataSpec) -> nn.Conv2d:
    return nn.Conv2d(n_in, n_out, (spec.n_chans, 1))


def mean_pool(length: int, stride: int) -> nn.AvgPool2d:
    return nn.AvgPool2d((1, length), (1, stride))


def activation(n_maps: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(n_maps), nn.ELU()]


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
