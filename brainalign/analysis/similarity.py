"""Representational similarity between the responses and each view, with its noise ceiling."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from brainalign.analysis.finished_run import NotApplicableError, RunLike, opened
from brainalign.evaluation.presentation import Presentation
from brainalign.evaluation.significance import pairings
from brainalign.linear.ridge import evenly

_FEWEST_IMAGES, _MOST_IMAGES = 4, 400
_SPLITS, _PERMUTATIONS = 8, 999
_FITTING_STEPS = 60


def representational_similarity(run: RunLike) -> pd.DataFrame:
    """For each `subject` and `view`, the `correlation` of the similarities between test images.

    A similarity is the inner product of two mean responses, or of two unit-length features, about
    the mean of all. `p_value` permutes the concepts, after undoing the likeness that comes with
    being shown close in time. `ceiling` is the correlation that the noise-free responses would
    reach, and needs repetitions. The run's model plays no part.
    """
    probe = (run := opened(run)).probe
    rows = []
    for subject, trials in probe.single_trials.items():
        targets = probe.targets_of(trials.images)
        images, counts = targets.unique(return_counts=True)
        if 2 * (counts > 1).sum() >= len(counts):
            images = images[counts > 1]
        if len(images := images[evenly(len(images), _MOST_IMAGES)]) < _FEWEST_IMAGES:
            raise NotApplicableError(f"It needs {_FEWEST_IMAGES} test images.")
        of_image = [(targets == image).nonzero()[:, 0].numpy() for image in images]
        measured, ceiling = similarities_and_ceiling(trials.signals, of_image)
        shown = probe.presentation.of_queries([who == subject for who in probe.stage.subjects])
        means = torch.stack([torch.from_numpy(trials.signals[rows].mean(0)) for rows in of_image])
        whitener = drift_whitener(means.flatten(1), shown, images.numpy()).to(means)
        without_drift, concepts = _similarities(whitener @ means.flatten(1)), shown.concepts[images]
        for role, features in probe.stage.features.items():
            directions = functional.normalize(torch.from_numpy(features)[images].flatten(1).float())
            sides = measured, _similarities(directions)
            correlation = float(torch.cosine_similarity(sides[0].ravel(), sides[1].ravel(), 0))
            p = mantel_p_value(without_drift, _similarities(whitener @ directions), concepts)
            found = {"images": len(images), "correlation": correlation, "p_value": p}
            rows.append({"subject": subject, "view": role, **found, "ceiling": ceiling})
    return run.with_caveats(pd.DataFrame(rows), plain=True)


def similarities_and_ceiling(
    trials: np.ndarray, of_image: list[np.ndarray]
) -> tuple[Tensor, float]:
    """(images, images) from trials (n, ...), given each image's rows among those.

    The noise in two halves of the trials is independent, so their similarities covary as much as
    the true ones vary. Spearman and Brown's formula would not hold, as noise enters as a product.
    Unlike a distance, an inner product is not biased by an image's number of trials.
    """
    counts, generator = torch.tensor([*map(len, of_image)]), torch.Generator().manual_seed(0)
    sums, firsts = [], []
    for rows in of_image:
        signals = torch.from_numpy(trials[rows]).flatten(1)
        in_first = torch.rand(_SPLITS, len(rows), generator=generator).argsort(1) < len(rows) // 2
        sums.append(signals.sum(0))
        firsts.append(in_first.to(signals) @ signals)
    whole, counts = torch.stack(sums), counts[:, None]
    measured = _similarities(whole / counts)
    if counts.min() < 2:
        return measured, np.nan
    shared = 0.0
    for first in torch.stack(firsts, 1):
        halves = first / (counts // 2), (whole - first) / (counts - counts // 2)
        one, other = map(_similarities, halves)
        shared += float((one * other).sum()) / _SPLITS
    return measured, float(np.clip(shared / measured.square().sum().item(), 0, 1) ** 0.5)


def _similarities(points: Tensor) -> Tensor:
    """About the mean of the pairs, with zeros on the diagonal."""
    centred, size = points - points.mean(0), len(points)
    products = (centred @ centred.T).double()
    mean = (products.sum() - products.trace()) / (size * (size - 1))
    return (products - mean).fill_diagonal_(0)


def drift_whitener(responses: Tensor, shown: Presentation, images: np.ndarray) -> Tensor:
    """Estimate the matrix (images, images) that undoes the likeness of responses close in time.

    Drift makes neighbouring images' responses (images, values) alike, and a permutation test needs
    them to be exchangeable. Their covariance is taken as a mixture of white noise and of drifts of
    several speeds, whose weights are fitted by maximum likelihood.
    """
    identity = torch.eye(len(images), dtype=torch.float64)
    if not len(shown.positions):
        return identity
    centring = identity - 1 / len(images)
    kernels = centring @ torch.cat([identity[None], _drift_kernels(shown, images)]) @ centring
    centred = centring @ responses.double()
    observed = centred @ centred.T / centred.square().sum(1).mean().clamp_min(1e-300)
    weights = torch.full((len(kernels),), 1 / len(kernels), dtype=torch.float64)
    for _ in range(_FITTING_STEPS):
        # Centring leaves no variance along the mean, so some is put there to keep an inverse.
        covariance = torch.tensordot(weights, kernels, 1) + 1 / len(images) + 1e-9 * identity
        inverse = covariance.inverse()
        found = torch.tensordot(kernels, inverse @ observed @ inverse)
        weights *= found / torch.tensordot(kernels, inverse).clamp_min(1e-12)
    variances, axes = torch.linalg.eigh(covariance)
    return axes * variances.rsqrt() @ axes.T


def _drift_kernels(shown: Presentation, images: np.ndarray) -> Tensor:
    """Compute the covariances (speeds, images, images) of mean responses under pure drift."""
    of_trial = pd.Index(images).get_indexer(shown.targets[shown.query_of_trial])
    order = shown.positions.argsort()
    order = order[of_trial[order] >= 0]
    positions, owners = shown.positions[order], of_trial[order]
    memories = 4.0 ** np.arange(1 + np.log2(max(1, np.ptp(positions))) / 2)[:, None]
    # `echoes` holds how much is left, by now, of each image's earlier trials.
    echoes = np.zeros((len(memories), len(images)))
    sums = np.zeros((len(memories), len(images), len(images)))
    for gap, owner in zip(np.diff(positions, prepend=positions[0]), owners, strict=True):
        echoes *= np.exp(-gap / memories)
        sums[:, owner] += echoes
        echoes[:, owner] += 1
    counts = np.bincount(owners, minlength=len(images)).clip(1)
    sums = sums + sums.swapaxes(1, 2) + np.diag(counts)
    return torch.from_numpy(sums / np.outer(counts, counts))


def mantel_p_value(first: Tensor, second: Tensor, concepts: np.ndarray) -> float:
    """Test whether two matrices (images, images) agree better than with permuted concepts."""
    a, b = ((matrix / matrix.norm()).float() for matrix in (first, second))
    observed = a.flatten() @ b.flatten()
    orders = torch.tensor(pairings(concepts, _PERMUTATIONS))
    # The matrices are symmetric, and whole rows are quick to copy.
    permuted = (a[order].T.contiguous()[order].flatten() @ b.flatten() for order in orders)
    higher = sum(not value < observed - 1e-7 for value in permuted)
    return (1 + higher) / (1 + _PERMUTATIONS)
