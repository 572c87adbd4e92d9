"""Layers that come before any encoder, and keep a response's shape."""

from brainalign.front_layers.attention import ATMAttention, GraphAttention, Transformer
from brainalign.front_layers.base import FrontLayer, PerSubject
from brainalign.front_layers.linear import ChannelMix, Offset, ResponseNorm, TimeMix
from brainalign.front_layers.spectral import SpectralGate

__all__ = [
    "ATMAttention",
    "ChannelMix",
    "FrontLayer",
    "GraphAttention",
    "Offset",
    "PerSubject",
    "ResponseNorm",
    "SpectralGate",
    "TimeMix",
    "Transformer",
]
