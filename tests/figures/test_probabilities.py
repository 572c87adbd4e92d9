"""The first choice's probability is its accuracy, for any number of trials, or there is none."""

import numpy as np
import pytest
import torch
from planted import Planted

import brainalign
from brainalign.linear.likelihood import Misses, log_likelihood, precisions


def first_choices(decoder, world, count):
    trials = world.epochs(repetitions=(0, count))
    return decoder.rank(trials, "candidates.npz", 1, average_by="image")


@pytest.mark.parametrize("noise", [1, 4, 10, 1000])
def test_they_hold_from_one_trial_to_eighty(noise):
    world = Planted(n_train=400, n_test=300, noise=noise, n_channels=32)
    layers = world.layers()
    # The features that the model gets explain only a part of the response.
    world.features["signal"] += 0.7 * world.rng.normal(size=(700, 32))
    decoder = brainalign.fit(*layers, epochs=world.epochs()).decoder()
    for count in 1, 2, 4, 20, 80:
        table = first_choices(decoder, world, count)
        assert table["probability"].mean() == pytest.approx(
            table.attrs["accuracy"]["top1"], abs=0.1
        )


@pytest.mark.parametrize(
    ("n_train", "repetitions", "covered", "note"),
    [
        (40, 4, [], "80 images"),
        (100, 4, [1, 4], "means of 1 to 16"),
        (400, 1, [1], "single epochs"),
    ],
)
def test_there_are_none_where_training_cannot_tell(n_train, repetitions, covered, note):
    world = Planted(n_train=n_train, noise=1, n_channels=64)
    epochs = world.epochs(repetitions=(repetitions, 1))
    decoder = brainalign.fit(*world.layers(), epochs=epochs).decoder()
    tables = {count: first_choices(decoder, world, count) for count in (1, 4, 80)}
    assert [count for count, table in tables.items() if "probability" in table] == covered
    assert note in tables[80].attrs["notes"][-1]


def test_a_run_scores_its_queries_as_decode_does_whatever_their_trials():
    world = Planted(noise=1)
    epochs = world.epochs(repetitions=(4, 12))
    epochs = epochs[(epochs.metadata["split"] == "train") | (world.rng.random(len(epochs)) < 0.6)]
    run = brainalign.fit(*world.layers(), epochs=epochs)
    table = run.decoder().rank(epochs["split == 'test'"], "candidates.npz", 100, average_by="image")
    scores = table.pivot(index="epoch", columns="image", values="score").to_numpy()
    assert scores == pytest.approx(run.scores["scores"], abs=2e-3)


def test_the_weights_are_those_of_error_plus_noise_over_the_trials():
    error, noise, counts = torch.rand(5), torch.rand(5), torch.tensor([1.0, 4, 80])
    whole = error + noise / 4
    shares = Misses(whole, noise / 4, torch.rand(5), uncertainty=0).noise_shares(optimism=1)
    weights = precisions(shares, 4, counts)
    torch.testing.assert_close(weights, whole / (error + noise / counts[:, None]))
    observed, predicted = torch.randn(3, 5), torch.randn(7, 5)
    squares = ((observed[:, None] - predicted).square() * weights[:, None]).sum(2)
    assert log_likelihood(observed, predicted, weights) == pytest.approx(
        -np.log(squares.numpy()) / 2, abs=1e-4
    )
