"""Attention between a response's channels, or between its samples."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, scaled_dot_product_attention

from brainalign._utils.layers import Dropout
from brainalign.errors import UserError
from brainalign.front_layers.base import FrontLayer
from brainalign.registry import register
from brainalign.spec import DataSpec

_N_HEADS = 4
_FEED_FORWARD = 256


@register
class GraphAttention(FrontLayer):
    """NICE-GA's residual block: one head of graph attention between all pairs of channels.

    Args:
        dropout: Dropout on what is added to the input.
    """

    tunable = True

    def __init__(self, spec: DataSpec, dropout: float = 0.3) -> None:
        super().__init__()
        self.linear = nn.Linear(spec.n_times, spec.n_times, bias=False)
        # One row scores the channel that attends, and the other the one attended to.
        self.attention = nn.Parameter(torch.empty(2, spec.n_times))
        self.bias = nn.Parameter(torch.zeros(spec.n_times))
        self.dropout = Dropout(dropout)
        for weights in self.linear.weight, *self.attention.detach().split(1):
            nn.init.xavier_uniform_(weights)

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        nodes = self.linear(signals)
        attending, attended = (nodes @ self.attention.T).unbind(2)
        weights = leaky_relu(attending[:, :, None] + attended[:, None], 0.2).softmax(2)
        return signals + self.dropout(weights @ nodes + self.bias)


@register
class Transformer(FrontLayer):
    """One of torch's post-norm transformer layers, with ReLU.

    Args:
        tokens: What attends: the channels, as in VE-SDN, or the times, as in CognitionCapturer.
        positions: Add the sinusoidal position code to the tokens first.
        heads: They must divide a token's width.
        feed_forward: The hidden width. Default: a token's.
        dropout: Dropout throughout the layer.
    """

    tunable = True
    code: Tensor

    def __init__(
        self,
        spec: DataSpec,
        tokens: Literal["channels", "times"] = "channels",
        positions: bool = False,
        heads: int = 1,
        feed_forward: int | None = None,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.over_time = tokens == "times"
        count, width = (spec.n_chans, spec.n_times)[:: -1 if self.over_time else 1]
        if heads < 1 or width % heads:
            raise UserError(f"Transformer: {heads} heads do not divide the tokens' width, {width}.")
        self.layer = nn.TransformerEncoderLayer(
            width, heads, feed_forward or width, dropout, batch_first=True
        )
        self.layer.dropout = Dropout(dropout)
        self.register_buffer("code", _sinusoids(count, width) * positions, persistent=False)

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        if self.over_time:
            return self.layer(signals.mT + self.code).mT
        return self.layer(signals + self.code)


def _sinusoids(count: int, width: int) -> Tensor:
    """(count, width), as in Vaswani et al. 2017."""
    columns = torch.arange(width)
    angles = torch.arange(count)[:, None] * 10_000 ** (-(columns - columns % 2) / width)
    return angles.sin().where(columns % 2 == 0, angles.cos())


class ChannelTokens(nn.Module):
    """ATM's transformer, as a part of that encoder or as a front layer."""

    def add_transformer(self, spec: DataSpec, dropout: float, by_subject: bool) -> None:
        self.by_subject = by_subject
        self.channel_tokens = nn.Linear(spec.n_times, spec.n_times)
        self.subject_tokens = nn.Embedding(spec.n_subjects * by_subject + 1, spec.n_times)
        self.transformer = _PostNormLayer(spec.n_times, dropout)
        self.norm = nn.LayerNorm(spec.n_times)

    def attend(self, signals: Tensor, subjects: Tensor) -> Tensor:
        first = self.subject_tokens(subjects * self.by_subject)
        tokens = torch.cat([first[:, None], self.channel_tokens(signals)], 1)
        # As in the authors' code, this keeps the subject's token and drops the last channel's.
        return self.norm(self.transformer(tokens))[:, :-1]


@register
class ATMAttention(FrontLayer, ChannelTokens):
    """ATM's transformer, in which each channel is a token, behind one that is learned.

    Args:
        dropout: Dropout throughout the layer.
    """

    tunable = True

    def __init__(self, spec: DataSpec, dropout: float = 0.25) -> None:
        super().__init__()
        self.add_transformer(spec, dropout, by_subject=False)

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        return self.attend(signals, subjects)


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
