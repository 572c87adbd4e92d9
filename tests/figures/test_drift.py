"""Drift alone is never above chance, whatever the design, and a response is still found."""

import json
import shutil
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
import torch
from designs import DESIGNS, Design, Experiment

import brainalign
from brainalign import analysis
from brainalign.analysis.similarity import _similarities, drift_whitener, mantel_p_value
from brainalign.evaluation.presentation import Presentation, Scored
from brainalign.evaluation.significance import against_chance, cluster_p_values, pairings

READY = {"data.features": "features.npz", "data.views": {"image": "Original"}}
# Here drift alone identifies nearly every image, which leaves no room for a response to show.
ONE_IN_A_BLOCK = "one test image in a block"


def findings(experiment):
    return against_chance(experiment.scored()), cluster_p_values(experiment.scored(width=2))


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_drift_alone_holds_the_level(design):
    found = [findings(Experiment(DESIGNS[design], seed)) for seed in range(100)]
    # At a true rate of 5 %, 100 tries give at most 10 findings 99 times in 100.
    assert sum(verdict.p_value < 0.05 for verdict, _ in found) <= 10
    assert sum(clusters.min() < 0.05 for _, clusters in found) <= 10
    assert min(verdict.p_value for verdict, _ in found) > 1e-4


@pytest.mark.parametrize("design", [name for name in DESIGNS if name != ONE_IN_A_BLOCK])
def test_a_planted_response_is_found_where_it_is(design):
    for seed in range(3):
        verdict, clusters = findings(Experiment(DESIGNS[design], seed, response=1))
        assert verdict.p_value < 0.05 and not verdict.is_mostly_drift
        assert (clusters[2:4] < 0.05).all()


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_representational_similarity_holds_the_level_too(design):
    def is_found(experiment):
        shown, tested = experiment.scored().shown, experiment.is_tested
        by_image = experiment.trials[experiment.shown.argsort()].reshape(len(tested), -1, 160)
        responses = torch.tensor(by_image.mean(1)[tested])
        whitener = drift_whitener(responses, shown, np.arange(tested.sum()))
        sides = responses, torch.tensor(experiment.features[tested])
        matrices = (_similarities(whitener @ side) for side in sides)
        return mantel_p_value(*matrices, shown.concepts) < 0.05

    assert sum(is_found(Experiment(DESIGNS[design], seed)) for seed in range(100)) <= 10
    assert is_found(Experiment(DESIGNS[design], 0, response=1))


def test_a_response_that_drift_could_explain_is_said_to_be_so():
    verdict = against_chance(Experiment(DESIGNS[ONE_IN_A_BLOCK], 0, response=1).scored())
    assert verdict.is_mostly_drift and verdict.pairwise_from_drift > 0.9


def test_without_its_order_the_same_drift_would_pass():
    scored = Experiment(DESIGNS["blocks of classes"], 0).scored()
    unordered = Presentation.of(scored.shown.targets, scored.shown.concepts)
    assert against_chance(Scored(scored.scores, unordered)).p_value < 0.001
    verdict = against_chance(scored)
    assert verdict.p_value > 0.05 and verdict.is_mostly_drift and verdict.pairwise_from_drift > 0.7


def test_images_that_only_share_their_concept_are_one_piece_of_evidence():
    concepts = np.arange(90) // 30
    scores = torch.tensor(concepts[:, None] == concepts).float()
    shown = Presentation.of(np.arange(90), concepts)
    assert against_chance(Scored(scores, shown)).p_value == pytest.approx(1 / 6, abs=0.02)
    assert shown.n_concepts == 3 and shown.by_concept(np.arange(90)).tolist() == [14.5, 44.5, 74.5]


def test_concepts_of_any_size_change_places_whole():
    concepts = np.random.default_rng(0).permutation(np.repeat(np.arange(4), [1, 2, 5, 9]))
    drawn = pairings(concepts, 200)
    for partners in concepts[drawn]:
        moves = set(zip(concepts, partners, strict=True))
        assert len(moves) == len({to for _, to in moves}) == 4
    assert set(drawn.ravel()) == set(range(17))


