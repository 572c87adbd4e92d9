"""What slow drift can add to a figure, measured by pairing images with nearby trials' responses.

Drift changes little from one trial to the next. So whatever it lends to an image's own response, it
lends nearly as much to the responses just before and after. The scores of such wrong pairings,
followed to a lag of zero, are what the true pairing would score without any response.

There are two kinds of neighbour. Other test trials are scored just as the true one is, but may be
too far away to share a short block. Training trials stand right beside it, but the model has
learned their own images, which blurs what a long block has in common. Each kind makes a control.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from brainalign.evaluation.presentation import Presentation

# Lags count in the usual gap between two test trials.
_NEIGHBOURS_ON_EACH_SIDE, _LONGEST_LAG = 8, 6.0
_FEWEST_PIECES = 6


@dataclass(frozen=True)
class DriftControl:
    """The true pairings of responses and images, beside wrong ones that were close in time.

    A pairing's excess is how much better its image ranks than that image does on average over
    all queries. There may be several windows of time, each with its own scores.

    Attributes:
        true_excess: Of each query with its own image (windows, queries).
        true_concepts: Each query's concept (queries,).
        nearby_excess: Of a response with the image of a trial near it (windows, pairs).
        nearby_concepts: The test concepts (2, pairs) that each pair rests on.
        lags: How far apart the two trials were (pairs,).
        crosses_concepts: Whether they showed different concepts (pairs,).
    """

    true_excess: np.ndarray
    true_concepts: np.ndarray
    nearby_excess: np.ndarray
    nearby_concepts: np.ndarray
    lags: np.ndarray
    crosses_concepts: np.ndarray

    @classmethod
    def by_test_trials(cls, excess: np.ndarray, shown: Presentation) -> Self:
        """Pick the pairings out of the excess (windows, queries, gallery)."""
        queries, neighbours, lags = _nearby_queries(shown)
        concepts = shown.concept_of_query
        return cls(
            excess[:, np.arange(len(shown.targets)), shown.targets],
            concepts,
            excess[:, queries, shown.targets[neighbours]],
            concepts[np.stack([queries, neighbours])],
            lags,
            concepts[queries] != concepts[neighbours],
        )

    @classmethod
    def by_bystanders(cls, excess: np.ndarray, shown: Presentation, theirs: np.ndarray) -> Self:
        """Do the same, with the bystanders' excess (windows, bystanders, gallery) as `theirs`."""
        (bystanders, queries, lags), concepts = shown.bystanders, shown.concept_of_query
        return cls(
            excess[:, np.arange(len(shown.targets)), shown.targets],
            concepts,
            theirs[:, bystanders, shown.targets[queries]],
            concepts[np.stack([queries, queries])],
            lags.astype(float),
            np.ones(len(lags), bool),
        )

    @classmethod
    def joined(cls, folds: Sequence[Self]) -> Self:
        """Join folds that share no concept."""
        parts, first_concept = [], 0
        for fold in folds:
            concepts = {
                name: getattr(fold, name) + first_concept
                for name in ("true_concepts", "nearby_concepts")
            }
            parts.append(vars(fold) | concepts)
            first_concept += fold.true_concepts.max() + 1
        return cls(*(np.concatenate([part[one.name] for part in parts], -1) for one in fields(cls)))

    @cached_property
    def sign_of_drift(self) -> float:
        """A z value for whether nearby images of other concepts score above chance at all."""
        first, second = np.sort(self.nearby_concepts, 0)
        weighted = self.nearby_excess.mean(0) * np.exp(-self.lags / 2) * self.crosses_concepts
        # All the pairs between two concepts are one piece of evidence.
        pieces = np.unique(first * (self.true_concepts.max() + 1) + second, return_inverse=True)[1]
        sums = np.bincount(pieces, weighted)
        return (
            float(sums.sum() / np.linalg.norm(sums))
            if np.count_nonzero(sums) >= _FEWEST_PIECES
            else -np.inf
        )

    def excess_from_drift(self) -> np.ndarray:
        """Estimate the excess (windows,) that a true pairing would have from drift alone."""
        return _at_lag_zero(self._line_terms.sum(-1))

    def excess_beyond_drift(self) -> np.ndarray:
        """Return each concept's contribution (windows, concepts) to the rest of the excess.

        These are the jackknife's pseudo-values, so their spread tells the estimate's error.
        """
        names, owners = np.unique(self.true_concepts, return_inverse=True)
        first, second = np.searchsorted(names, self.nearby_concepts)
        count, terms = len(names), self._line_terms
        line_without = terms.sum(-1, keepdims=True) - _sums(terms, first, count)
        line_without -= _sums(terms * (first != second), second, count)
        true_without = self.true_excess.sum(1, keepdims=True) - _sums(
            self.true_excess, owners, count
        )
        true_without /= len(owners) - np.bincount(owners)
        whole = self.true_excess.mean(1) - self.excess_from_drift()
        return count * whole[:, None] - (count - 1) * (true_without - _at_lag_zero(line_without))

    @cached_property
    def _line_terms(self) -> np.ndarray:
        """Each pair's terms (3 + 2 x windows, pairs) in the normal equations of a weighted line."""
        weights, lags, excess = np.exp(-self.lags), self.lags, self.nearby_excess
        return weights * np.vstack([lags**0, lags, lags**2, excess, lags * excess])


def _nearby_queries(shown: Presentation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List, for each two close trials of different images, their queries and the lag (pairs,)."""
    places, queries = np.unique(np.stack([shown.positions, shown.query_of_trial]), axis=1)
    queries, gaps = queries.astype(np.int64), np.diff(np.unique(places))
    usual_gap = np.median(gaps) if len(gaps) else 1.0
    earlier = np.arange(len(places)).repeat(_NEIGHBOURS_ON_EACH_SIDE)
    later = earlier + np.tile(1 + np.arange(_NEIGHBOURS_ON_EACH_SIDE), len(places))
    pairs = np.stack([earlier, later])[:, later < len(places)]
    one, other = np.concatenate([pairs, pairs[::-1]], 1)
    lags = np.abs(places[one] - places[other]) / usual_gap
    is_kept = (lags <= _LONGEST_LAG) & (
        shown.targets[queries[one]] != shown.targets[queries[other]]
    )
    return queries[one[is_kept]], queries[other[is_kept]], lags[is_kept]


def _at_lag_zero(sums: np.ndarray) -> np.ndarray:
    """Solve summed `_line_terms` for the lines' intercepts. At a single lag, a line is level."""
    weight = np.maximum(sums[0], 1e-12)
    lag, square = sums[1:3] / weight
    excess, product = np.split(sums[3:] / weight, 2)
    slope = (product - lag * excess) / (square - lag**2 + 1e-3)
    return excess - slope * lag


def _sums(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Sum values (rows, n) by their groups (n,), as (rows, count)."""
    return np.stack([np.bincount(groups, row, count) for row in values])
