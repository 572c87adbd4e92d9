"""What every geometry offers."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor

from brainalign._utils.layers import FullPrecisionModule, in_full_precision
from brainalign.errors import UserError
from brainalign.registry import Plugin

_OPERATIONS = ("lift", "distance", "interpolate", "centroid", "score", "affinity")


class Geometry(Plugin, FullPrecisionModule, ABC):
    """A space of points. Its operations run in at least float32, in subclasses too."""

    kind = "geometry"
    # Whether it is alike in every direction and at any width, which allows short cuts.
    isotropic = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in vars(cls).keys() & _OPERATIONS:
            setattr(cls, name, in_full_precision(vars(cls)[name]))

    @abstractmethod
    def lift(self, vectors: Tensor) -> Tensor:
        """Map a network's outputs (..., width) to points (..., width)."""

    @abstractmethod
    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """Every distance between points (n, width) and points (m, width), as (n, m)."""

    @abstractmethod
    def interpolate(self, start: Tensor, end: Tensor, t: Tensor) -> Tensor:
        """Go the fraction t (..., 1) along the geodesic between paired points (..., width)."""

    def centroid(self, points: Tensor, weights: Tensor) -> Tensor:
        """The middle (..., width) of points (..., k, width), by weights (..., k) that sum to 1."""
        raise UserError(f"--model.geometry: {type(self).__name__} has no centroid.")

    def score(self, x: Tensor, y: Tensor) -> Tensor:
        """What ranks a gallery: (n, width) and (m, width) to (n, m), higher for nearer."""
        return -self.distance(x, y)

    def affinity(self, x: Tensor, y: Tensor) -> Tensor:
        """What the loss sees, shaped like `score`."""
        return self.score(x, y)

    def on_hyperboloid(self, points: Tensor) -> tuple[Tensor, Tensor] | None:
        """If it is hyperbolic, of curvature -k: the points' space coordinates (n, width), and k."""
        return None

    def logged_values(self) -> dict[str, Tensor]:
        """Scalars to log once an epoch."""
        return {}
