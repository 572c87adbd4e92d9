"""What every front layer offers, and how any of them becomes one for each subject."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from brainalign._utils.networks import as_built
from brainalign.registry import Plugin, register
from brainalign.spec import DataSpec


class FrontLayer(Plugin, nn.Module, ABC):
    """A layer before the encoder. Its constructor takes a `DataSpec` first."""

    kind = "front"
    n_data_arguments = 1

    @abstractmethod
    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        """(batch, n_chans, n_times) and subject indices (batch,) to (batch, n_chans, n_times)."""


FrontFactory = Callable[[DataSpec], FrontLayer]


class Front(nn.ModuleList):
    """Front layers, one after the other."""

    def __init__(self, factories: Iterable[FrontFactory], spec: DataSpec) -> None:
        super().__init__(make(spec) for make in factories)

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        for layer in self:
            signals = layer(signals, subjects)
        return signals


@register
class PerSubject(FrontLayer):
    """A copy of a layer for each training subject. Anyone else gets the mean of their outputs.

    Args:
        layer: Any front layer. All the copies start from the same weights.
    """

    def __init__(self, spec: DataSpec, layer: FrontFactory) -> None:
        super().__init__()
        first = layer(spec)
        self.layer = nn.ModuleList(deepcopy(first) for _ in spec.subjects)

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        if (count := len(self.layer)) == 1:
            return self.layer[0](signals, subjects)
        places, outputs = [], []
        for index, layer in enumerate(self.layer):
            shares = (subjects == index) + (subjects == count).to(signals) / count
            # DDP needs a gradient for each copy, so an absent subject's gets a row without a share.
            rows = shares.nonzero()[:, 0] if shares.any() else subjects.new_zeros(1)
            places.append(rows)
            outputs.append(layer(signals[rows], subjects[rows]) * shares[rows, None, None])
        return torch.zeros_like(signals).index_add(0, torch.cat(places), torch.cat(outputs))

    def recipe_options(self) -> dict[str, Any]:
        return as_built(self, super().recipe_options())
