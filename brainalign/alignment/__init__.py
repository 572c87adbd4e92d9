"""LightningModules that bring responses and images into one space."""

from brainalign.alignment.base import Alignment
from brainalign.alignment.checkpoint import load_model
from brainalign.alignment.interpolated import InterpolatedAlignment
from brainalign.alignment.losses import InfoNCE, Loss
from brainalign.alignment.one_view import EuclideanAlignment, HyperbolicAlignment
from brainalign.alignment.uncertainty import UncertaintyAlignment

__all__ = [
    "Alignment",
    "EuclideanAlignment",
    "HyperbolicAlignment",
    "InfoNCE",
    "InterpolatedAlignment",
    "Loss",
    "UncertaintyAlignment",
    "load_model",
]
