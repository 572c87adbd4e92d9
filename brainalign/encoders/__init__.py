"""Networks that turn a response into a vector."""

from brainalign.encoders.atm import ATM
from brainalign.encoders.base import Encoder
from brainalign.encoders.braindecode import Braindecode
from brainalign.encoders.convolutional import DeepNet, EEGNet, ShallowNet
from brainalign.encoders.eeg_project import EEGProject
from brainalign.encoders.spatial_filters import SpatialFilters
from brainalign.encoders.ts_conv import PooledTSConv, TSConv

__all__ = [
    "ATM",
    "Braindecode",
    "DeepNet",
    "EEGNet",
    "EEGProject",
    "Encoder",
    "PooledTSConv",
    "ShallowNet",
    "SpatialFilters",
    "TSConv",
]
