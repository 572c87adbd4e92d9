"""Retrieval metrics in which ties and NaN count against the model."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from brainalign.data.names import subject_id
from brainalign.errors import UserError
from brainalign.spec import Subject

FIGURES = ("top1", "top5", "mrr", "median_rank", "pairwise")
_SCORES_AT_ONCE = 2**20


def true_columns(stored: Mapping[str, Any]) -> Tensor:
    """Find each query's place in the gallery (queries,), from the arrays of a file of scores."""
    column = {image: position for position, image in enumerate(stored["gallery"].tolist())}
    return torch.tensor([column[image] for image in stored["queries"].tolist()])


def rows_of_subject(stored: Mapping[str, Any], subject: Subject) -> Tensor:
    """Mark a subject's queries (queries,) in a file of scores."""
    return torch.tensor([subject_id(who) == subject for who in stored["subjects"].tolist()])


def ranks_of(scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return each query's rank (queries,), and whether its true image's score is finite."""
    true_scores = scores.gather(1, targets[:, None])
    is_finite = true_scores.isfinite()[:, 0]
    # Counting widens each comparison to 8 bytes, so it takes a few rows at a time.
    step = max(1, _SCORES_AT_ONCE // scores.shape[1])
    pairs = zip(scores.split(step), true_scores.split(step), strict=True)
    n_beaten = torch.cat([(some < true).sum(1) for some, true in pairs])
    return scores.shape[1] - n_beaten * is_finite, is_finite


def pairwise_accuracy(ranks: Tensor, gallery_size: int | Tensor) -> Tensor:
    """Return the share of the other images that each query's true image beats, in float64."""
    return (gallery_size - ranks.double()) / (gallery_size - 1)


class RetrievalMetrics(Metric):
    """Accuracy of image retrieval, as a `torchmetrics.Metric`.

    Validation, testing and `decode` all take their figures from this class. A query's rank is the
    number of images that do not score strictly below the true one, so ties count against the
    model. If the true image's score is not finite, the query ranks last, and is a miss however
    small the gallery.

    Args:
        top_k: For each k, the figure `top{k}` is the share of queries with a rank of k or better.
        kwargs: The options of `torchmetrics.Metric`.
    """

    is_differentiable = False
    full_state_update = False

    ranks: list[Tensor]
    is_finite: list[Tensor]
    gallery_sizes: list[Tensor]

    def __init__(self, top_k: int | Sequence[int] = (1, 5), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.top_k = tuple(torch.as_tensor(top_k).flatten().tolist())
        if min(self.top_k, default=1) < 1:
            raise UserError(f"top_k must be at least 1, not {top_k}.")
        for state in "ranks", "is_finite", "gallery_sizes":
            self.add_state(state, default=[], dist_reduce_fx="cat")

    def update(self, scores: Tensor, targets: Tensor) -> None:
        """Add queries, given their scores (queries, gallery) and true columns (queries,)."""
        scores = torch.as_tensor(scores)
        targets = torch.as_tensor(targets, device=scores.device)
        if scores.ndim != 2 or targets.shape != scores.shape[:1]:
            raise UserError(
                "RetrievalMetrics takes scores (queries, gallery) and each query's true column "
                f"(queries,), not the shapes {tuple(scores.shape)} and {tuple(targets.shape)}."
            )
        targets, size = targets.long(), scores.shape[1]
        if not size or ((targets < 0) | (targets >= size)).any():
            raise UserError(f"RetrievalMetrics: each true column must be from 0 to {size - 1}.")
        ranks, is_finite = ranks_of(scores, targets)
        self.ranks.append(ranks)
        self.is_finite.append(is_finite)
        self.gallery_sizes.append(torch.full_like(ranks, scores.shape[1]))

    def compute(self) -> dict[str, Tensor]:
        """Return each `top{k}`, `mrr`, `median_rank` and `pairwise`, as scalars on the CPU.

        Without any queries they are NaN. `pairwise` leaves out galleries of one image.
        """
        # On the CPU, since Apple's GPUs have no float64.
        ranks, is_finite, gallery_sizes = (
            dim_zero_cat(state).cpu() if len(state) else torch.empty(0)
            for state in (self.ranks, self.is_finite, self.gallery_sizes)
        )
        return metrics_of_ranks(ranks, is_finite.bool(), gallery_sizes, self.top_k)


def metrics_of_ranks(
    ranks: Tensor, is_finite: Tensor, gallery_size: int | Tensor, top_k: Sequence[int] = (1, 5)
) -> dict[str, Tensor]:
    """Compute the figures of `RetrievalMetrics` from the two results of `ranks_of`."""
    counted = ranks.double().where(is_finite, torch.inf)
    return {f"top{k}": (counted <= k).double().mean() for k in top_k} | {
        "mrr": counted.reciprocal().mean(),
        "median_rank": ranks.double().quantile(0.5) if len(ranks) else counted.mean(),
        "pairwise": pairwise_accuracy(ranks, gallery_size).nanmean(),
    }


def retrieval_metrics(scores: Tensor, targets: Tensor) -> dict[str, float]:
    """Compute `RetrievalMetrics` for all the scores (queries, gallery) and true columns at once."""
    # Under DDP every process has all the scores, so there is nothing to gather.
    metric = RetrievalMetrics(sync_on_compute=False)
    metric.update(scores.cpu(), targets.cpu())
    return as_numbers(metric.compute())


def as_numbers(figures: Mapping[str, Tensor]) -> dict[str, float]:
    return {name: figure.item() for name, figure in figures.items()}
