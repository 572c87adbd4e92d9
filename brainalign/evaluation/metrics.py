"""Retrieval metrics in which ties and NaN count against the model."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


class Retrieval(Metric):
    """`top1`, `top5`, `mrr`, `median_rank` and `pairwise` accuracy.

    A query's rank is the number of images that do not score strictly below its own. A query whose
    own score is not finite ranks last, and is a miss however small the gallery.
    """

    full_state_update = False
    is_differentiable = False

    ranks: list[Tensor]
    scored: list[Tensor]
    gallery_size: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("ranks", [], dist_reduce_fx="cat")
        self.add_state("scored", [], dist_reduce_fx="cat")
        self.add_state("gallery_size", torch.tensor(0), dist_reduce_fx="max")

    def update(self, scores: Tensor, targets: Tensor) -> None:
        """Add scores (queries, whole gallery) and each query's own column (queries,)."""
        ranks, scored = ranks_of(scores, targets)
        self.ranks.append(ranks)
        self.scored.append(scored)
        self.gallery_size.fill_(scores.shape[1])

    def compute(self) -> dict[str, Tensor]:
        ranks, scored = dim_zero_cat(self.ranks).cpu().double(), dim_zero_cat(self.scored).cpu()
        size = int(self.gallery_size)
        counted = ranks.where(scored, torch.inf)
        return {
            "top1": (counted <= 1).double().mean(),
            "top5": (counted <= 5).double().mean(),
            "mrr": counted.reciprocal().mean(),
            "median_rank": ranks.quantile(0.5),
            "pairwise": (size - ranks).mean() / (size - 1),
        }


def ranks_of(scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Each query's rank (queries,), and whether its own score is finite."""
    own = scores.gather(1, targets[:, None])
    scored = own.isfinite()
    return scores.shape[1] - ((scores < own) & scored).sum(1), scored[:, 0]


def retrieval_metrics(scores: Tensor, targets: Tensor) -> dict[str, float]:
    """The metrics of scores (queries, gallery), given each query's own column (queries,)."""
    retrieval = Retrieval(sync_on_compute=False)
    retrieval.update(scores, targets)
    return {name: value.item() for name, value in retrieval.compute().items()}