def recorded(design, response=0.0):
    """Write the features, and return the epochs, without a split."""
    experiment = Experiment(design, 0, response)
    names = np.array([f"c{one}/{n}.png" for n, one in enumerate(experiment.concepts)])
    np.savez("features.npz", images=names, original=experiment.features)
    table = pd.DataFrame({"image": names[experiment.shown]})
    info = mne.create_info(16, 100, "eeg")
    return mne.EpochsArray(experiment.trials, info, metadata=table, verbose=False)


def codes(metrics):
    return [caveat["code"] for caveat in metrics["caveat_codes"]]


@pytest.mark.parametrize("name", ["blocks of classes", "short blocks, repeated"])
def test_nothing_shows_drift_as_above_chance(cli, name):
    run = brainalign.fit("ridge.yaml", READY, epochs=recorded(DESIGNS[name]), run_dir="run")
    assert run.metrics["pairwise"] > 0.7 and run.metrics["p_value"] > 0.05
    assert codes(run.metrics) == ["drift"] and "drift alone could give" in cli("evaluate", "run")
    assert not analysis.accuracy_over_time(run, width=0.02)["significant"].any()
    assert not analysis.masked_channels(run)["matters"].any()
    cli("report", "run", "--analyses=none")
    assert "Decoding cannot be told from drift" in next(Path("run").rglob("*.html")).read_text()
    other = brainalign.fit("encoding.yaml", READY, epochs=recorded(DESIGNS[name]))
    assert brainalign.ensemble(run, other).metrics["p_value"] > 0.05


@pytest.mark.parametrize("response", [0, 1])
def test_nor_does_representational_similarity(response):
    run = brainalign.fit("ridge.yaml", READY, epochs=recorded(Design(), response))
    assert (analysis.representational_similarity(run)["p_value"][0] < 0.05) == bool(response)


@pytest.mark.parametrize("response", [0, 1])
def test_nor_does_a_cross_validation(response):
    epochs = recorded(Design(class_size=0.3), response)
    row = brainalign.study("ridge.yaml", READY, epochs=epochs, folds=5).results.iloc[0]
    assert row["pairwise"] > 0.6 and (row["p_value"] < 0.05) == bool(response)
    assert ("drift" in str(row["caveats"])) != bool(response)


def test_an_order_that_is_unknown_is_not_used_and_is_named():
    given = {"data.order": "unknown"}
    run = brainalign.fit("ridge.yaml", READY, given, epochs=recorded(Design()))
    assert codes(run.metrics) == ["order_unknown"] and run.metrics["pairwise_from_drift"] is None
    assert np.isnan(run.scores["position_of_trial"]).all()


def as_format_2(folder):
    """Take out what format 2 did not store, and put in the p-value that its test would give."""
    metrics, arrays = (
        json.loads((folder / "metrics.json").read_text()),
        dict(np.load(folder / "scores.npz")),
    )
    for figures in metrics, *metrics["by_subject"].values():
        del figures["pairwise_from_drift"]
        figures["p_value"] = 0.0002
    del metrics["caveat_codes"]
    (folder / "metrics.json").write_text(json.dumps(metrics | {"caveats": []}))
    for name in (
        "concepts",
        "trials",
        "query_of_trial",
        "position_of_trial",
        "bystanders",
        "bystander_scores",
    ):
        del arrays[name]
    np.savez(folder / "scores.npz", **arrays)


@pytest.mark.parametrize("response", [0, 1])
def test_a_stored_p_value_is_held_to_todays_test(cli, response):
    Path("lab").mkdir()
    recorded(Design(class_size=0.3, repetitions=2), response).save("lab/sub-01-epo.fif")
    layers = (
        "ridge.yaml",
        "recordings.yaml",
        READY,
        {"data.root": "lab", "data.test_repetitions": 1},
    )
    today = brainalign.fit(*layers, run_dir="run").metrics
    as_format_2(Path("run"))
    stored = brainalign.open("run").metrics
    assert codes(stored) == ([] if response else ["drift", "p_value_replaced"])
    assert stored["p_value"] == stored["by_subject"]["sub-01"]["p_value"]
    assert (stored["p_value"] == 0.0002) == (today["p_value"] < 0.05) == bool(response)
    shutil.move("lab", "elsewhere")
    assert codes(brainalign.open("run").metrics) == ["p_value_unchecked"]
    assert "cannot be checked" not in cli("evaluate", "run", "--data.root=elsewhere")
