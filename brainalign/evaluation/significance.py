"""Tests against chance that take the concept as their unit, and allow for drift."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from brainalign.evaluation.drift import DriftControl
from brainalign.evaluation.presentation import Presentation, Scored
from brainalign.evaluation.statistics import ALPHA

_MOST_IMAGES_FOR_MANY = 500
_QUERIES_AT_ONCE = 1024
# The control for drift costs power, so it applies only from this z value on. That is a slight sign:
# an order that was drawn at random shows it about one time in ten.
_SLIGHT_SIGN_OF_DRIFT = 1.28
_CLEAR_SIGN_OF_DRIFT = 2.5
# Stricter than the usual 0.05, so that a cluster seldom takes in a neighbour by chance.
_CLUSTER_THRESHOLD = 0.01


@dataclass(frozen=True)
class Verdict:
    """The outcome of the test against chance.

    Attributes:
        p_value: The larger of the permutation test's and, if it applies, the control's for drift.
        pairwise_from_drift: The pairwise accuracy that drift alone could give. It is None unless
            the figure seems above chance, and there is a clear sign of drift or a control fails.
        is_mostly_drift: Whether the figure seems above chance, and most of that could be drift.
    """

    p_value: float
    pairwise_from_drift: float | None = None
    is_mostly_drift: bool = False


def against_chance(*folds: Scored) -> Verdict:
    """Test whether the true images rank better than chance, in folds that share no concept."""
    excess = [(_excess(fold.scores), fold.shown) for fold in folds]
    # Two images in different folds each train the model that tests the other. Their chance
    # likeness so counts twice, which doubles the variance that each fold shows by itself.
    spread = 2**0.5 if len(folds) > 1 else 1
    count = (
        9999 if max(len(fold.shown.concepts) for fold in folds) <= _MOST_IMAGES_FOR_MANY else 999
    )
    totals = sum(_totals(*fold, count, seed) for seed, fold in enumerate(excess))
    true, permuted = np.split(np.ravel(totals), [1])
    p = (1 + int((spread * permuted >= true - 1e-5).sum())) / (1 + count)

    p_beyond, from_drift, pairwise = 0.0, [], 0.5
    for number, control in enumerate(_controls(folds)):
        if control.sign_of_drift < _SLIGHT_SIGN_OF_DRIFT:
            continue
        from scipy import stats

        beyond = control.excess_beyond_drift()[0]
        own_p = float(stats.t.sf(_t_values(beyond.mean(), beyond) / spread, len(beyond) - 1))
        p_beyond = max(p_beyond, own_p)
        if p < ALPHA and (control.sign_of_drift > _CLEAR_SIGN_OF_DRIFT or own_p >= ALPHA):
            in_shares = _controls(folds, as_share=True)[number]
            pairwise = 0.5 + max(0.0, float(in_shares.true_excess.mean()))
            from_drift.append(float(np.clip(0.5 + in_shares.excess_from_drift()[0], 0.5, pairwise)))
    if not from_drift:
        return Verdict(max(p, p_beyond))
    # By chance, half of the images beat the true one. Drift divides that share by one factor, and
    # the response by another. Drift explains most of the figure if its factor is the larger.
    with_drift, with_both = max(1 - min(from_drift), 1e-9), max(1 - pairwise, 1e-9)
    is_mostly_drift = p_beyond >= ALPHA or 0.5 / with_drift > with_drift / with_both
    return Verdict(max(p, p_beyond), max(from_drift), is_mostly_drift)


def against_chance_in_folds(folds: Sequence[Scored], galleries: Sequence[Sequence[str]]) -> Verdict:
    """Test several folds as one, however their galleries overlap."""
    if len(set().union(*galleries)) == sum(map(len, galleries)):
        return against_chance(*folds)
    if all(list(gallery) == list(galleries[0]) for gallery in galleries):
        # A concept's queries then have to move together across the folds too.
        return against_chance(Scored.joined(folds))
    # Bonferroni's bound holds for any dependence.
    return Verdict(min(1.0, len(folds) * min(against_chance(fold).p_value for fold in folds)))


def cluster_p_values(windows: Scored) -> np.ndarray:
    """Give each window of scores (windows, queries, gallery) the p-value of its cluster, or 1.

    A cluster is a run of windows that are above chance each by itself, and it is judged by their
    sum against the largest such sum by chance (Maris and Oostenveld 2007).
    """
    from scipy import stats

    count = 1999
    totals = _totals(_excess(windows.scores), windows.shown, count, seed=0)
    z = totals / np.maximum(totals[1:].std(0), 1e-6)
    p = _cluster_p_values(z, stats.norm.isf(_CLUSTER_THRESHOLD))
    for control in _controls([windows]):
        if control.sign_of_drift < _SLIGHT_SIGN_OF_DRIFT:
            continue
        # Random directions among the concepts stand in for their mean, as in a rotation test.
        # Unlike flipped signs, they are not used up when there are few concepts.
        n_concepts = (beyond := control.excess_beyond_drift()).shape[1]
        directions = np.random.default_rng(0).normal(size=(1 + count, n_concepts))
        directions[0] = 1
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) * n_concepts**0.5
        t = _t_values(directions @ beyond.T, beyond)
        p = np.maximum(p, _cluster_p_values(t, stats.t.isf(ALPHA, n_concepts - 1)))
    return p


def _controls(folds: Sequence[Scored], as_share: bool = False) -> list[DriftControl]:
    """Make the controls for drift that the folds' order allows."""
    by_test_trials, by_bystanders = [], []
    for scores, shown, theirs in folds:
        if len(shown.positions):
            excess = _excess(scores, as_share)
            by_test_trials.append(DriftControl.by_test_trials(excess, shown))
            if theirs is not None and shown.bystanders.size:
                by_bystanders.append(
                    DriftControl.by_bystanders(excess, shown, _excess(theirs, as_share))
                )
    return [DriftControl.joined(kind) for kind in (by_test_trials, by_bystanders) if kind]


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
    """Turn scores into their ranks' normal scores, less each image's mean: (windows, n, gallery).

    Some images score high for every query, which that mean takes out. Normal scores tell the first
    few ranks apart better than does the share of the gallery that is beaten.
    """
    size, rows = scores.shape[-1], scores.flatten(0, -2)
    beaten = torch.empty(rows.shape, dtype=torch.float32)
    for some, into in zip(
        rows.split(_QUERIES_AT_ONCE), beaten.split(_QUERIES_AT_ONCE), strict=True
    ):
        some = some.nan_to_num(-torch.inf, -torch.inf, -torch.inf).contiguous()
        into.copy_(torch.searchsorted(some.sort().values, some))
    values = beaten / (size - 1) if as_share else torch.special.ndtri((beaten + 1) / (size + 1))
    values = values.view(-1, *scores.shape[-2:])
    return values.sub_(values.mean(1, keepdim=True)).numpy()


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
