"""A run's accuracy with fewer repetitions, other galleries, and fewer queries scored together."""

import os
from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from brainalign._utils.files import absolute
from brainalign.analysis.finished_run import NotApplicableError, RunLike, opened
from brainalign.analysis.probing import Probe
from brainalign.data.copies import find_copies
from brainalign.data.features import Computation
from brainalign.data.preprocessing.averaging import averaged
from brainalign.decoding.candidates import Candidates, FeatureFile, ImageFiles
from brainalign.errors import UserError, check_range
from brainalign.evaluation.calibration import CSLS
from brainalign.evaluation.controls import accuracy_by_batch, n_way_accuracy
from brainalign.evaluation.metrics import as_numbers, metrics_of_ranks, ranks_of, retrieval_metrics
from brainalign.training.checkpoint import usual_norms
from brainalign.training.compatibility import check_scale
from brainalign.vision.images import images_under

_WAYS = (2, 4, 10, 50, 100, 200, 500, 1000)
_QUERIES = (5, 10, 25, 50, 75, 100, 150, 200)


def accuracy_by_repetitions(run: RunLike, counts: Iterable[int] | None = None) -> pd.DataFrame:
    """The metrics when so many successive `repetitions` of an image are averaged into a query.

    Args:
        counts: Default: 1, 2, 4 and so on, up to the usual number.
    """
    probe = (run := opened(run)).probe
    trials = probe.single_trials
    shown = np.concatenate([pd.Series(rows.images).value_counts() for rows in trials.values()])
    if (most := int(np.quantile(shown, 0.5, method="lower"))) < 2:
        raise NotApplicableError("The files hold only one response to each test image.")
    found = []
    for size in counts or sorted({2**power for power in range(most.bit_length())} | {most}):
        check_range("counts", size, 1, shown.max())
        scores, targets = [], []
        for subject, rows in trials.items():
            signals, images, _ = averaged(rows.images, rows.signals, size)
            if images:
                who = torch.full((len(images),), probe.spec.subject_index(subject))
                scores.append(probe.scores(torch.from_numpy(signals), who, np.full(len(who), size)))
                targets.append(probe.targets_of(images))
        metrics = retrieval_metrics(torch.cat(scores), torch.cat(targets))
        found.append({"repetitions": size, "queries": sum(map(len, targets)), **metrics})
    return run.with_caveats(pd.DataFrame(found), plain=True)


def accuracy_by_ways(run: RunLike, ways: Iterable[int] | None = None) -> pd.DataFrame:
    """Accuracy among the true image and `ways` - 1 others, as the exact mean over all draws.

    Args:
        ways: Default: 2, 4, 10, 50, 100 and so on, and the whole gallery.
    """
    run = opened(run)
    size = run.metrics["gallery_size"]
    ways = list(ways or [*(n for n in _WAYS if n < size), size])
    for n in ways:
        check_range("ways", n, 2, size)
    return run.with_caveats(n_way_accuracy(*run.scores_and_targets, ways))


@torch.no_grad()
def accuracy_with_distractors(run: RunLike, images: str | os.PathLike) -> pd.DataFrame:
    """The metrics without and with further `distractors` in the gallery.

    Args:
        images: A folder, or an `.npz` of ready features. Copies of test images are left out.
    """
    probe = (run := opened(run)).probe
    model, scores = probe.model, probe.plain_scores
    candidates = _candidates(probe, images)
    ranks, scored = ranks_of(scores, probe.targets)
    true_scores, ahead, count = scores.gather(1, probe.targets[:, None]), 0 * ranks, 0
    norms = usual_norms(probe.data.prepared.stages["train"])
    for features, sketches in candidates.sketched_pieces():
        if any(rows.shape[-1] != probe.spec.views[role] for role, rows in features.items()):
            raise UserError(f"The features of {images} are not as wide as the run's.")
        if candidates.source or probe.data.features:
            check_scale(norms, features, model, images)
        kept = np.ones(len(next(iter(features.values()))), bool)
        kept[[row for row, _ in find_copies(probe.stage.sketches, sketches)]] = False
        if kept.any():
            others = model.embed_features({role: rows[kept] for role, rows in features.items()})
            against_others = model.score_queries(probe.points, others, probe.stage.repetitions)
            ahead += (~(against_others < true_scores)).sum(1)
            count += int(kept.sum())
    size = scores.shape[1]
    rows = [
        {"distractors": added, "ways": size + added}
        | as_numbers(metrics_of_ranks(new_ranks, scored, size + added))
        for added, new_ranks in ((0, ranks), (count, ranks + ahead))
    ]
    return run.with_caveats(pd.DataFrame(rows), plain=True)


def _candidates(probe: Probe, images: str | os.PathLike) -> Candidates:
    data, path = probe.data, absolute(images)
    views = {role: data.views[role] for role in probe.model.view_roles}
    if path.suffix.lower() == ".npz":
        return FeatureFile(path, views)
    how = Computation(data.backbone, data.cache_dir, probe.model.device)
    return ImageFiles(images_under(path), views, how)


@torch.no_grad()
def accuracy_by_queries(run: RunLike, counts: Iterable[int] | None = None) -> pd.DataFrame:
    """Transductive top-1 accuracy, when only so many of a subject's `queries` are there.

    It uses the run's calibration, or else `CSLS`. The `gain` over plain scoring has a 95 % interval
    over 20 draws of the queries.

    Args:
        counts: Default: from 5 to all of them.
    """
    probe = (run := opened(run)).probe
    model, tables = probe.model, []
    measure = (model.calibration or CSLS()).score
    counts = counts and list(counts)
    for subject, rows in probe.rows_by_subject.items():
        points = probe.points[rows]
        sizes = list(counts or [*(n for n in _QUERIES if n < len(rows)), len(rows)])
        for size in sizes:
            check_range("counts", size, 2, len(rows))

        def together(drawn: Tensor, points: Tensor = points) -> Tensor:
            return model.compare(points[drawn], probe.gallery, measure).cpu()

        found = accuracy_by_batch(probe.plain_scores[rows], together, probe.targets[rows], sizes)
        tables.append(found.assign(subject=subject))
    return run.with_caveats(pd.concat(tables, ignore_index=True), plain=True)
