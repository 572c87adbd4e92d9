"""Which test images belong together, and which test trials were close in time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from brainalign.evaluation.metrics import true_columns


@dataclass(frozen=True)
class Presentation:
    """How a test set was shown, which decides what a statistical test may take as independent.

    Attributes:
        targets: Each query's true column in the gallery (queries,).
        concepts: A number for each gallery image's concept (gallery,).
        query_of_trial: The query that each trial is averaged into (trials,). Only trials whose
            place in the order of presentation is known are listed.
        positions: Those places (trials,), counted in images shown. Subjects lie far apart.
    """

    targets: np.ndarray
    concepts: np.ndarray
    query_of_trial: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, targets: Any, concepts: Any, query_of_trial: Any = (), positions: Any = ()) -> Self:
        """Take concepts by any labels, and leave out the trials whose position is NaN."""
        is_known = ~np.isnan(positions := np.asarray(positions, float))
        return cls(
            np.asarray(targets),
            np.unique(concepts, return_inverse=True)[1],
            np.asarray(query_of_trial, np.int64)[is_known],
            positions[is_known],
        )

    @classmethod
    def stored_in(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Read it from the arrays of a file of scores."""
        trials = arrays["query_of_trial"], arrays["position_of_trial"]
        return cls.of(true_columns(arrays).numpy(), arrays["concepts"], *trials)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Join the queries of test sets that have one gallery."""
        starts = np.cumsum([0, *(len(part.targets) for part in parts)])
        return cls(
            np.concatenate([part.targets for part in parts]),
            parts[0].concepts,
            np.concatenate([part.query_of_trial + starts[at] for at, part in enumerate(parts)]),
            np.concatenate([part.positions for part in parts]),
        )

    @property
    def concept_of_query(self) -> np.ndarray:
        return self.concepts[self.targets]

    @property
    def n_concepts(self) -> int:
        """The number of concepts that have queries."""
        return len(np.unique(self.concept_of_query))

    def of_queries(self, is_kept: Any) -> Self:
        """Keep the queries that are marked (queries,)."""
        is_kept = np.asarray(is_kept)
        has_query = is_kept[self.query_of_trial]
        return replace(
            self,
            targets=self.targets[is_kept],
            query_of_trial=(is_kept.cumsum() - 1)[self.query_of_trial[has_query]],
            positions=self.positions[has_query],
        )

    def among_images(self, is_kept: Any) -> Self:
        """Keep the images that are marked (gallery,), and their queries."""
        is_kept = np.asarray(is_kept)
        rest = self.of_queries(is_kept[self.targets])
        columns = is_kept.cumsum() - 1
        return replace(rest, targets=columns[rest.targets], concepts=self.concepts[is_kept])

    def by_concept(self, values: Any) -> np.ndarray:
        """Average values (..., queries) into (..., concepts), which are the independent units."""
        order = self.concept_of_query.argsort(kind="stable")
        _, starts, counts = np.unique(
            self.concept_of_query[order], return_index=True, return_counts=True
        )
        return np.add.reduceat(np.asarray(values, float)[..., order], starts, -1) / counts
