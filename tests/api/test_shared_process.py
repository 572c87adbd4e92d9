"""Runs from Python share a process with their caller, and with each other."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from planted import Planted

import brainalign


@pytest.fixture
def planted():
    return Planted(n_train=40, n_test=10)


@pytest.fixture
def ridge(planted):
    return planted.layers("ridge.yaml", {"image": "signal"})


def generators():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


def test_the_callers_generators_are_left_alone(planted, ridge):
    epochs, before = planted.epochs(), generators()
    run = brainalign.fit(*ridge, epochs=epochs)
    run.evaluate()
    run.decoder()
    assert generators() == before


def test_fits_in_threads_take_turns(planted):
    layers, epochs = planted.layers(), planted.epochs()

    def scores(share):
        run = brainalign.fit(*layers, {"data.train_fraction": share}, epochs=epochs)
        return run.scores["scores"]

    shares = 0.6, 0.8, 1
    with ThreadPoolExecutor(3) as pool:
        assert all(map(np.array_equal, list(pool.map(scores, shares)), map(scores, shares)))


def test_a_study_in_a_thread_with_labels_that_look_like_numbers(planted, ridge):
    labels = ["1.1", "1.10", "+ window"]
    grid = {"grid": {"variant": {label: {} for label in labels}}}
    epochs, before = planted.epochs(), generators()
    with ThreadPoolExecutor(1) as pool:
        study = pool.submit(brainalign.study, *ridge, grid, epochs=epochs).result()
    assert study.results["variant"].tolist() == labels and generators() == before

    shutil.rmtree("cache")
    assert len(list(study.path.rglob("*-epo.fif"))) == 1
    assert study.runs[0].evaluate()["mrr"] == study.runs[0].metrics["mrr"]


def test_given_epochs_outlast_the_cache(cli, planted, ridge):
    metrics = brainalign.fit(*ridge, epochs=planted.epochs(), run_dir="run").metrics
    shutil.rmtree("cache")
    shutil.move("run", "moved")
    assert f"MRR {metrics['mrr']:.3f}" in cli("evaluate", "moved")
    assert "already finished" in cli("fit", "--config=moved/config.yaml", "--run_dir=moved")
    again = brainalign.fit("moved/config.yaml")
    shutil.rmtree("moved")
    assert again.evaluate()["mrr"] == metrics["mrr"]


def test_a_finished_run_takes_the_seconds_per_trial(planted, ridge):
    epochs = planted.epochs()
    assert brainalign.fit(*ridge, epochs=epochs, run_dir="run").metrics["training_minutes"] is None
    run = brainalign.fit(*ridge, {"data.seconds_per_trial": 1.5}, epochs=epochs, run_dir="run")
    assert run.metrics["training_minutes"] == pytest.approx(40 * 4 * 1.5 / 60)
