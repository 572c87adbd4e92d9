"""LightningModules that bring responses and images into one space."""

from brainalign.alignment.base import Alignment
from brainalign.alignment.interpolated import InterpolatedAlignment
from brainalign.alignment.losses import InfoNCE, Loss, MultiPositiveNCE
from brainalign.alignment.one_view import EuclideanAlignment, HyperbolicAlignment
from brainalign.alignment.several_views import CentroidAlignment, FusedScoreAlignment
from brainalign.alignment.uncertainty import UncertaintyAlignment

__all__ = [
    "Alignment",
    "CentroidAlignment",
    "EuclideanAlignment",
    "FusedScoreAlignment",
    "HyperbolicAlignment",
    "InfoNCE",
    "InterpolatedAlignment",
    "Loss",
    "MultiPositiveNCE",
    "UncertaintyAlignment",
]
