"""Spaces in which responses and images are compared."""

from brainalign.geometries.base import Geometry
from brainalign.geometries.euclidean import Euclidean, Sphere
from brainalign.geometries.lorentz import Lorentz
from brainalign.geometries.poincare import PoincareBall

__all__ = ["Euclidean", "Geometry", "Lorentz", "PoincareBall", "Sphere"]
