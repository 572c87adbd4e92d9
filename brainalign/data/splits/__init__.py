"""Which trials train, validate and test, and the checks that keep them apart."""

from brainalign.data.splits.base import Fold, Split
from brainalign.data.splits.concepts import ConceptFolds, GivenSplit, HeldOutConcepts

__all__ = ["ConceptFolds", "Fold", "GivenSplit", "HeldOutConcepts", "Split"]
