"""The same scores under an easier or a harder task."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from brainalign.evaluation.metrics import ranks_of, retrieval_metrics
from brainalign.evaluation.statistics import interval

_DRAWS = 20


def n_way_accuracy(scores: Tensor, targets: Tensor, ways: Iterable[int]) -> pd.DataFrame:
    """Among the true image and `ways` - 1 others. It is the exact mean over all draws of those."""
    from scipy.stats import hypergeom

    ranks, scored = (each.numpy() for each in ranks_of(scores, targets))
    places, counts = np.unique(ranks[scored], return_counts=True)
    rows = []
    for n in ways:
        ahead = hypergeom(scores.shape[1] - 1, places - 1, n - 1)
        found = {f"top{k}": ahead.cdf(k - 1) @ counts / len(ranks) for k in (1, 5)}
        rows.append({"ways": n, **found, "chance": 1 / n})
    return pd.DataFrame(rows)


def accuracy_by_batch(
    plain: Tensor, together: Callable[[Tensor], Tensor], targets: Tensor, sizes: Iterable[int]
) -> pd.DataFrame:
    """Top-1 accuracy when so many queries, drawn at random, are scored together.

    Args:
        plain: The scores (queries, gallery) of each query alone.
        together: Gives the scores (n, gallery) of the queries in these rows (n,).
    """
    generator, rows = torch.Generator().manual_seed(0), []
    whole = retrieval_metrics(plain, targets)["top1"]
    for size in sizes:
        found = []
        for _ in range(_DRAWS if size < len(targets) else 1):
            drawn = torch.randperm(len(targets), generator=generator)[:size]
            both = plain[drawn], together(drawn)
            found.append([retrieval_metrics(each, targets[drawn])["top1"] for each in both])
        alone, joint = np.array(found).T
        low, high = interval(joint - alone)
        # The gain is paired, so the luck of the draw drops out.
        gain = (joint - alone).mean()
        rows.append([size, whole, max(0, whole + gain), gain, float(low), float(high)])
    columns = ["queries", "top1", "top1_transductive", "gain", "gain_low", "gain_high"]
    return pd.DataFrame(rows, columns=columns)
