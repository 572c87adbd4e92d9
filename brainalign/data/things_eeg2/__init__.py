"""THINGS-EEG2 (Gifford et al. 2022)."""

from brainalign.data.things_eeg2.module import ThingsEEG2

__all__ = ["ThingsEEG2"]
