"""Projectors, which bring either side to the shared width."""

from abc import ABC, abstractmethod
from typing import Literal

import torch
from torch import Tensor, nn

from brainalign._utils.layers import Dropout, FastLinear
from brainalign.registry import Plugin, register


class Projector(Plugin, nn.Module, ABC):
    """A projector. Its constructor takes the input width first, and sets `out_features`."""

    kind = "projector"
    n_data_arguments = 1

    out_features: int

    @abstractmethod
    def forward(self, vectors: Tensor) -> Tensor:
        """(batch, in_features) to (batch, out_features)."""


@register
class Identity(Projector):
    """Leaves vectors as they are."""

    tunable = True

    def __init__(self, in_features: int) -> None:
        super().__init__()
        self.out_features = in_features

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors


@register
class Noise(Projector):
    """Adds Gaussian noise in training, as Neural-MCRL does.

    Args:
        std: Its standard deviation.
    """

    tunable = True

    def __init__(self, in_features: int, std: float = 0.01) -> None:
        super().__init__()
        self.out_features, self.std = in_features, std

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors + self.std * torch.randn_like(vectors) if self.training else vectors


@register
class Linear(Projector):
    """One linear layer.

    Args:
        width: The output width. Default: the input width.
        bias: Add a learned offset.
    """

    tunable = True

    def __init__(self, in_features: int, width: int | None = None, bias: bool = True) -> None:
        super().__init__()
        self.out_features = width or in_features
        self.linear = FastLinear(in_features, self.out_features, bias)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.linear(vectors)


@register
class MLP(Projector):
    """Linear, an activation, linear.

    Args:
        width: The output width. Default: the input width.
        hidden: The hidden width. Default: the output width.
        activation: Between the two.
    """

    tunable = True

    def __init__(
        self,
        in_features: int,
        width: int | None = None,
        hidden: int | None = None,
        activation: Literal["relu", "gelu"] = "relu",
    ) -> None:
        super().__init__()
        self.out_features = width or in_features
        hidden = hidden or self.out_features
        self.layers = nn.Sequential(
            FastLinear(in_features, hidden),
            nn.ReLU() if activation == "relu" else nn.GELU(),
            FastLinear(hidden, self.out_features),
        )

    def forward(self, vectors: Tensor) -> Tensor:
        return self.layers(vectors)


@register
class Adapter(Projector):
    """Linear, ELU, heavy dropout, linear, and then unit length.

    Args:
        width: The output width. Default: the input width.
        hidden: The hidden width.
        dropout: The share of hidden units dropped.
        dropout_first: Drop them before the ELU, as multi-blur does for MEG.
    """

    tunable = True

    def __init__(
        self,
        in_features: int,
        width: int | None = None,
        hidden: int = 768,
        dropout: float = 0.85,
        dropout_first: bool = False,
    ) -> None:
        super().__init__()
        self.out_features = width or in_features
        middle = [nn.ELU(), Dropout(dropout)][:: -1 if dropout_first else 1]
        self.layers = nn.Sequential(
            FastLinear(in_features, hidden), *middle, FastLinear(hidden, self.out_features)
        )

    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(self.layers(vectors), dim=-1)
