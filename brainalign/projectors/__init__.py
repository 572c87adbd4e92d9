"""Small networks that carry either side's vectors into the shared space."""

from brainalign.projectors.adapter import Adapter
from brainalign.projectors.base import Projector
from brainalign.projectors.linear import Identity, Linear
from brainalign.projectors.mlp import MLP

__all__ = ["MLP", "Adapter", "Identity", "Linear", "Projector"]
