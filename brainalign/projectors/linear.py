"""Projectors without a hidden layer."""

from torch import Tensor

from brainalign._utils.layers import FastLinear
from brainalign.projectors.base import Projector
from brainalign.registry import register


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
