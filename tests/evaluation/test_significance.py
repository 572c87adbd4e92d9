"""Tests against chance hold their level, and the controls and the noise ceiling are right."""

from itertools import combinations, permutations

import numpy as np
import pytest
import torch

from brainalign.analysis.similarity import _similarities, mantel_p_value, similarities_and_ceiling
from brainalign.analysis.time_course import window_scores
from brainalign.evaluation.calibration import CSLS
from brainalign.evaluation.controls import accuracy_by_batch, n_way_accuracy
from brainalign.evaluation.metrics import ranks_of
from brainalign.evaluation.presentation import Presentation, Scored
from brainalign.evaluation.significance import against_chance, cluster_p_values

N_NULLS = 200


def in_no_order(scores, targets):
    return Scored(scores, Presentation.of(targets, np.arange(scores.shape[-1])))


def p_value(scores, targets):
    return against_chance(in_no_order(scores, targets)).p_value


def correlation(first, second):
    return torch.cosine_similarity(first.flatten(), second.flatten(), 0).item()


def assert_at_the_level(findings):
    """At a true rate of 5 %, 200 tries give 3 to 18 findings 99 times in 100."""
    assert len(findings) == N_NULLS and 3 <= sum(findings) <= 18, sum(findings)


def test_chance_with_repeated_queries():
    targets, found, naive = torch.arange(20).repeat_interleave(8), [], []
    for _ in range(N_NULLS):
        # An image's queries are alike, and some images score high for every query.
        scores = torch.randn(20, 20)[targets] + 0.5 * torch.randn(160, 20) + torch.randn(20)
        found.append(p_value(scores, targets) < 0.05)
        naive.append((ranks_of(scores, targets)[0].double().mean() - 10.5) / 0.456 < -1.645)
    assert_at_the_level(found)
    assert sum(naive) > 25


def test_the_p_value_is_that_of_all_pairings():
    scores, targets = torch.randn(9, 6).round(), torch.tensor([0, 0, 0, 1, 2, 2, 4, 5, 5])
    images = targets.unique().tolist()
    ranks = torch.stack([ranks_of(scores, torch.full((9,), image))[0] for image in range(6)])
    by_image = -torch.special.ndtri(ranks / 7).mean(1)

    def total(order):
        moved = torch.tensor([order[images.index(target)] for target in targets])
        return torch.special.ndtri(ranks_of(scores, moved)[0] / 7).sum() + by_image[moved].sum()

    exact = np.mean([total(order) <= total(images) + 1e-5 for order in permutations(images)])
    assert p_value(scores, targets) == pytest.approx(exact, abs=0.02)
    assert p_value(torch.eye(30), torch.arange(30)) == 1e-4
    for useless in torch.zeros(9, 6), torch.full((9, 6), torch.nan):
        assert p_value(useless, targets) == 1


def test_chance_in_a_cross_validation():
    found = []
    for _ in range(N_NULLS):
        signals, features, folds = torch.randn(60, 8), torch.randn(60, 8), []
        for tested in (torch.arange(60) % 5 == fold for fold in range(5)):
            predicted = signals[tested] @ signals[~tested].T @ features[~tested]
            folds.append(in_no_order(predicted @ features[tested].T, torch.arange(12)))
        found.append(against_chance(*folds).p_value < 0.05)
    assert_at_the_level(found)


@pytest.mark.slow
def test_clusters_by_chance():
    targets, found = torch.arange(30).repeat_interleave(3), []
    for _ in range(N_NULLS):
        features, gallery = torch.randn(60, 5), torch.randn(30, 5)
        # Smooth in time, and alike for the queries of one image.
        train, shared, own = (torch.randn(n, 4, 12).unfold(2, 3, 1).sum(3) for n in (60, 30, 90))
        windows = zip(train.split(1, 2), (shared[targets] + own).split(1, 2), strict=True)
        scores = [window_scores(*pair, features, torch.arange(60), gallery) for pair in windows]
        found.append(cluster_p_values(in_no_order(torch.stack(scores), targets)).min() < 0.05)
    assert_at_the_level(found)


def test_n_way_accuracy_is_the_mean_over_all_draws():
    scores, targets = torch.randn(12, 8).round(), torch.arange(12) % 8
    scores[0, 0] = torch.nan
    for row in n_way_accuracy(scores, targets, [2, 6, 8]).itertuples():
        ranks = [
            1 + sum(not each[other] < each[true] for other in drawn) + 99 * each[true].isnan()
            for each, true in zip(scores, targets.tolist(), strict=True)
            for drawn in combinations(set(range(8)) - {true}, row.ways - 1)
        ]
        assert [row.top1, row.top5] == pytest.approx(
            [np.mean(np.array(ranks) <= k) for k in (1, 5)]
        )


def test_transductive_scoring_needs_many_real_queries(samples):
    stored = np.load(samples / "things_eeg2" / "atm_embeddings_sub-08.npz")
    brain, images = (torch.tensor(stored[k]).float() for k in ("eeg_embedding", "image_features"))
    plain = torch.cosine_similarity(brain[:, None], images, dim=2)
    found = accuracy_by_batch(
        plain, lambda rows: CSLS().score(brain[rows], images), torch.arange(200), [10, 200]
    )
    assert found["top1"].tolist() == [0.36, 0.36] and found["gain"][0] < found["gain"][1] > 0


@pytest.mark.parametrize(("noise", "counts"), [(1, [4]), (3, [4]), (3, [2, 3, 12]), (4, [10])])
def test_the_noise_ceiling_is_the_true_responses_own_correlation(noise, counts):
    rng = np.random.default_rng(0)
    true = rng.normal(size=(200, 6)) @ rng.normal(size=(6, 40)) / 6**0.5
    images = np.repeat(np.arange(200), rng.choice(counts, 200))
    trials = (true[images] + noise * rng.normal(size=(len(images), 40))).astype(np.float32)
    measured, ceiling = similarities_and_ceiling(
        trials, [np.flatnonzero(images == n) for n in range(200)]
    )
    pairs = np.triu_indices(200, 1)
    products = (true - true.mean(0)) @ (true - true.mean(0)).T
    known = np.corrcoef(products[pairs], measured.numpy()[pairs])[0, 1]
    assert ceiling == pytest.approx(known, abs=0.04)
    both = measured, _similarities(torch.from_numpy(true))
    assert correlation(*both) == pytest.approx(known, abs=1e-5)
    assert mantel_p_value(*both, np.arange(200)) == 0.001


def test_the_noise_ceiling_of_real_repetitions(samples):
    raw = np.load(samples / "v4" / "responses_raw_210325.npy").transpose(1, 2, 0)
    recorded = ~np.isnan(raw).any(2)
    trials, images = raw[recorded].astype(np.float32), recorded.nonzero()[0]
    of_image = [rows for n in range(len(raw)) if len(rows := np.flatnonzero(images == n)) >= 6]
    first, ceiling = similarities_and_ceiling(trials, [rows[:6:2] for rows in of_image])
    second, other = similarities_and_ceiling(trials, [rows[1:6:2] for rows in of_image])
    # Two independent measurements agree as much as the product of their ceilings.
    assert correlation(first, second) == pytest.approx(ceiling * other, abs=0.05)
    assert ceiling < similarities_and_ceiling(trials, of_image)[1] < 1
