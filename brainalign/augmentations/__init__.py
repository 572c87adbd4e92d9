"""Views of an image before the backbone sees it, and augmentations of training responses."""

from brainalign.augmentations.blur import FoveaBlur, GaussianBlur
from brainalign.augmentations.colour import Greyscale, SegmentColour
from brainalign.augmentations.model_views import Depth
from brainalign.augmentations.random import ColourJitter, GaussianNoise, RandomCrop, RandomView
from brainalign.augmentations.resolution import LowResolution, Mosaic
from brainalign.augmentations.signal import (
    Augmentation,
    ChannelDropout,
    SignalNoise,
    Smoothing,
    SubjectMixing,
    TimeShift,
)
from brainalign.augmentations.view import MeanOfViews, Original, Stack, Stored, View

__all__ = [
    "Augmentation",
    "ChannelDropout",
    "ColourJitter",
    "Depth",
    "FoveaBlur",
    "GaussianBlur",
    "GaussianNoise",
    "Greyscale",
    "LowResolution",
    "MeanOfViews",
    "Mosaic",
    "Original",
    "RandomCrop",
    "RandomView",
    "SegmentColour",
    "SignalNoise",
    "Smoothing",
    "Stack",
    "Stored",
    "SubjectMixing",
    "TimeShift",
    "View",
]
