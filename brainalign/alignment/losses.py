"""Contrastive losses. They own the temperature."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn.functional import softplus

from brainalign._utils.layers import FullPrecisionModule, in_full_precision, scalar_parameter
from brainalign.errors import UserError
from brainalign.registry import Plugin, register


class Loss(Plugin, FullPrecisionModule, ABC):
    """A contrastive loss."""

    kind = "loss"

    @abstractmethod
    def forward(self, affinities: Tensor) -> Tensor:
        """Affinities (responses, images), with the true pairs on the diagonal, to a scalar."""

    def of(self, affinities: Tensor, targets: Tensor | None) -> Tensor:
        """The loss, given also each row's image (batch,), which most losses have no use for."""
        return self(affinities)

    def logged_values(self) -> dict[str, Tensor]:
        """Scalars to log once an epoch."""
        return {}


@register
class InfoNCE(Loss):
    """The mean of the row-wise and column-wise cross-entropies.

    Args:
        scale: What affinities are multiplied by: the inverse of the temperature.
        learn_scale: Learn the scale from that start, as the softplus of a parameter.
        positive_in_denominator: HyFI's code includes the true pair, its equation 7 does not.
    """

    tunable = True

    def __init__(
        self, scale: float = 100.0, learn_scale: bool = False, positive_in_denominator: bool = True
    ) -> None:
        super().__init__()
        if scale <= 0:
            raise UserError(f"InfoNCE: scale must be above 0, not {scale}.")
        self.raw_scale = scalar_parameter(scale + math.log(-math.expm1(-scale)), learn_scale)
        self.positive_in_denominator = positive_in_denominator

    @property
    def scale(self) -> Tensor:
        return softplus(self.raw_scale)

    @in_full_precision
    def forward(self, affinities: Tensor) -> Tensor:
        logits = self.scale * affinities
        # A lone pair has no negatives. It gets the ordinary loss, which is zero.
        if self.positive_in_denominator or len(logits) == 1:
            return -(_down_columns(logits).diagonal() + logits.log_softmax(1).diagonal()).mean() / 2
        negatives = logits.diagonal_scatter(torch.full_like(logits[0], -torch.inf))
        return ((negatives.logsumexp(0) + negatives.logsumexp(1)) / 2 - logits.diagonal()).mean()

    def logged_values(self) -> dict[str, Tensor]:
        return {"logit_scale": self.scale}


@register
class MultiPositiveNCE(InfoNCE):
    """InfoNCE averaged over all the pairs that show the same image (Khosla et al. 2020).

    Args:
        scale: What affinities are multiplied by: the inverse of the temperature.
        learn_scale: Learn the scale from that start, as the softplus of a parameter.
    """

    tunable = True

    def __init__(self, scale: float = 100.0, learn_scale: bool = False) -> None:
        super().__init__(scale, learn_scale)

    def of(self, affinities: Tensor, targets: Tensor | None) -> Tensor:
        return self(affinities, None if targets is None else targets[:, None] == targets)

    @in_full_precision
    def forward(self, affinities: Tensor, positives: Tensor | None = None) -> Tensor:
        """`positives` (responses, images) marks the true pairs. Default: the diagonal."""
        if positives is None:
            return super().forward(affinities)
        logits = self.scale * affinities
        by_row, by_column = (
            (log_p.where(positives, 0).sum(axis) / positives.sum(axis)).mean()
            for axis, log_p in ((1, logits.log_softmax(1)), (0, _down_columns(logits)))
        )
        return -(by_row + by_column) / 2


def _down_columns(logits: Tensor) -> Tensor:
    """`log_softmax(0)`, whose own GPU kernel takes a third of a step."""
    return logits.T.log_softmax(1).T
