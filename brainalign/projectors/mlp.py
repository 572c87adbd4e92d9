"""A projector with a hidden layer."""

from torch import Tensor, nn

from brainalign._utils.layers import FastLinear
from brainalign.projectors.base import Projector
from brainalign.registry import register


@register
class MLP(Projector):
    """Linear, ReLU, linear.

    Args:
        width: The output width. Default: the input width.
        hidden: The hidden width. Default: the output width.
    """

    tunable = True

    def __init__(
        self, in_features: int, width: int | None = None, hidden: int | None = None
    ) -> None:
        super().__init__()
        self.out_features = width or in_features
        hidden = hidden or self.out_features
        self.layers = nn.Sequential(
            FastLinear(in_features, hidden), nn.ReLU(), FastLinear(hidden, self.out_features)
        )

    def forward(self, vectors: Tensor) -> Tensor:
        return self.layers(vectors)
