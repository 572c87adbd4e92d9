"""Drawn pictures and simulated EEG, for trying the pipeline without any data."""

from brainalign.data.readers.simulation.module import Simulation

__all__ = ["Simulation"]
