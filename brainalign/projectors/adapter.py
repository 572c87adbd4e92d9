"""Multi-blur's projector."""

from torch import Tensor, nn

from brainalign._utils.layers import Dropout, FastLinear
from brainalign.projectors.base import Projector
from brainalign.registry import register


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
