"""Views of an image: what is done to it before the backbone sees it."""

from brainalign.augmentations.blur import FoveaBlur, GaussianBlur
from brainalign.augmentations.view import Original, Stored, View

__all__ = ["FoveaBlur", "GaussianBlur", "Original", "Stored", "View"]
