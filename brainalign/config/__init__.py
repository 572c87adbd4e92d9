"""Configurations as plain values: layers, presets, grids, and the code that they name."""
