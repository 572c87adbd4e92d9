"""The last layers that this field's encoders share."""

from torch import Tensor, nn

from brainalign._utils.layers import Dropout, FastLinear


class Head(nn.Module):
    """A linear layer, one residual block and LayerNorm."""

    def __init__(self, in_features: int, out_features: int, dropout: float) -> None:
        super().__init__()
        self.linear = FastLinear(in_features, out_features)
        self.residual = FastLinear(out_features, out_features)
        self.dropout = Dropout(dropout)
        self.norm = nn.LayerNorm(out_features)

    def forward(self, features: Tensor) -> Tensor:
        """(batch, in_features) to (batch, out_features)."""
        hidden = self.linear(features)
        return self.norm(hidden + self.dropout(self.residual(nn.functional.gelu(hidden))))
