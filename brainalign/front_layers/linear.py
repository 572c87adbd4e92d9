"""Front layers that only mix, shift or normalise."""

import torch
from torch import Tensor, nn

from brainalign.front_layers.base import FrontLayer
from brainalign.registry import register
from brainalign.spec import DataSpec


@register
class ChannelMix(FrontLayer):
    """A linear map between the channels, without a bias. It starts as the identity.

    Args:
        scaled: Divide that start by the root of the number of channels, as Neural-MCRL does.
    """

    tunable = True

    def __init__(self, spec: DataSpec, scaled: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.eye(spec.n_chans) / spec.n_chans ** (0.5 * scaled))

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        return self.weight @ signals


@register
class TimeMix(FrontLayer):
    """One linear layer over time, which all the channels share."""

    tunable = True

    def __init__(self, spec: DataSpec) -> None:
        super().__init__()
        self.linear = nn.Linear(spec.n_times, spec.n_times)

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        return self.linear(signals)


@register
class Offset(FrontLayer):
    """Adds a learned value, from zero, to each channel at each time."""

    tunable = True

    def __init__(self, spec: DataSpec) -> None:
        super().__init__()
        self.offset = nn.Parameter(torch.zeros(spec.n_chans, spec.n_times))

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        return signals + self.offset


@register
class ResponseNorm(FrontLayer):
    """LayerNorm over the channels and times together."""

    tunable = True

    def __init__(self, spec: DataSpec) -> None:
        super().__init__()
        self.norm = nn.LayerNorm([spec.n_chans, spec.n_times])

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        return self.norm(signals)
