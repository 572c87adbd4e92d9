"""What every brain encoder offers."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from brainalign.registry import Plugin


class Encoder(Plugin, nn.Module, ABC):
    """A brain encoder. Its constructor takes a `DataSpec` first, then its own options."""

    kind = "encoder"
    n_data_arguments = 1

    @abstractmethod
    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        """(batch, n_chans, n_times) and subject indices (batch,) to (batch, embed_dim)."""
