"""Mixers, which turn a stack of features into one vector."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from brainalign.errors import check_range
from brainalign.registry import Plugin, register


class Mixer(Plugin, nn.Module, ABC):
    """A mixer. Its constructor takes the stack's depth and width first."""

    kind = "mixer"
    n_data_arguments = 2

    @abstractmethod
    def forward(self, stack: Tensor) -> Tensor:
        """(batch, depth, width) to (batch, width)."""


@register
class ViewMixer(Mixer):
    """A learned weighted mean of unit-length views, with weights of its own in each dimension.

    Args:
        pseudo_views: Learned vectors, from zero, that take part like views.
    """

    tunable = True

    def __init__(self, depth: int, width: int, pseudo_views: int = 4) -> None:
        super().__init__()
        check_range("ViewMixer: pseudo_views", pseudo_views, 0, 1000)
        self.logits = nn.Parameter(torch.rand(depth + pseudo_views, width))
        self.pseudo_views = nn.Parameter(torch.zeros(pseudo_views, width))

    def forward(self, stack: Tensor) -> Tensor:
        real, pseudo = self.logits.softmax(0).split([stack.shape[1], len(self.pseudo_views)])
        mixed = (nn.functional.normalize(stack, dim=-1) * real).sum(1)
        return mixed + (self.pseudo_views * pseudo).sum(0)
