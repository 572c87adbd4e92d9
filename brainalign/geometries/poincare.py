"""Hyperbolic space in the Poincaré ball, of radius 1 / sqrt(k)."""

import torch
from torch import Tensor

from brainalign.geometries.lorentz import Lorentz
from brainalign.geometries.numerics import norm
from brainalign.registry import register


@register
class PoincareBall(Lorentz):
    """The space of `Lorentz`, with its options, in the ball's coordinates.

    As there, a vector is lifted to its own length from the origin. In the ball's usual tangent
    space, which counts lengths twice, that is the exponential map of half the vector.
    """

    tunable = True

    def lift(self, vectors: Tensor) -> Tensor:
        return self._to_ball(super().lift(vectors))

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        return super().distance(self._to_hyperboloid(x), self._to_hyperboloid(y))

    def affinity(self, x: Tensor, y: Tensor) -> Tensor:
        return super().affinity(self._to_hyperboloid(x), self._to_hyperboloid(y))

    def interpolate(self, start: Tensor, end: Tensor, t: Tensor) -> Tensor:
        start, end = self._to_hyperboloid(start), self._to_hyperboloid(end)
        return self._to_ball(super().interpolate(start, end, t))

    def centroid(self, points: Tensor, weights: Tensor) -> Tensor:
        return self._to_ball(super().centroid(self._to_hyperboloid(points), weights))

    def on_hyperboloid(self, points: Tensor) -> tuple[Tensor, Tensor]:
        return self._to_hyperboloid(points), self.curvature

    def _to_ball(self, points: Tensor) -> Tensor:
        return points / (1 + (1 + self.curvature * norm(points).square()).sqrt())

    def _to_hyperboloid(self, points: Tensor) -> Tensor:
        room = 1 - self.curvature * norm(points).square()
        return 2 * points / room.clamp_min(torch.finfo(points.dtype).eps)
