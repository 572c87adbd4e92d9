"""Networks that turn a response into a vector."""

from brainalign.encoders.atm import ATM
from brainalign.encoders.base import Encoder
from brainalign.encoders.braindecode import Braindecode
from brainalign.encoders.deep_net import DeepNet
from brainalign.encoders.eeg_net import EEGNet
from brainalign.encoders.eeg_project import EEGProject
from brainalign.encoders.shallow_net import ShallowNet
from brainalign.encoders.spatial_filters import SpatialFilters
from brainalign.encoders.ts_conv import TSConv

__all__ = [
    "ATM",
    "Braindecode",
    "DeepNet",
    "EEGNet",
    "EEGProject",
    "Encoder",
    "ShallowNet",
    "SpatialFilters",
    "TSConv",
]
