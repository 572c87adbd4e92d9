"""Validation figures, and studies that choose by them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import Planted

import brainalign
from brainalign import UserError

VALIDATED = {"data.val_fraction": 0.2}


@pytest.fixture
def planted():
    return Planted(n_train=100, n_test=30, noise=1)


@pytest.fixture
def layers(planted):
    """An encoding model on the view that the responses follow, and one on the other."""
    return *planted.layers(), {"grid": {"model.views": [["idle"], ["signal"]]}}, VALIDATED


def test_only_the_best_on_validation_data_is_tested_whatever_the_test_set(planted, layers):
    epochs = planted.epochs()
    study = brainalign.study(*layers, epochs=epochs, choose_by="val_top1", study_dir="study")
    results = study.results
    assert results["top1"].notna().tolist() == [False, True]
    assert results["val_top1"][0] < 0.3 < results["val_top1"][1]
    assert len(list(Path("study").rglob("scores.npz"))) == 1 == len(study.runs)
    assert study.summary["obstacle"].tolist() == ["not chosen", ""]
    assert "of the variant with the best val_top1" in repr(study) and "missing" not in repr(study)
    assert "only the best in val_top1" in study.report(analyses="none").read_text()

    # In the new test set, the other view is the one that the responses follow.
    tested = planted.splits == "test"
    signal, idle = planted.features["signal"], planted.features["idle"]
    signal[tested], idle[tested] = idle[tested], signal[tested]
    planted.layers()
    epochs.get_data(copy=False)[epochs.metadata["split"] == "test"] *= 1.5
    other = brainalign.study(*layers, epochs=epochs, choose_by="val_top1").results
    assert other.filter(like="val_").equals(results.filter(like="val_"))
    assert other["top1"].notna().tolist() == [False, True]
    assert other["top1"][1] < 0.3 < results["top1"][1]


def test_the_chosen_run_is_the_one_that_a_plain_study_makes(cli, things):
    grid, words = (
        "model.learning_rate: [0, 0.02]",
        ("--data.val_fraction=0.3", "--data.subjects=[1]"),
    )
    assert "Validation accuracy" in cli(*cli.study(*words, grid=grid, name="plain"))
    choosing = cli.study(*words, "--choose_by=val_mrr", grid=grid)
    cli(*choosing)
    plain, chosen = (pd.read_csv(f"{name}/results.csv") for name in ("plain", "study"))
    best = plain["val_mrr"].idxmax()
    assert chosen.filter(like="val_").equals(plain.filter(like="val_"))
    assert chosen["mrr"].dropna().to_dict() == {best: plain["mrr"][best]}
    cli(*choosing)
    assert pd.read_csv("study/results.csv").equals(chosen)
    assert "choose_by: val_mrr -> None" in cli.error(*cli.study(*words, grid=grid))


@pytest.mark.parametrize(
    ("layer", "keywords", "message"),
    [
        ({}, {"choose_by": "top1"}, "A test figure cannot choose"),
        ({"data.val_fraction": 0}, {}, "needs validation data"),
        ({}, {"folds": 2}, "trials that others test on"),
        ({"grid": {"data.split_seed": [0, 1]}}, {}, "validated on different queries"),
        ({"grid": {"data.split": [None, "GivenSplit"]}}, {}, "validated on different queries"),
        ({"trainer.enable_checkpointing": False}, {}, "enable_checkpointing"),
    ],
)
def test_an_unfair_choice_is_refused(planted, layers, layer, keywords, message):
    keywords = {"choose_by": "val_top1"} | keywords
    with pytest.raises(UserError, match=message):
        brainalign.study(*layers, layer, epochs=planted.epochs(), **keywords)
    assert not list(Path().rglob("run.json"))


def test_a_runs_validation_figures_are_those_of_its_tested_weights(cli, things):
    run = cli.fit("--data.val_fraction=0.3", "--select_by=val_loss")
    stored = np.load(run.path / "validation.npz")
    top1 = (stored["gallery"][stored["scores"].argmax(1)] == stored["queries"]).mean()
    assert run.metrics["val_top1"] == pytest.approx(top1)
    assert f"(validation: top-1 {top1:.1%} at 12-way)" in run.output
    said = cli("validate", "--config=run/config.yaml", "--run_dir=run")
    assert f"MRR {run.metrics['val_mrr']:.3f}" in said
    assert "validation top-1" in repr(brainalign.open(run.path))
    assert "val_top1" not in cli.fit(name="plain").metrics
