"""Which test images belong together, and which test trials were close in time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from brainalign.evaluation.metrics import true_columns

_MOST_BYSTANDERS = 1500


@dataclass(frozen=True)
class Presentation:
    """How a test set was shown, which decides what a statistical test may take as independent.

    Attributes:
        targets: Each query's true column in the gallery (queries,).
        concepts: A number for each gallery image's concept (gallery,).
        query_of_trial: The query that each trial is averaged into (trials,). Only trials whose
            place in the order of presentation is known are listed.
        positions: Those places (trials,), counted in images shown. Subjects lie far apart.
        bystanders: Training rows that were shown right beside test trials. Each column of
            (3, pairs) has a bystander's number, the test trial's query, and the lag between them.
    """

    targets: np.ndarray
    concepts: np.ndarray
    query_of_trial: np.ndarray
    positions: np.ndarray
    bystanders: np.ndarray

    @classmethod
    def of(
        cls,
        targets: Any,
        concepts: Any,
        query_of_trial: Any = (),
        positions: Any = (),
        bystanders: Any = ((), (), ()),
    ) -> Self:
        """Take concepts by any labels, and leave out the trials whose position is NaN."""
        is_known = ~np.isnan(positions := np.asarray(positions, float))
        return cls(
            np.asarray(targets),
            np.unique(concepts, return_inverse=True)[1],
            np.asarray(query_of_trial, np.int64)[is_known],
            positions[is_known],
            np.asarray(bystanders, np.int64),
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
        numbers, bystanders = is_kept.cumsum() - 1, self.bystanders[:, is_kept[self.bystanders[1]]]
        bystanders[1] = numbers[bystanders[1]]
        return replace(
            self,
            targets=self.targets[is_kept],
            bystanders=bystanders,
            query_of_trial=numbers[self.query_of_trial[has_query]],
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


class Scored(NamedTuple):
    """A test set's scores, with all that the test against chance needs.

    Attributes:
        scores: (queries, gallery), or with a first axis for windows of time.
        bystander_scores: Those of the presentation's bystanders (bystanders, gallery), likewise.
    """

    scores: Tensor
    shown: Presentation
    bystander_scores: Tensor | None = None

    @classmethod
    def stored_in(cls, arrays: Mapping[str, np.ndarray]) -> "Scored":
        """Read the arrays of a file of scores."""
        order = (arrays[name] for name in ("query_of_trial", "position_of_trial", "bystanders"))
        shown = Presentation.of(true_columns(arrays).numpy(), arrays["concepts"], *order)
        scores = torch.from_numpy(arrays["scores"]), torch.from_numpy(arrays["bystander_scores"])
        return cls(scores[0], shown, scores[1])

    @classmethod
    def joined(cls, parts: Sequence["Scored"]) -> "Scored":
        """Join the queries of test sets that have one gallery."""
        shown, n_queries, n_bystanders = [], 0, 0
        others = [part.bystander_scores for part in parts if part.bystander_scores is not None]
        for part in parts:
            arrays = vars(part.shown) | {
                "query_of_trial": part.shown.query_of_trial + n_queries,
                "bystanders": part.shown.bystanders + np.c_[[n_bystanders, n_queries, 0]],
            }
            shown.append(arrays)
            n_queries += len(part.scores)
            n_bystanders += 0 if part.bystander_scores is None else len(part.bystander_scores)
        whole = {name: np.concatenate([one[name] for one in shown], -1) for name in shown[0]}
        return cls(
            torch.cat([part.scores for part in parts]),
            Presentation(**whole | {"concepts": parts[0].shown.concepts}),
            torch.cat(others) if others else None,
        )

    def of_queries(self, is_kept: Any) -> "Scored":
        """Keep the queries that are marked (queries,)."""
        if np.all(is_kept := np.asarray(is_kept)):
            return self
        return self._replace(scores=self.scores[is_kept], shown=self.shown.of_queries(is_kept))

    def among_images(self, is_kept: Any) -> "Scored":
        """Keep the images that are marked (gallery,), and their queries."""
        is_kept, others = np.asarray(is_kept), self.bystander_scores
        scores = self.scores[is_kept[self.shown.targets]][:, is_kept]
        return Scored(
            scores, self.shown.among_images(is_kept), None if others is None else others[:, is_kept]
        )


def bystanders_of(test: Any, train: Any) -> tuple[np.ndarray, np.ndarray]:
    """Find training rows that were shown right beside test trials.

    Args:
        test: The test trials' `position` and `row`.
        train: The same for the training trials.

    Returns:
        Those training rows (bystanders,), and `Presentation.bystanders`.
    """
    test, train = (
        trials.dropna(subset="position").drop_duplicates("position") for trials in (test, train)
    )
    row_at = train.set_index("position")["row"]
    lags = np.array([-3, -2, -1, 1, 2, 3])
    rows = row_at.reindex((test["position"].to_numpy()[:, None] + lags).ravel()).to_numpy(float)
    rows = rows.reshape(len(test), len(lags))
    near = np.flatnonzero(~np.isnan(rows).all(1))
    if len(np.unique(rows[~np.isnan(rows)])) > _MOST_BYSTANDERS:
        near = near[:: -(-len(near) * len(lags) // _MOST_BYSTANDERS)]
    trials, sides = np.nonzero(~np.isnan(rows[near]))
    distinct, numbers = np.unique(rows[near[trials], sides].astype(np.int64), return_inverse=True)
    return distinct, np.stack([numbers, test["row"].to_numpy()[near[trials]], np.abs(lags)[sides]])
