"""LightningModules that bring responses and images into one space."""

from brainalign.alignment.base import Alignment
from brainalign.alignment.built_in_terms import MSE, EntailmentCone, Prototypes, ViewContrast
from brainalign.alignment.interpolated import InterpolatedAlignment
from brainalign.alignment.losses import InfoNCE, Loss, MultiPositiveNCE
from brainalign.alignment.one_view import EuclideanAlignment, HyperbolicAlignment
from brainalign.alignment.several_views import (
    BranchAlignment,
    CentroidAlignment,
    FusedScoreAlignment,
)
from brainalign.alignment.terms import Pairs, Term, ViewTerm
from brainalign.alignment.uncertainty import UncertaintyAlignment

__all__ = [
    "MSE",
    "Alignment",
    "BranchAlignment",
    "CentroidAlignment",
    "EntailmentCone",
    "EuclideanAlignment",
    "FusedScoreAlignment",
    "HyperbolicAlignment",
    "InfoNCE",
    "InterpolatedAlignment",
    "Loss",
    "MultiPositiveNCE",
    "Pairs",
    "Prototypes",
    "Term",
    "UncertaintyAlignment",
    "ViewContrast",
    "ViewTerm",
]
