"""ATM (Li et al. 2024): attention between channels, in front of TSConv."""

from torch import Tensor

from brainalign.encoders.ts_conv import FoldingEncoder, ts_conv_layers
from brainalign.front_layers.attention import ChannelTokens
from brainalign.registry import register
from brainalign.spec import DataSpec


@register
class ATM(FoldingEncoder, ChannelTokens):
    """Each channel is a token, behind one for the subject. Unseen subjects share a token.

    Args:
        attention_dropout: Dropout in the transformer layer.
        dropout: Dropout in TSConv and in the head.
        token_per_subject: Otherwise everyone has the same, as in the authors' first script.
    """

    tunable = True

    def __init__(
        self,
        spec: DataSpec,
        attention_dropout: float = 0.25,
        dropout: float = 0.5,
        token_per_subject: bool = True,
    ) -> None:
        super().__init__()
        self.assemble(spec, ts_conv_layers(spec, pointwise=True, dropout=dropout), dropout)
        self.add_transformer(spec, attention_dropout, token_per_subject)

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        return super().forward(self.attend(signals, subjects), subjects)
