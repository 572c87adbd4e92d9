"""Frozen image models, and the features they give."""

from brainalign.vision.backbone import Backbone
from brainalign.vision.clip import OpenCLIP
from brainalign.vision.hyperbolic import MERU, HyCoCLIP
from brainalign.vision.layers import Layers
from brainalign.vision.text import Text
from brainalign.vision.timm_models import Timm

__all__ = ["MERU", "Backbone", "HyCoCLIP", "Layers", "OpenCLIP", "Text", "Timm"]
