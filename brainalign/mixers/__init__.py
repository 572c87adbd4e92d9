"""Networks that turn a stack of features into one vector."""

from brainalign.mixers.base import Mixer
from brainalign.mixers.view_mixer import ViewMixer

__all__ = ["Mixer", "ViewMixer"]
