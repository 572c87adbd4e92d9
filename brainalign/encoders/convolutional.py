"""What the convolutional encoders share."""

from collections.abc import Sequence

from torch import Tensor, nn

from brainalign.encoders.base import Encoder
from brainalign.encoders.head import Head
from brainalign.errors import UserError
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
