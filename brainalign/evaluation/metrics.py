"""Retrieval metrics in which ties and NaN count against the model."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from brainalign.data.names import subject_id
from brainalign.spec import Subject

FIGURES = ("top1", "top5", "mrr", "median_rank", "pairwise")


def true_columns(stored: Mapping[str, Any]) -> Tensor:
    """Each query's place in the gallery (queries,), from the arrays of a file of scores."""
    column = {image: position for position, image in enumerate(stored["gallery"].tolist())}
    return torch.tensor([column[image] for image in stored["queries"].tolist()])


def rows_of_subject(stored: Mapping[str, Any], subject: Subject) -> Tensor:
    """Which queries (queries,) in a file of scores are this subject's."""
    return torch.tensor([subject_id(who) == subject for who in stored["subjects"].tolist()])


def ranks_of(scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Each query's rank (queries,), and whether its own score is finite."""
    true_scores = scores.gather(1, targets[:, None])
    scored = true_scores.isfinite()
    return scores.shape[1] - ((scores < true_scores) & scored).sum(1), scored[:, 0]


def retrieval_metrics(scores: Tensor, targets: Tensor) -> dict[str, float]:
    """Of scores (queries, gallery), given each query's true column (queries,).

    A query's rank is the number of images that do not score strictly below the true one. If the
    true one's score is not finite, it ranks last, and is a miss however small the gallery.
    """
    return metrics_of_ranks(*ranks_of(scores.cpu(), targets.cpu()), scores.shape[1])


def metrics_of_ranks(ranks: Tensor, scored: Tensor, size: int) -> dict[str, float]:
    counted = ranks.double().where(scored, torch.inf)
    return {
        "top1": (counted <= 1).double().mean().item(),
        "top5": (counted <= 5).double().mean().item(),
        "mrr": counted.reciprocal().mean().item(),
        "median_rank": ranks.double().quantile(0.5).item(),
        "pairwise": ((size - ranks.double()).mean() / (size - 1)).item(),
    }


def by_image(values: Tensor, targets: Tensor) -> Tensor:
    """Values (..., queries) to their means (..., images), which are the independent units."""
    _, places, counts = targets.unique(return_inverse=True, return_counts=True)
    return values.new_zeros(*values.shape[:-1], len(counts)).index_add_(-1, places, values) / counts
