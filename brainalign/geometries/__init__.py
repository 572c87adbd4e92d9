"""Spaces in which responses and images are compared."""

from brainalign.geometries.base import Geometry
from brainalign.geometries.euclidean import Euclidean
from brainalign.geometries.lorentz import Lorentz
from brainalign.geometries.sphere import Sphere

__all__ = ["Euclidean", "Geometry", "Lorentz", "Sphere"]
