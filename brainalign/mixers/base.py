"""What every mixer offers."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from brainalign.registry import Plugin


class Mixer(Plugin, nn.Module, ABC):
    """A mixer. Its constructor takes the stack's depth and width first."""

    kind = "mixer"
    n_data_arguments = 2

    @abstractmethod
    def forward(self, stack: Tensor) -> Tensor:
        """(batch, depth, width) to (batch, width)."""
