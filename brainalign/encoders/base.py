"""What every brain encoder offers, and the head that several end in."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from brainalign._utils.layers import Dropout, FastLinear
from brainalign.registry import Plugin


class Encoder(Plugin, nn.Module, ABC):
    """A brain encoder. Its constructor takes a `DataSpec` first, then its own options."""

    kind = "encoder"
    n_data_arguments = 1

    @abstractmethod
    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        """(batch, n_chans, n_times) and subject indices (batch,) to (batch, embed_dim)."""

    def load_pretrained(self) -> None:
        """Put in published weights. A run calls this before training, and a checkpoint never."""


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
