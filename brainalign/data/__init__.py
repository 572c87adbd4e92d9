"""Recordings and their images, read once and served as batches."""

from brainalign.data.module import BrainData
from brainalign.data.recordings import Recordings
from brainalign.data.simulation import Simulation
from brainalign.data.things import ThingsEEG2, ThingsMEG

__all__ = ["BrainData", "Recordings", "Simulation", "ThingsEEG2", "ThingsMEG"]
