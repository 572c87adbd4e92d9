"""Frozen image models, and the features they give."""

from brainalign.vision.backbone import Backbone
from brainalign.vision.clip import OpenCLIP

__all__ = ["Backbone", "OpenCLIP"]
