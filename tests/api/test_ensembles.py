"""Runs that answer together."""

import numpy as np
import pytest
from commands import assert_reproduces
from planted import Planted
from scipy.stats import zscore

import brainalign

VALIDATED = {"data.val_fraction": 0.3}


def members(world, epochs, *more):
    roles = {"image": "signal"}, {"image": "idle"}
    good = brainalign.fit(*world.layers(roles=roles[0]), *more, epochs=epochs)
    return good, brainalign.fit(*world.layers("ridge.yaml", roles[1]), *more, epochs=epochs)


def test_without_validation_it_is_the_mean_of_standardised_scores(cli):
    world = Planted()
    runs = members(world, epochs := world.epochs())
    joined = brainalign.ensemble(*runs)
    expected = np.mean([zscore(run.scores["scores"], 1, ddof=1) for run in runs], 0)
    assert joined.scores["scores"] == pytest.approx(expected, abs=1e-4)
    assert joined.metrics["top1"] == np.mean(expected.argmax(1) == np.arange(100))
    assert "Weights (equal)" in cli("ensemble", *(run.path for run in runs))
    table = joined.rank(epochs["split == 'test'"], "candidates.npz", 100, average_by="image")
    assert_reproduces(table, joined.scores)
    with pytest.raises(brainalign.UserError, match="top_k"):
        joined.rank(epochs, "candidates.npz", 0)


def test_the_weights_follow_validation_and_never_the_test_set():
    world = Planted(n_train=400)
    epochs = world.epochs()
    first = brainalign.ensemble(*members(world, epochs, VALIDATED))
    assert first.weighted_by == "validation" and first.weights.iloc[0] > 0.9
    epochs._data[1600:] *= -1
    second = brainalign.ensemble(*members(world, epochs, VALIDATED))
    assert second.weights.tolist() == first.weights.tolist()
    assert second.metrics["pairwise"] < 0.5 < first.metrics["pairwise"]


def test_seeds_keep_their_caveats(cli, things):
    runs = [
        cli.fit(f"--seed_everything={n}", "--config=calibrated.yaml", name=f"{n}") for n in (0, 1)
    ]
    joined = brainalign.ensemble(*(run.path for run in runs))
    assert joined.metrics["caveats"] == runs[0].metrics["caveats"] and "(transductive)" in repr(
        joined
    )


def test_runs_on_other_data_are_refused():
    world = Planted()
    layers, epochs = world.layers(), world.epochs()
    run = brainalign.fit(*layers, epochs=epochs)
    for other in epochs[:-4], {2: epochs}, world.epochs():
        with pytest.raises(brainalign.UserError, match="not tested on the same"):
            brainalign.ensemble(run, brainalign.fit(*layers, epochs=other))
    with pytest.raises(brainalign.UserError, match="two or more different"):
        brainalign.ensemble(run, run)
    shorter = brainalign.fit(*layers, {"data.window": [0, 0.03]}, epochs=epochs)
    assert brainalign.ensemble(run, shorter).metrics["pairwise"] > 0.8
