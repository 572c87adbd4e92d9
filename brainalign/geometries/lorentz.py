"""Hyperbolic space in the Lorentz model.

The space has curvature -k. A point is given by its space coordinates x, and its time coordinate
is sqrt(1/k + |x|^2).
"""

import math
from itertools import combinations

import torch
from torch import Tensor

from brainalign._utils.layers import inner_products, scalar_parameter
from brainalign.errors import UserError
from brainalign.geometries.base import Geometry
from brainalign.geometries.numerics import acosh, bounded, norm
from brainalign.registry import register

_MAX_RADIUS = math.asinh(2**15)


@register
class Lorentz(Geometry):
    """Hyperbolic space, whose geodesics bend towards the origin.

    Args:
        curvature: The starting value of k.
        learn_curvature: Learn k, as a logarithm.
        loss_curvature: If set, the loss measures distances at this k, whatever is learned.
    """

    tunable = True
    isotropic = True

    def __init__(
        self,
        curvature: float = 1.0,
        learn_curvature: bool = True,
        loss_curvature: float | None = None,
    ) -> None:
        super().__init__()
        if curvature <= 0 or (loss_curvature is not None and loss_curvature <= 0):
            raise UserError(f"{type(self).__name__}: curvature and loss_curvature must be above 0.")
        self.log_curvature = scalar_parameter(math.log(curvature), learn_curvature)
        self.loss_curvature = loss_curvature

    @property
    def curvature(self) -> Tensor:
        return self.log_curvature.exp()

    def lift(self, vectors: Tensor) -> Tensor:
        vectors = bounded(vectors)
        radius = self.curvature.sqrt() * norm(vectors)
        return vectors * (radius.clamp_max(_MAX_RADIUS).sinh() / radius)

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        k = self.curvature
        return _angle(x, y, k) * k**-0.5

    def affinity(self, x: Tensor, y: Tensor) -> Tensor:
        k = self.loss_curvature or self.curvature
        return _angle(x, y, k) * -(k**-0.5)

    def interpolate(self, start: Tensor, end: Tensor, t: Tensor) -> Tensor:
        excess = _cosh_excess(start, end, self.curvature)
        return torch.addcmul(_sinh_ratio(1 - t, excess) * start, _sinh_ratio(t, excess), end)

    def centroid(self, points: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum, scaled back onto the hyperboloid (Law et al. 2019)."""
        # Its squared Lorentz norm, from the pairs' distances, since time and space would cancel.
        k, each, shares = self.curvature, points.unbind(-2), weights.split(1, -1)
        squared = torch.ones_like(shares[0])
        for i, j in combinations(range(len(each)), 2):
            squared = squared + 2 * shares[i] * shares[j] * _cosh_excess(each[i], each[j], k)
        return (weights[..., None] * points).sum(-2) * squared.rsqrt()

    def on_hyperboloid(self, points: Tensor) -> tuple[Tensor, Tensor]:
        return points, self.curvature

    def logged_values(self) -> dict[str, Tensor]:
        return {"curvature": self.curvature}


def _angle(x: Tensor, y: Tensor, k: Tensor | float) -> Tensor:
    """sqrt(k) times the distance: (n, width) and (m, width) to (n, m)."""
    x_time, y_time = ((1 / k + norm(points).square()).sqrt() for points in (x, y))
    return acosh(-k * torch.addcmul(inner_products(x, y), -x_time, y_time.T))


def _cosh_excess(x: Tensor, y: Tensor, k: Tensor) -> Tensor:
    """cosh(sqrt(k) distance) - 1 of paired points (..., width), as (..., 1).

    The inner product would cancel badly far from the origin. A radial and an angular part, both
    positive, do not.
    """
    x_norm, y_norm = norm(x), norm(y)
    a, b = k.sqrt() * x_norm, k.sqrt() * y_norm
    radial = (a - b).square() / ((1 + a.square()).sqrt() * (1 + b.square()).sqrt() + a * b + 1)
    chord = norm(torch.addcmul(x * (1 / x_norm), y, -1 / y_norm))
    return radial + a * b * chord.square() / 2


def _sinh_ratio(t: Tensor, excess: Tensor) -> Tensor:
    """sinh(t beta) / sinh(beta), where cosh(beta) = 1 + excess. Near zero, its series."""
    small = torch.finfo(excess.dtype).eps ** 0.5
    beta = 2 * (excess.clamp_min(small) / 2).sqrt().asinh()
    series = t * (1 + (t.square() - 1) * excess / 3)
    return torch.where(excess < small, series, (t * beta).sinh() / beta.sinh())
