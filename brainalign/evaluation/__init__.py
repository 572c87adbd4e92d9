"""From a score matrix to figures that can be trusted."""

from brainalign.evaluation.calibration import CSLS, Calibration
from brainalign.evaluation.metrics import RetrievalMetrics

__all__ = ["CSLS", "Calibration", "RetrievalMetrics"]
