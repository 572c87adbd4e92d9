import math

import pytest
import torch

from brainalign.alignment import InfoNCE
from brainalign.evaluation.metrics import retrieval_metrics

NAN = math.nan


def retrieval(scores, targets):
    return retrieval_metrics(torch.as_tensor(scores).float(), torch.as_tensor(targets))


def test_worked_example():
    assert retrieval([[6, 5, 4, 3, 2, 1, 0]] * 4, [0, 1, 4, 5]) == pytest.approx(
        {
            "top1": 1 / 4,
            "top5": 3 / 4,
            "mrr": (1 + 1 / 2 + 1 / 5 + 1 / 6) / 4,
            "median_rank": 3.5,
            "pairwise": (6 + 5 + 2 + 1) / 24,
        }
    )


def test_a_constant_model_ranks_last():
    result = retrieval(torch.zeros(10, 10), torch.arange(10))
    assert (result["top1"], result["top5"], result["median_rank"], result["pairwise"]) == (
        0,
        0,
        10,
        0,
    )


@pytest.mark.parametrize("own", [NAN, math.inf])
def test_a_broken_score_is_a_miss_even_in_a_gallery_under_five(own):
    result = retrieval([[own, 0, 0]], [0])
    assert (result["top1"], result["top5"], result["mrr"], result["median_rank"]) == (0, 0, 0, 3)


def test_a_broken_rival_beats_the_true_image():
    assert retrieval([[9, NAN, 0]], [0])["median_rank"] == 2


def test_infonce_by_hand():
    affinities = torch.tensor([[1.0, 0.0], [0.5, 2.0]])
    margins = [2, 3, 1, 4]  # Of the logits, by row and then by column.
    expected = sum(math.log1p(math.exp(-margin)) for margin in margins) / 4
    assert InfoNCE(2.0)(affinities).item() == pytest.approx(expected)
    equation_7 = InfoNCE(2.0, positive_in_denominator=False)
    assert equation_7(affinities).item() == pytest.approx(-sum(margins) / 4)
    assert equation_7(torch.ones(1, 1)).item() == 0
