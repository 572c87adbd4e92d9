"""The permutation test against chance."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

_MOST_IMAGES_FOR_MANY = 500
_QUERIES_AT_ONCE = 1024


def p_value(scores: Tensor, targets: Tensor) -> float:
    """Return how often images that are paired at random get as good a mean rank as the true ones.

    Scores are (queries, gallery), and `targets` the true columns (queries,). All of an image's
    queries move together, since the responses to one image are not independent.
    """
    return pooled_p_value([(scores, targets)])


def p_value_of_folds(
    folds: Sequence[tuple[Tensor, Tensor]], galleries: Sequence[Sequence[str]]
) -> float:
    """Return one p-value for several folds' scores and targets, however their galleries overlap."""
    if len(set().union(*galleries)) == sum(map(len, galleries)):
        return pooled_p_value(folds)
    if all(list(gallery) == list(galleries[0]) for gallery in galleries):
        # An image's queries then have to move together across the folds too.
        return p_value(*map(torch.cat, zip(*folds, strict=True)))
    # Bonferroni's bound holds for any dependence.
    return min(1.0, len(folds) * min(p_value(*fold) for fold in folds))


def pooled_p_value(folds: Sequence[tuple[Tensor, Tensor]]) -> float:
    """Return the p-value of folds that share no image. Images are permuted within each fold."""
    totals = [_rank_sums(*fold) for fold in folds]
    count = 9999 if max(map(len, totals)) <= _MOST_IMAGES_FOR_MANY else 999
    observed, permuted = 0.0, np.zeros(count)
    for number, sums in enumerate(totals):
        expected = sums.sum() / len(sums)
        observed += sums.trace() - expected
        permuted += sums.take(_pairings(len(sums), count, number)).sum(1) - expected
    # Two images in different folds each train the model that tests the other. Their chance
    # likeness so counts twice, which doubles the variance that permuting within folds shows.
    spread = 2**0.5 if len(folds) > 1 else 1
    return (1 + int((spread * permuted <= observed + 1e-6).sum())) / (1 + count)


def _rank_sums(scores: Tensor, targets: Tensor) -> np.ndarray:
    """Sum each image's rank over the queries of each image, as (images, images)."""
    images, rows = targets.unique(return_inverse=True)
    sums = torch.zeros(len(images), len(images), dtype=torch.float64)
    for some, places in zip(
        scores.split(_QUERIES_AT_ONCE), rows.split(_QUERIES_AT_ONCE), strict=True
    ):
        some = some.nan_to_num(-torch.inf, -torch.inf, -torch.inf)
        below = torch.searchsorted(some.sort().values, some[:, images].contiguous())
        sums.index_add_(0, places, (scores.shape[1] - below).double())
    return sums.numpy()


@lru_cache(maxsize=4)
def _pairings(size: int, count: int, seed: int) -> np.ndarray:
    """Places (count, size) in a flattened square, one in each of its rows and columns."""
    rows = np.arange(size, dtype=np.int32)
    return np.random.default_rng(seed).permuted(np.tile(rows, (count, 1)), axis=1) + size * rows
