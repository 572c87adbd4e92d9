"""Flat space, and the unit sphere in it."""

import math

import torch
from torch import Tensor

from brainalign._utils.layers import inner_products
from brainalign.geometries.base import Geometry
from brainalign.geometries.numerics import TINY, bounded, norm, unit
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


@register
class Sphere(Geometry):
    """The unit sphere, with great circles. Ranks by cosine and trains on the dot product."""

    tunable = True
    isotropic = True

    def lift(self, vectors: Tensor) -> Tensor:
        return unit(vectors)

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        limit = 1 - torch.finfo(x.dtype).eps
        return self.score(x, y).clamp(-limit, limit).acos()

    def interpolate(self, start: Tensor, end: Tensor, t: Tensor) -> Tensor:
        # Unlike acos, this is accurate for neighbours. No one great circle joins opposite
        # points, so the angle stops short of pi, where the weights would be infinite.
        angle = 2 * torch.atan2(norm(start - end), norm(start + end))
        turns = (angle / math.pi).clamp_max(1 - torch.finfo(start.dtype).eps ** 0.5)
        start_weight, end_weight = (s * torch.sinc(s * turns) / turns.sinc() for s in (1 - t, t))
        return start_weight * start + end_weight * end

    def centroid(self, points: Tensor, weights: Tensor) -> Tensor:
        return unit((weights[..., None] * points).sum(-2))

    def score(self, x: Tensor, y: Tensor) -> Tensor:
        return unit(x) @ unit(y).T

    def affinity(self, x: Tensor, y: Tensor) -> Tensor:
        return inner_products(x, y)
