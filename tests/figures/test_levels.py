"""A wild trial spoils nothing, and an unlike recording is put right or refused."""

from pathlib import Path

import numpy as np
import pytest
import torch
from planted import Planted

import brainalign
from brainalign import UserError
from brainalign.data.preprocessing.levels import Level, Moments

CHANGES = {
    "another unit": (lambda values: 1e6 * values, "times as large"),
    "half the gain": (lambda values: values / 2, "are 0."),
    "twice the gain": (lambda values: values * 2, "times as large"),
    "an offset": (lambda values: values + 3, "another offset"),
    "one channel's gain": (lambda values: values * np.c_[[6, 1, 1, 1, 1, 1]], "in some channels"),
}


@pytest.fixture
def world():
    return Planted(noise=1.0)


def changed(epochs, change, trials=slice(None)):
    epochs = epochs.copy()
    epochs._data[trials] = change(epochs._data[trials])
    return epochs


def in_files(**files):
    Path("lab").mkdir(exist_ok=True)
    for name, epochs in files.items():
        epochs.save(
            f"lab/sub-01_{name.replace('_', '-')}-epo.fif", "2GB", "double", True, verbose=False
        )
    return "recordings.yaml", {"data.root": "lab"}


@pytest.mark.parametrize("whitening", ["zscore", "mvnn", "none"])
@pytest.mark.parametrize("channels", [slice(None), 2])
def test_wild_trials_are_damped_and_counted(world, capsys, whitening, channels):
    layers, epochs = (*world.layers(), {"data.whitening": whitening}), world.epochs()
    clean = brainalign.fit(*layers, epochs=epochs).metrics
    assert " wild " not in capsys.readouterr().out
    spoilt = changed(epochs, lambda values: 300 * values, ([7, 300, 555, 1000], channels))
    run = brainalign.fit(*layers, epochs=spoilt)
    assert "damped 3 wild training and 1 wild test trials" in capsys.readouterr().out
    assert run.metrics["pairwise"] == pytest.approx(clean["pairwise"], abs=0.01)
    table = run.decoder().rank(spoilt[900:], "candidates.npz", 1, subject=1)
    assert table["epoch"][table["probability"].isna()].tolist() == [100]
    assert any("damped: epochs 100" in note for note in table.attrs["notes"])
    plain = brainalign.fit(*layers, {"data.robust": False}, epochs=spoilt).metrics
    assert plain["mrr"] < run.metrics["mrr"]


def test_clean_trials_stay_as_they_are(world):
    epochs, layers = world.epochs(), world.layers("ridge.yaml", {"image": "signal"})
    runs = [brainalign.fit(*layers, {"data.robust": on}, epochs=epochs) for on in (True, False)]
    assert np.array_equal(*(run.scores["scores"] for run in runs))


@pytest.mark.parametrize("shape", [(1, 1), (2, 1), (50, 1), (1, 100)])
@pytest.mark.parametrize("rate", [None, 0.3, 5])
def test_ordinary_trials_of_few_values_or_of_spikes_are_not_wild(shape, rate):
    signals = (
        torch.poisson(torch.full((2000, *shape), rate * 1.0)) if rate else torch.randn(2000, *shape)
    )
    moments = Moments.of(signals)
    level = Level.of(moments[:1000])
    assert level.is_wild(moments[1000:]).float().mean() < 0.01
    for count in 8, 100, 1000:
        assert not level.difference(moments[1000 : 1000 + count], count)


def test_a_new_session_is_calibrated_without_its_artefact(world):
    decoder, later = (
        brainalign.fit(*world.layers(), epochs=world.epochs()).decoder(),
        world.epochs(),
    )
    found = []
    for session, size in (2, 1), (3, 500):
        trials = changed(later, lambda values, size=size: size * values, 5)
        decoder.calibrate(trials, session=session)
        table = decoder.rank(trials["split == 'test'"], "candidates.npz", session=session)
        found.append(table.attrs["accuracy"]["pairwise"])
    assert found[1] == pytest.approx(found[0], abs=0.002)


@pytest.mark.parametrize("name", CHANGES)
def test_one_run_of_a_session_is_whitened_apart(world, capsys, name):
    (change, said), layers = CHANGES[name], world.layers()
    runs = {f"run_{number}": world.epochs(repetitions=(1, 1)) for number in range(1, 5)}
    usual = brainalign.fit(*layers, *in_files(**runs)).metrics
    assert "of its own" not in capsys.readouterr().out
    runs["run_3"] = changed(runs["run_3"], change)
    run = brainalign.fit(*layers, *in_files(**runs))
    (note,) = (note for note in run.metrics["data"]["notes"] if "of its own" in note)
    assert "signals of sub-01_run-3-epo.fif" in note and said in note
    assert run.metrics["pairwise"] == pytest.approx(usual["pairwise"], abs=0.01)
    assert run.evaluate()["mrr"] == run.metrics["mrr"]
    for trials in runs["run_3"], runs["run_1"]:
        table = run.decoder().rank(trials["split == 'test'"], "candidates.npz")
        assert table.attrs["accuracy"]["pairwise"] > 0.8
    with pytest.raises(UserError, match=r"(?s)run-3.*--data.whitening zscore"):
        brainalign.fit(*layers, *in_files(), {"data.whitening": "none"})


