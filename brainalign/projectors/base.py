"""What every projector offers."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from brainalign.registry import Plugin


class Projector(Plugin, nn.Module, ABC):
    """A projector. Its constructor takes the input width first, and sets `out_features`."""

    kind = "projector"
    n_data_arguments = 1

    out_features: int

    @abstractmethod
    def forward(self, vectors: Tensor) -> Tensor:
        """(batch, in_features) to (batch, out_features)."""
