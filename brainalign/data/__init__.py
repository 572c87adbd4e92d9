"""Recordings and their images, read once and served as batches."""

from brainalign.data.module import BrainData
from brainalign.data.readers.data_set import DataSet
from brainalign.data.readers.recordings import Recordings
from brainalign.data.readers.simulation import Simulation
from brainalign.data.readers.things import Alljoined, ThingsEEG1, ThingsEEG2, ThingsMEG

__all__ = [
    "Alljoined",
    "BrainData",
    "DataSet",
    "Recordings",
    "Simulation",
    "ThingsEEG1",
    "ThingsEEG2",
    "ThingsMEG",
]
