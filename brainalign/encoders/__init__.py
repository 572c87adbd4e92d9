"""Networks that turn a response into a vector."""

from brainalign.encoders.base import Encoder
from brainalign.encoders.eeg_project import EEGProject

__all__ = ["EEGProject", "Encoder"]
