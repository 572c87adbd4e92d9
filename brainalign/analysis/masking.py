"""What a model loses when a part of every response is masked."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from brainalign.analysis.finished_run import FinishedRun, RunLike, opened
from brainalign.evaluation.metrics import ranks_of
from brainalign.evaluation.statistics import ALPHA, holm, interval, p_above_zero

_WINDOWS = 10


def masked_windows(run: RunLike) -> pd.DataFrame:
    """As `masked_channels`, for ten windows from `start` to `end`, in seconds."""
    spec = (run := opened(run)).probe.spec
    windows = np.array_split(np.arange(spec.n_times), min(_WINDOWS, spec.n_times))
    table = _losses(run, ((slice(None), slice(each[0], each[-1] + 1)) for each in windows))
    table.insert(0, "start", [spec.times[each[0]] for each in windows])
    table.insert(1, "end", [spec.times[each[-1]] + 1 / spec.sfreq for each in windows])
    return table


def masked_channels(run: RunLike) -> pd.DataFrame:
    """The `loss` in mean reciprocal rank when a `channel` is replaced by its mean test response.

    `low` and `high` bound a 95 % interval over concepts. It `matters` if the run is above chance
    and a one-sided t-test holds after Holm's correction (`p_holm`). `top1_loss` is for comparison.
    """
    spec = (run := opened(run)).probe.spec
    table = _losses(run, ((slice(at, at + 1), slice(None)) for at in range(spec.n_chans)))
    table.insert(0, "channel", spec.channels)
    return table


def _losses(run: FinishedRun, masks: Iterable[tuple[slice, slice]]) -> pd.DataFrame:
    """Zeros would also remove what all responses share, which the model has never been without."""
    probe = run.probe
    means, masked = torch.empty_like(probe.signals), probe.signals.clone()
    for rows in probe.rows_by_subject.values():
        means[rows] = probe.signals[rows].mean(0)

    def accuracies(scores: Tensor) -> np.ndarray:
        """Return MRR and top-1, as (2, concepts)."""
        ranks = ranks_of(scores, probe.targets)[0].double()
        each = torch.stack([ranks.reciprocal(), (ranks == 1).double()])
        return probe.presentation.by_concept(each)

    whole, losses = accuracies(probe.plain_scores), []
    for channels, times in masks:
        masked[:, channels, times] = means[:, channels, times]
        scores = probe.scores(masked, probe.subjects, probe.stage.repetitions)
        losses.append(whole - accuracies(scores))
        masked[:, channels, times] = probe.signals[:, channels, times]
    mrr, top1 = np.stack(losses, 1)
    low, high = interval(mrr)
    p = holm(p_above_zero(mrr))
    matters = (p < ALPHA) & (run.p_value < ALPHA)
    columns = {"loss": mrr.mean(1), "low": low, "high": high, "p_holm": p, "matters": matters}
    return run.with_caveats(pd.DataFrame(columns | {"top1_loss": top1.mean(1)}), plain=True)