@pytest.mark.parametrize("name", CHANGES)
def test_test_trials_of_an_unlike_recording_need_a_session_of_their_own(world, name):
    (change, said), epochs, layers = CHANGES[name], world.epochs(), world.layers()
    is_tested = (epochs.metadata["split"] == "test").to_numpy()
    epochs = changed(epochs, change, is_tested)
    with pytest.raises(UserError, match=rf"(?s)run-2-epo.fif .*{said}.*only test trials"):
        brainalign.fit(*layers, *in_files(run_1=epochs[~is_tested], run_2=epochs[is_tested]))
    epochs.metadata["session"] = 1 + is_tested
    run = brainalign.fit(*layers, {"data.test_sessions": [2]}, epochs=epochs)
    assert "whitened by their own test trials" in run.metrics["caveats"][0]
    assert run.metrics["pairwise"] > 0.95 and run.evaluate()["mrr"] == run.metrics["mrr"]
    table = run.decoder().rank(epochs[is_tested], "candidates.npz", average_by="image")
    assert table.attrs["accuracy"]["top1"] == run.metrics["top1"]


def test_unlike_test_trials_in_the_file_of_training_are_named(world):
    epochs = changed(world.epochs(), lambda values: 0.4 * values, slice(800, None))
    (caveat,) = brainalign.fit(*world.layers(), epochs=epochs).metrics["caveats"]
    assert "the test trials of sub-01-epo.fif are 0.4" in caveat and "`session`" in caveat


def test_a_flat_recording_is_refused(world):
    runs = {f"run_{number}": world.epochs(repetitions=(1, 1)) for number in range(1, 4)}
    runs["run_2"] = changed(runs["run_2"], np.zeros_like)
    with pytest.raises(UserError, match="fif are flat"):
        brainalign.fit(*world.layers(), *in_files(**runs))


def test_a_large_response_that_comes_with_its_image_is_not_wild(world, capsys):
    epochs = changed(world.epochs(), lambda values: values + 15, np.arange(1200) // 4 % 10 == 0)
    brainalign.fit(*world.layers(), epochs=epochs)
    assert " wild " not in capsys.readouterr().out


def test_decode_notices_a_step_in_gain_and_lost_channels(world):
    decoder = brainalign.fit(*world.layers(), epochs=world.epochs()).decoder()
    later = world.epochs()["split == 'test'"]
    with pytest.raises(UserError, match="times as large as elsewhere"):
        decoder.rank(changed(later, lambda values: values / 2, slice(80)), "candidates.npz")
    table = decoder.rank(changed(later, np.zeros_like, (slice(None), 3)), "candidates.npz")
    assert "probability" not in table and "These channels are flat: 3." in table.attrs["notes"]
    later.info["bads"] = ["3"]
    assert "probability" not in decoder.rank(later, "candidates.npz")


@pytest.mark.parametrize("factor", [1e6, 1e-6, 0])
@pytest.mark.parametrize("count", [200, 400, 500])
def test_runs_of_two_units_in_one_file_are_refused(world, factor, count):
    epochs = changed(world.epochs(), lambda values: factor * values, slice(200, 200 + count))
    with pytest.raises(UserError, match=r"(?s)times as large as elsewhere.*`session`"):
        brainalign.fit(*world.layers(), epochs=epochs)


@pytest.mark.parametrize("name", CHANGES)
def test_decode_refuses_another_day_and_its_remedy_works(world, name):
    (change, said), decoder = (
        CHANGES[name],
        brainalign.fit(*world.layers(), epochs=world.epochs()).decoder(),
    )
    later = world.epochs()["split == 'test'"]
    usual = decoder.rank(later, "candidates.npz").attrs["accuracy"]["pairwise"]
    with pytest.raises(UserError, match=rf"(?s){said}.*a new --session"):
        decoder.rank(changed(later, change), "candidates.npz")
    table = decoder.rank(changed(later, change), "candidates.npz", session="today")
    assert table.attrs["accuracy"]["pairwise"] == pytest.approx(usual, abs=0.01)


def test_averages_are_taken_if_their_number_is_given(world):
    decoder = brainalign.fit(*world.layers(), epochs=world.epochs()).decoder()
    trials = world.epochs(repetitions=(1, 8))["split == 'test'"]
    means = trials.get_data().reshape(100, 8, 6, 8).mean(1)
    with pytest.raises(UserError, match="--averaged N"):
        decoder.rank(means, "candidates.npz")
    expected = decoder.rank(trials, "candidates.npz", average_by="image")["probability"]
    told = decoder.rank(means, "candidates.npz", averaged=8)["probability"]
    assert told.tolist() == pytest.approx(expected.tolist(), abs=1e-3)
    evoked = decoder.rank(trials[:8].average(), "candidates.npz")["probability"]
    assert evoked.tolist() == pytest.approx(expected[:5].tolist(), abs=1e-3)
    assert "probability" not in decoder.rank(means, "candidates.npz", scale=1)
    with pytest.raises(UserError, match="needs single trials"):
        decoder.rank(means, "candidates.npz", averaged=8, session="today")


def test_real_eeg_is_seldom_taken_for_another_recording(samples):
    refused = []
    for file in sorted((samples / "cvep").glob("sub-*.npz")):
        trials = torch.tensor(np.load(file)["microvolts"]).float().unfold(2, 36, 36).transpose(1, 2)
        moments = Moments.of(trials.flatten(0, 1))
        half = len(moments) // 2
        level = Level.of(moments[:half])
        assert not level.step_in_gain(moments, 1.7) and level.is_wild(moments).float().mean() < 0.03
        for count in 1, 10, 100, half:
            starts = range(half, len(moments) - count + 1, max(count, 20))
            refused += [bool(level.difference(moments[at : at + count], count)) for at in starts]
    assert np.mean(refused) < 0.02
