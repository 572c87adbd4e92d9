"""EEGProject (Wu et al. 2025), the encoder of UBP and HyFI."""

from torch import Tensor

from brainalign.encoders.base import Encoder, Head
from brainalign.registry import register
from brainalign.spec import DataSpec


@register
class EEGProject(Encoder):
    """The flattened response through a linear layer, a residual block and LayerNorm.

    Args:
        dropout: Dropout in the residual block.
    """

    tunable = True

    def __init__(self, spec: DataSpec, dropout: float = 0.3) -> None:
        super().__init__()
        self.head = Head(spec.n_chans * spec.n_times, spec.embed_dim, dropout)

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        return self.head(signals.flatten(1))
