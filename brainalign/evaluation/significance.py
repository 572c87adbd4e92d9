"""Tests against chance that take the concept as their unit, and allow for drift."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from brainalign.evaluation.drift import DriftControl
from brainalign.evaluation.presentation import Presentation
from brainalign.evaluation.statistics import ALPHA

# Scores (queries, gallery), and how their test set was shown.
Scored = tuple[Tensor, Presentation]

_MOST_IMAGES_FOR_MANY = 500
_QUERIES_AT_ONCE = 1024
# The control for drift costs power, so it applies only from this z value on. That is a slight sign:
# an order that was drawn at random shows it about one time in six.
_SLIGHT_SIGN_OF_DRIFT = 1.0
_CLEAR_SIGN_OF_DRIFT = 2.5
# Stricter than the usual 0.05, so that a cluster seldom takes in a neighbour by chance.
_CLUSTER_THRESHOLD = 0.01


@dataclass(frozen=True)
class Verdict:
    """The outcome of the test against chance.

    Attributes:
        p_value: The larger of the permutation test's and, if it applies, the control's for drift.
        pairwise_from_drift: The pairwise accuracy that drift alone could give. It is None unless
            there is a clear sign of drift, or the control overturns the permutation test.
        is_mostly_drift: Whether the figure seems above chance, and most of that could be drift.
    """

    p_value: float
    pairwise_from_drift: float | None = None
    is_mostly_drift: bool = False


def against_chance(*folds: Scored) -> Verdict:
    """Test whether the true images rank better than chance, in folds that share no concept."""
    excess = [(_excess(scores)[None], shown) for scores, shown in folds]
    # Two images in different folds each train the model that tests the other. Their chance
    # likeness so counts twice, which doubles the variance that each fold shows by itself.
    spread = 2**0.5 if len(folds) > 1 else 1
    count = 9999 if max(len(shown.concepts) for _, shown in folds) <= _MOST_IMAGES_FOR_MANY else 999
    totals = sum(_totals(*fold, count, seed) for seed, fold in enumerate(excess))
    true, permuted = np.split(np.ravel(totals), [1])
    p = (1 + int((spread * permuted >= true - 1e-5).sum())) / (1 + count)

    control = DriftControl.joined([DriftControl.of(*fold) for fold in excess])
    if control.sign_of_drift < _SLIGHT_SIGN_OF_DRIFT:
        return Verdict(p)
    from scipy import stats

    beyond = control.excess_beyond_drift()[0]
    p_beyond = float(stats.t.sf(_t_values(beyond.mean(), beyond) / spread, len(beyond) - 1))
    is_clear, is_overturned = control.sign_of_drift > _CLEAR_SIGN_OF_DRIFT, p < ALPHA <= p_beyond
    if not (is_clear or is_overturned):
        return Verdict(max(p, p_beyond))
    pairwise = DriftControl.joined(
        [DriftControl.of(_excess(scores, as_share=True)[None], shown) for scores, shown in folds]
    )
    from_drift = 0.5 + float(np.clip(pairwise.excess_from_drift()[0], 0, 0.5))
    # The share of images that beat the true one falls from a half. Which step is the larger factor?
    with_drift, with_both = 1 - from_drift, 0.5 - pairwise.true_excess.mean()
    is_mostly = is_overturned or (p < ALPHA and with_drift**2 < 0.5 * with_both)
    return Verdict(max(p, p_beyond), from_drift, bool(is_mostly))


def against_chance_in_folds(folds: Sequence[Scored], galleries: Sequence[Sequence[str]]) -> Verdict:
    """Test several folds as one, however their galleries overlap."""
    if len(set().union(*galleries)) == sum(map(len, galleries)):
        return against_chance(*folds)
    if all(list(gallery) == list(galleries[0]) for gallery in galleries):
        # A concept's queries then have to move together across the folds too.
        scores, shown = zip(*folds, strict=True)
        return against_chance((torch.cat(scores), Presentation.joined(shown)))
    # Bonferroni's bound holds for any dependence.
    return Verdict(min(1.0, len(folds) * min(against_chance(fold).p_value for fold in folds)))


def cluster_p_values(scores: Tensor, shown: Presentation) -> np.ndarray:
    """Give each window of scores (windows, queries, gallery) the p-value of its cluster, or 1.

    A cluster is a run of windows that are above chance each by itself, and it is judged by their
    sum against the largest such sum by chance (Maris and Oostenveld 2007).
    """
    from scipy import stats

    excess, count = np.stack([_excess(window) for window in scores]), 1999
    totals = _totals(excess, shown, count, seed=0)
    z = totals / np.maximum(totals[1:].std(0), 1e-6)
    p = _cluster_p_values(z, stats.norm.isf(_CLUSTER_THRESHOLD))
    control = DriftControl.of(excess, shown)
    if control.sign_of_drift < _SLIGHT_SIGN_OF_DRIFT:
        return p
    # Random directions among the concepts stand in for their mean, as in a rotation test. Unlike
    # flipped signs, they are not used up when there are few concepts.
    beyond = control.excess_beyond_drift()
    directions = np.random.default_rng(0).normal(size=(1 + count, beyond.shape[1]))
    directions[0] = 1
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) * beyond.shape[1] ** 0.5
    t = _t_values(directions @ beyond.T, beyond)
    return np.maximum(p, _cluster_p_values(t, stats.t.isf(ALPHA, beyond.shape[1] - 1)))


def pairings(concepts: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """Draw (count, images) partners at random for images with these concepts (images,).

    Whole concepts change places. Within one, the images keep their order and start anywhere.
    """
    return _pairings(tuple(np.unique(concepts, return_inverse=True)[1].tolist()), count, seed)


@lru_cache(maxsize=4)
def _pairings(numbers: tuple[int, ...], count: int, seed: int) -> np.ndarray:
    concepts, generator = np.array(numbers), np.random.default_rng(seed)
    by_concept, sizes = concepts.argsort(kind="stable").astype(np.int32), np.bincount(concepts)
    shuffled = generator.permuted(
        np.tile(np.arange(len(sizes), dtype=np.int32), (count, 1)), axis=1
    )
    others, starts = shuffled[:, concepts], sizes.cumsum() - sizes
    if len(sizes) == len(concepts):
        return by_concept[others]
    # How far through its concept an image stands, from 0 to 1, since concepts may differ in size.
    shares = (by_concept.argsort() - starts[concepts]) / sizes[concepts]
    shifted = (shares + generator.random((count, len(sizes)))[:, concepts]) % 1
    return by_concept[starts[others] + (shifted * sizes[others]).astype(np.int32)]


def _excess(scores: Tensor, as_share: bool = False) -> np.ndarray:
    """Turn each score (queries, gallery) into the normal score of its rank, less its image's mean.

    Some images score high for every query, which that mean takes out. Normal scores tell the first
    few ranks apart better than does the share of the gallery that is beaten.
    """
    beaten, size = torch.empty(scores.shape, dtype=torch.float32), scores.shape[1]
    for some, into in zip(
        scores.split(_QUERIES_AT_ONCE), beaten.split(_QUERIES_AT_ONCE), strict=True
    ):
        some = some.nan_to_num(-torch.inf, -torch.inf, -torch.inf).contiguous()
        into.copy_(torch.searchsorted(some.sort().values, some))
    values = beaten / (size - 1) if as_share else torch.special.ndtri((beaten + 1) / (size + 1))
    return values.sub_(values.mean(0)).numpy()


def _totals(excess: np.ndarray, shown: Presentation, count: int, seed: int) -> np.ndarray:
    """Sum the excess over the true pairing and `count` random ones, as (1 + count, windows)."""
    images, rows = np.unique(shown.targets, return_inverse=True)
    by_image = torch.zeros(len(excess), len(images), excess.shape[2], dtype=torch.float64)
    for queries in torch.arange(len(rows)).split(_QUERIES_AT_ONCE):
        some = torch.from_numpy(excess)[:, queries].double()
        by_image.index_add_(1, torch.from_numpy(rows)[queries], some)
    places = np.arange(len(images), dtype=np.int32)
    cells = len(images) * places + np.vstack(
        [places, pairings(shown.concepts[images], count, seed)]
    )
    return np.stack([window.take(cells).sum(1) for window in by_image.numpy()[..., images]], 1)


def _t_values(means: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Compute t for the means of values (..., n), or for those of their rotations."""
    count = values.shape[-1]
    variance = (np.square(values).mean(-1) - np.square(means)) / (count - 1)
    return means / np.sqrt(np.maximum(variance, 1e-9))


def _cluster_p_values(values: np.ndarray, threshold: float) -> np.ndarray:
    """Judge the clusters in the first row of (1 + draws, windows) by those in the others."""
    is_above, masses = values > threshold, np.zeros(values.shape)
    for window in range(values.shape[1]):
        masses[:, window] = is_above[:, window] * (masses[:, window - 1] + values[:, window])
    true, largest = masses[0].copy(), masses.max(1)
    for window in reversed(range(len(true) - 1)):
        true[window] = is_above[0, window] * max(true[window], true[window + 1])
    return (largest[:, None] >= true - 1e-6).mean(0)
