"""When the responses tell images apart, by a linear model for each window."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from brainalign._utils.seeds import seeded
from brainalign.analysis.finished_run import NotApplicableError, RunLike, opened
from brainalign.data.readers.source import piece_slices
from brainalign.data.stages import Stage
from brainalign.errors import UserError, check_range, suggestion
from brainalign.evaluation.metrics import pairwise_accuracy, ranks_of
from brainalign.evaluation.presentation import Scored
from brainalign.evaluation.results import bystanders_in
from brainalign.evaluation.significance import cluster_p_values
from brainalign.evaluation.statistics import ALPHA, interval
from brainalign.linear.bins import binned
from brainalign.linear.ridge import Ridge, evenly
from brainalign.linear.training_set import FEWEST_CONCEPTS

_COMPONENTS, _BINS_PER_WINDOW, _MOST_ROWS = 64, 4, 20_000
_FEWEST_IMAGES = 5


def accuracy_over_time(run: RunLike, width: float = 0.04, view: str | None = None) -> pd.DataFrame:
    """Measure `pairwise` accuracy from `start` to `end`, by ridge regression to a view's features.

    Each window's model is fitted on the training rows, and the run's own plays no part. `low` and
    `high` bound a 95 % interval over concepts. `cluster_p` is that of the window's cluster in a
    one-sided permutation test that allows for drift, and `significant` says that it is below 0.05.

    Args:
        width: Of each window, in seconds.
        view: A role in data.views. Default: the first.
    """
    probe = (run := opened(run)).probe
    spec, train = probe.spec, probe.data.prepared.stages["train"]
    check_range("width", width, 0.001, 30)
    if (view := view or next(iter(spec.views))) not in spec.views:
        raise UserError(f"The run has no view {view}. {suggestion(view, spec.views)}")
    if len(train.concepts) < FEWEST_CONCEPTS or len(probe.targets.unique()) < _FEWEST_IMAGES:
        raise NotApplicableError("It needs five training concepts and five test images.")
    samples = max(1, round(width * spec.sfreq))
    if samples >= spec.n_times:
        raise NotApplicableError("The responses are no longer than one window.")
    step = max(n for n in range(1, -(-samples // _BINS_PER_WINDOW) + 1) if samples % n == 0)
    features, gallery = _components(train.features[view], probe.stage.features[view])

    # Each subject gets models of their own, unless they were left out of training.
    # The bystanders are scored as further queries, for the control for drift.
    bystanders, n_queries = bystanders_in(probe.data.prepared)[0], len(probe.targets)
    who = torch.tensor([*map(spec.subject_index, train.subjects)])
    asked = torch.cat([binned(probe.signals, step), _binned_rows(train, bystanders, step)])
    whose = torch.cat([probe.subjects, who[bystanders]])
    scores = torch.empty(-(-spec.n_times // samples), len(asked), len(gallery))
    for index in probe.subjects.unique():
        rows = torch.arange(len(who))[(who == index) | (index == spec.n_subjects)]
        rows, tested = rows[evenly(len(rows), _MOST_ROWS)], whose == index
        images = torch.from_numpy(train.targets)[rows]
        concepts = torch.from_numpy(train.concept_numbers)[images]
        sides = _binned_rows(train, rows.numpy(), step), asked[tested]
        windows = zip(*(side.split(samples // step, 2) for side in sides), strict=True)
        for at, (inputs, queries) in enumerate(windows):
            scores[at, tested] = window_scores(inputs, queries, features[images], concepts, gallery)
    scored = Scored(scores[:, :n_queries], probe.presentation, scores[:, n_queries:])

    starts = np.array(spec.times[::samples])
    ends = np.append(starts[1:], spec.times[-1] + 1 / spec.sfreq)
    table = pd.DataFrame({"start": starts, "end": ends}).join(_figures(scored))
    return run.with_caveats(table, plain=True)


def window_scores(
    train: Tensor, test: Tensor, targets: Tensor, concepts: Tensor, gallery: Tensor
) -> Tensor:
    """Scores (test rows, gallery), from signals (rows, n_chans, bins) and targets (rows, k)."""
    train, test = train.flatten(1), test.flatten(1)
    spread = train.std(0)
    factors = spread.reciprocal().where(spread > 0, 0)
    ridge = Ridge(train * factors, concepts)
    weights = ridge.weights(targets, ridge.best_penalty(targets))
    predicted = (test * factors - ridge.mean) @ weights
    return predicted @ functional.normalize(gallery - targets.mean(0)).T


def _figures(windows: Scored) -> pd.DataFrame:
    """Make a row for each window, from scores (windows, queries, gallery)."""
    scores, shown, _ = windows
    targets = torch.from_numpy(shown.targets)
    ranks = torch.stack([ranks_of(of_window, targets)[0] for of_window in scores]).double()
    pairwise = shown.by_concept(pairwise_accuracy(ranks, scores.shape[2]))
    low, high = np.clip(interval(pairwise), 0, 1)
    columns = {"pairwise": pairwise.mean(1), "low": low, "high": high}
    top1, p = (ranks == 1).double().mean(1).numpy(), cluster_p_values(windows)
    return pd.DataFrame(columns | {"top1": top1, "cluster_p": p, "significant": p < ALPHA})


def _components(train: np.ndarray, test: np.ndarray) -> tuple[Tensor, Tensor]:
    """Both sides' features along the training features' first principal axes."""
    sides = [torch.from_numpy(rows).flatten(1).float() for rows in (train, test)]
    some = sides[0][evenly(len(train), 2000)]
    with seeded(0, some.device):
        axes = torch.pca_lowrank(some, min(_COMPONENTS, *some.shape), niter=4)[2]
    return sides[0] @ axes, sides[1] @ axes


def _binned_rows(stage: Stage, rows: np.ndarray, step: int) -> Tensor:
    pieces = [binned(torch.empty(0, *stage.blocks[0].signals.shape[1:]), step)]
    for block in stage.of_rows(rows).blocks:
        for piece in piece_slices(len(block.rows), block.signals[0].size):
            pieces.append(binned(torch.from_numpy(block.signals[block.rows[piece]]), step))
    return torch.cat(pieces)
