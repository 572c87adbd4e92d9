"""Which trials train, validate and test, and the checks that keep them apart."""

from brainalign.data.splits.base import Fold, Split
from brainalign.data.splits.concepts import ConceptFolds, GivenSplit, HeldOutConcepts
from brainalign.data.splits.leaks import find_twins

__all__ = ["ConceptFolds", "Fold", "GivenSplit", "HeldOutConcepts", "Split", "find_twins"]
