"""Recordings and their images, read once and served as batches."""

from brainalign.data.module import BrainData
from brainalign.data.sets.own import DataSet
from brainalign.data.sets.recordings import Recordings
from brainalign.data.sets.simulation import Simulation
from brainalign.data.sets.things import Alljoined, ThingsEEG1, ThingsEEG2, ThingsMEG
from brainalign.data.splits import Fold, Split

__all__ = [
    "Alljoined",
    "BrainData",
    "DataSet",
    "Fold",
    "Recordings",
    "Simulation",
    "Split",
    "ThingsEEG1",
    "ThingsEEG2",
    "ThingsMEG",
]
