"""From a score matrix to figures that can be trusted."""

from brainalign.evaluation.metrics import Retrieval

__all__ = ["Retrieval"]
