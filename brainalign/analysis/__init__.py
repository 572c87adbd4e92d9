"""Questions to a finished run, each answered by a table.

They look at the test set. So they describe a model, and must not be used to choose one.
"""

from brainalign.analysis.categories import accuracy_by_category
from brainalign.analysis.controls import (
    accuracy_by_queries,
    accuracy_by_repetitions,
    accuracy_by_ways,
    accuracy_with_distractors,
)
from brainalign.analysis.finished_run import opened
from brainalign.analysis.masking import masked_channels, masked_windows
from brainalign.analysis.similarity import representational_similarity
from brainalign.analysis.time_course import accuracy_over_time
from brainalign.analysis.training_size import accuracy_by_training_size

__all__ = [
    "accuracy_by_category",
    "accuracy_by_queries",
    "accuracy_by_repetitions",
    "accuracy_by_training_size",
    "accuracy_by_ways",
    "accuracy_over_time",
    "accuracy_with_distractors",
    "masked_channels",
    "masked_windows",
    "opened",
    "representational_similarity",
]
