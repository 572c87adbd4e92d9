"""From a score matrix to figures that can be trusted."""

from brainalign.evaluation.calibration import CSLS, Calibration

__all__ = ["CSLS", "Calibration"]
