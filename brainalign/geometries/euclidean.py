"""Flat space."""

import torch
from torch import Tensor

from brainalign._utils.layers import inner_products
from brainalign.geometries.base import Geometry
from brainalign.geometries.numerics import TINY, bounded
from brainalign.registry import register


@register
class Euclidean(Geometry):
    """Flat space, with straight lines and the ordinary distance."""

    tunable = True
    isotropic = True

    def lift(self, vectors: Tensor) -> Tensor:
        return bounded(vectors)

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        squared = x.square().sum(-1, keepdim=True) + y.square().sum(-1) - 2 * inner_products(x, y)
        return squared.clamp_min(TINY).sqrt()

    def interpolate(self, start: Tensor, end: Tensor, t: Tensor) -> Tensor:
        return torch.lerp(start, end, t)

    def centroid(self, points: Tensor, weights: Tensor) -> Tensor:
        return (weights[..., None] * points).sum(-2)
