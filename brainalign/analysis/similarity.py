"""Representational similarity between the responses and each view, with its noise ceiling."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from brainalign.analysis.finished_run import NotApplicableError, RunLike, opened
from brainalign.linear.ridge import evenly

_FEWEST_IMAGES, _MOST_IMAGES = 4, 400
_SPLITS, _PERMUTATIONS = 8, 999


def representational_similarity(run: RunLike) -> pd.DataFrame:
    """For each `subject` and `view`, the `correlation` of the similarities between test images.

    A similarity is the inner product of two mean responses, or of two unit-length features, about
    the mean of all. `p_value` permutes the images. `ceiling` is the correlation that the noise-free
    responses would reach, and needs repetitions. The run's model plays no part.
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
        for role, features in probe.stage.features.items():
            directions = functional.normalize(torch.from_numpy(features)[images].flatten(1).float())
            correlation, p = _mantel(measured, _similarities(directions))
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


def _mantel(first: Tensor, second: Tensor) -> tuple[float, float]:
    a, b = ((each / each.norm()).float() for each in (first, second))
    generator = torch.Generator().manual_seed(0)
    orders = (torch.randperm(len(a), generator=generator) for _ in range(_PERMUTATIONS))
    observed = a.flatten() @ b.flatten()
    # Permuting one's rows and the other's columns takes two quick copies.
    permuted = (a[order].T.flatten() @ b[order.argsort()].flatten() for order in orders)
    higher = sum(not value < observed - 1e-7 for value in permuted)
    return float(observed), (1 + higher) / (1 + _PERMUTATIONS)
