"""ATM (Li et al. 2024): attention between channels, in front of TSConv."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from brainalign.encoders.convolutional import ConvEncoder
from brainalign.encoders.ts_conv import ts_conv_layers
from brainalign.registry import register
from brainalign.spec import DataSpec

_N_HEADS = 4
_FEED_FORWARD = 256


@register
class ATM(ConvEncoder):
    """Each channel is a token, behind one for the subject. Unseen subjects share a token.

    Args:
        attention_dropout: Dropout in the transformer layer.
        dropout: Dropout in TSConv and in the head.
    """

    tunable = True

    def __init__(
        self, spec: DataSpec, attention_dropout: float = 0.25, dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.assemble(spec, ts_conv_layers(spec, pointwise=True, dropout=dropout), dropout)
        self.channel_tokens = nn.Linear(spec.n_times, spec.n_times)
        self.subject_tokens = nn.Embedding(spec.n_subjects + 1, spec.n_times)
        self.transformer = _PostNormLayer(spec.n_times, attention_dropout)
        self.norm = nn.LayerNorm(spec.n_times)

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        tokens = torch.cat(
            [self.subject_tokens(subjects)[:, None], self.channel_tokens(signals)], 1
        )
        # As in the authors' code, this keeps the subject's token and drops the last channel's.
        return super().forward(self.norm(self.transformer(tokens))[:, :-1], subjects)


class _PostNormLayer(nn.Module):
    """torch's own layer needs a width that the heads divide, and 250 is not one."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        inner = width // _N_HEADS * _N_HEADS
        self.query_key_value = nn.Linear(width, 3 * inner)
        self.output = nn.Linear(inner, width)
        self.dropout = nn.Dropout(dropout)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, _FEED_FORWARD),
            nn.GELU(),
            nn.Dropout(dropout),
            nn.Linear(_FEED_FORWARD, width),
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, tokens: Tensor) -> Tensor:
        """(batch, tokens, width) to the same shape."""
        heads = self.query_key_value(tokens).unflatten(2, (3, _N_HEADS, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = heads
        attended = scaled_dot_product_attention(
            query, key, value, None, self.dropout.p * self.training
        )
        tokens = self.norms[0](
            tokens + self.dropout(self.output(attended.transpose(1, 2).flatten(2)))
        )
        return self.norms[1](tokens + self.dropout(self.feed_forward(tokens)))
