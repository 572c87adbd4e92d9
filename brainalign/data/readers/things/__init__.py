"""THINGS-EEG2 (Gifford et al. 2022) and THINGS-MEG (Hebart et al. 2023)."""

from brainalign.data.readers.things.alljoined import Alljoined
from brainalign.data.readers.things.eeg1 import ThingsEEG1
from brainalign.data.readers.things.eeg2 import ThingsEEG2
from brainalign.data.readers.things.meg import ThingsMEG

__all__ = ["Alljoined", "ThingsEEG1", "ThingsEEG2", "ThingsMEG"]
