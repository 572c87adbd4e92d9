"""Rank any images for new recordings, with nothing but a checkpoint."""

from brainalign.decoding.decoder import Decoder, load
from brainalign.decoding.gallery import Gallery

__all__ = ["Decoder", "Gallery", "load"]
