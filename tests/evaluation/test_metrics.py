import math

import numpy as np
import pytest
import torch
import torchmetrics

import brainalign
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


def test_the_metric_collects_batches_and_galleries_of_any_size():
    metric = brainalign.RetrievalMetrics(top_k=(1, 3))
    first = metric(torch.tensor([[3.0, 2, 1], [3, 2, 1]]), torch.tensor([0, 2]))
    assert first["top1"] == 0.5
    metric.update(torch.tensor([[5.0, 4, 3, 2, 1]]), torch.tensor([3]))
    assert {name: figure.item() for name, figure in metric.compute().items()} == pytest.approx(
        {
            "top1": 1 / 3,
            "top3": 2 / 3,
            "mrr": (1 + 1 / 3 + 1 / 4) / 3,
            "median_rank": 3,
            "pairwise": (1 + 0 + 1 / 4) / 3,
        }
    )
    metric.reset()
    metric.update(torch.eye(2), torch.arange(2))
    assert metric.compute()["top1"] == 1


def test_an_empty_batch_and_a_lone_candidate_spoil_nothing():
    metric = brainalign.RetrievalMetrics(top_k=np.int64(1))
    metric(np.eye(4), [0, 1, 2, 3])
    assert metric(torch.zeros(0, 4), torch.arange(0))["top1"].isnan()
    metric.update(torch.zeros(4, 4), torch.arange(4, dtype=torch.uint8))
    assert metric.compute()["top1"] == 0.5
    metric.update(torch.ones(1, 1), torch.tensor([0]))
    assert metric.compute()["pairwise"] == 0.5
    with pytest.raises(brainalign.UserError, match="from 0 to 3"):
        metric.update(torch.eye(4), torch.tensor([0, 1, 2, 4]))


def test_the_metric_joins_a_collection():
    accuracy = torchmetrics.Accuracy("multiclass", num_classes=7)
    both = torchmetrics.MetricCollection([brainalign.RetrievalMetrics(), accuracy], prefix="val_")
    both.update(torch.randn(50, 7), torch.randint(7, (50,)))
    figures = both.compute()
    assert figures["val_top1"].item() == pytest.approx(figures["val_MulticlassAccuracy"].item())


def test_the_metric_refuses_targets_of_another_shape():
    with pytest.raises(brainalign.UserError, match=r"shapes \(3, 3\) and \(2,\)"):
        brainalign.RetrievalMetrics().update(torch.eye(3), torch.arange(2))


def test_infonce_by_hand():
    affinities = torch.tensor([[1.0, 0.0], [0.5, 2.0]])
    margins = [2, 3, 1, 4]  # Of the logits, by row and then by column.
    expected = sum(math.log1p(math.exp(-margin)) for margin in margins) / 4
    assert InfoNCE(2.0)(affinities).item() == pytest.approx(expected)
    equation_7 = InfoNCE(2.0, positive_in_denominator=False)
    assert equation_7(affinities).item() == pytest.approx(-sum(margins) / 4)
    assert equation_7(torch.ones(1, 1)).item() == 0
