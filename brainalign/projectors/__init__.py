"""Small networks that carry either side's vectors into the shared space."""

from brainalign.projectors.base import Projector
from brainalign.projectors.linear import Identity, Linear

__all__ = ["Identity", "Linear", "Projector"]
