"""Lets a model that was made for some channels take others."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Montage(nn.Module):
    """A learned map from the data's channels to the model's, which starts by matching their names.

    So a channel that the data lack starts at zero, and one that the model lacks starts unused.
    """

    def __init__(self, of_data: Sequence[str], of_model: Sequence[str]) -> None:
        super().__init__()
        self.weight = nn.Parameter(by_name(of_data, of_model))

    def forward(self, signals: Tensor) -> Tensor:
        """(batch, the data's channels, n_times) to (batch, the model's channels, n_times)."""
        return self.weight @ signals


def by_name(source: Sequence[str], target: Sequence[str]) -> Tensor:
    """(target, source), with 1 where the names agree in any case."""
    alike = [[one.casefold() == other.casefold() for one in source] for other in target]
    return torch.tensor(alike, dtype=torch.get_default_dtype())
