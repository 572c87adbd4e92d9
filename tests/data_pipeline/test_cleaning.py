"""Cleaning gives what MNE gives by hand."""

import mne
import mne_bids
import numpy as np
import pandas as pd
import pytest
from labs import NAMES, World, cut, lab, pairwise, responses, rows, write
from scipy.signal import lfilter

from brainalign.data.preprocessing import filtering
from brainalign.data.summary import summarise
from brainalign.errors import UserError

mne.set_log_level("error")


def by_hand(raw, table, **more):
    """Rows in the order of the images, which is that of training and then test."""
    epochs = cut(raw, table, (-0.2, 0))
    epochs.drop_bad(**more)
    epochs.crop(0)
    return epochs.get_data()[np.argsort(epochs.metadata["image"].to_numpy())]


def assert_close(found, expected):
    assert np.abs(found - expected).max() < 1e-4 * expected.std()


@pytest.fixture
def recorded():
    raw, table = World().recording(rate=500)
    raw._data += 0.02 + 1e-4 * np.sin(2 * np.pi * 50 * raw.times)
    write("sub-01_raw.fif", raw, table)
    return raw, table


@pytest.mark.parametrize("values_at_once", [2**23, 2**12])
@pytest.mark.parametrize("band", [(1, 30), (None, 20), (2, None)])
def test_filters_in_stretches_equal_mnes_whole(recorded, band, values_at_once, monkeypatch):
    monkeypatch.setattr(filtering, "_VALUES_PER_STRETCH", values_at_once)
    raw, table = recorded
    raw._data -= 0.02
    expected = by_hand(raw.notch_filter([50, 100, 150, 200]).filter(*band), table)
    found = rows(filter=band, notch=50, rate=None, whitening="none")
    # What a low-pass lets through of the offset costs the stored samples a few digits.
    assert np.abs(found - expected).max() < 1e-3 * expected.std()


def test_the_defaults_are_stated(recorded):
    said = summarise(lab(window=(0, 0.6)))
    assert (
        "high-pass 0.1 Hz, low-pass 40 Hz, baseline -0.2 to 0 s, resampled from 500 to 250" in said
    )
    assert "0 to 0.6 s, 151 samples at 250 Hz" in said


@pytest.mark.parametrize(
    ("recorded_rate", "rate"), [(1000, 100), (512, 100), (256, 250), (100, 250)]
)
def test_resampling_keeps_both_ends_and_the_timing(recorded_rate, rate):
    raw, table = World().recording(rate=recorded_rate)
    raw._data[:] = np.sin(2 * np.pi * 5 * raw.times) + (recorded_rate > 2 * rate) * np.sin(
        2 * np.pi * 0.8 * rate * raw.times
    )
    table["onset"] = np.arange(3, 43)
    write("sub-01_raw.fif", raw, table)
    found = responses(rate=rate, window=(0, 0.6), filter=None, baseline=None, whitening="none")
    assert found.times == pytest.approx(np.arange(0.6 * rate + 1) / rate)
    error = found.rows["test"].signals - np.sin(2 * np.pi * 5 * np.array(found.times))
    assert np.abs(error[..., 3:-3]).max() < 0.05


def test_no_filter_reaches_across_a_join_or_spreads_a_gap(recorded):
    raw, table = recorded
    middle = table["onset"][20] - 0.5
    halves = raw.copy().crop(0, middle, include_tmax=False), raw.copy().crop(middle)
    halves[1]._data += 1
    joined = mne.concatenate_raws(list(halves))
    write("sub-01_raw.fif", joined, table)
    expected = by_hand(joined.copy().filter(1, 30), table)
    options = {"filter": (1, 30), "rate": None, "whitening": "none"}
    assert_close(rows(**options), expected)
    joined._data[2, :100] = np.nan
    write("sub-01_raw.fif", joined, table)
    assert_close(rows(**options), expected)


@pytest.mark.parametrize("reference", ["average", "Pz", ["P3", "P4"]])
def test_reference_and_rejection(recorded, reference):
    raw, table = recorded
    raw.info["bads"] = ["O1"]
    raw._data[0] *= 1e3
    raw._data[1, round(500 * table["onset"][7]) + 20] += 1e-3
    write("sub-01_raw.fif", raw, table)
    raw.set_eeg_reference([reference] if reference == "Pz" else reference)
    options = {"reference": reference, "filter": None, "rate": None, "whitening": "none"}
    options["robust"] = False
    assert_close(
        rows(reject=5e-4, **options)[:, 1:], by_hand(raw, table, reject={"eeg": 5e-4})[:, 1:]
    )
    assert responses(reject={"eeg": 5e-4}, **options).dropped == {"rejected by amplitude": 1}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reject": 150}, "would reject none. Give it in their unit"),
        ({"reject": 1e-9}, "every training trial .* exceeds it"),
        ({"reject": {"mag": 1}}, "has no mag channels"),
        ({"reference": "Cz"}, "has no EEG channel Cz"),
        ({"filter": (1, 300)}, "sampled at 500 Hz"),
        ({"notch": 250}, "sampled at 500 Hz"),
    ],
)
def test_cleaning_that_cannot_be_meant(recorded, changes, message):
    with pytest.raises(UserError, match=message):
        lab(**changes).prepare()


def spoiled(raw, seed):
    """With mains, drift, blinks that reach the EEG, and a broken channel."""
    rng, n = np.random.default_rng(seed), raw.n_times
    phases = rng.uniform(0, 7, (len(raw.ch_names), 1))
    raw._data += 3e-4 * np.sin(2 * np.pi * 50 * raw.times + phases)
    raw._data += 3e-3 * np.sin(2 * np.pi * 0.01 * raw.times + phases) + 1e-2 * phases
    raw._data += 5e-8 * rng.normal(size=raw._data.shape).cumsum(1)
    blinks = lfilter(np.hanning(300), 1, rng.random(n) < 2e-4)
    raw._data += 1e-4 * np.outer([0.1] * 6 + [1, 2], blinks)
    raw._data[6] += 1e-2 * rng.normal(size=n)
    raw.info["bads"], raw.info["line_freq"] = ["Fz"], 50
    return raw.set_channel_types({"EOG": "eog"})


def test_bids_as_mne_writes_it_trains_as_well_as_when_cleaned_by_hand(cli):
    world, cleaned = World(160), []
    for seed, (session, run) in enumerate([("1", 1), ("1", 2), ("2", 1), ("2", 2)]):
        raw, table = world.recording(seed, [*NAMES, "Fz", "EOG"], 1000, noise=18)
        raw, table = spoiled(raw, seed), table.drop(columns="split")
        raw.set_annotations(mne.Annotations(table["onset"], 0, table["image"].to_numpy(str)))
        path = mne_bids.BIDSPath("01", session, "view", run=run, datatype="eeg", root="lab")
        codes = {image: code for code, image in enumerate(world.images, 1)}
        mne_bids.write_raw_bids(raw, path, event_id=codes, format="BrainVision", allow_preload=True)
        raw.drop_channels("Fz").notch_filter(50).filter(0.1, 40).resample(250)
        cleaned.append(cut(raw, table, (None, 0), tmax=1).set_annotations(None))
    write("../by_hand/sub-01-epo.fif", mne.concatenate_epochs(cleaned))

    training = "--config=recordings.yaml", "--data.features=features.npz", "--trainer.max_epochs=20"
    ours = cli.fit(*training, "--data.root=lab", "--data.columns={image: trial_type}")
    theirs = cli.fit(*training, "--data.root=by_hand", name="theirs")
    assert theirs.metrics["pairwise"] > 0.75
    assert ours.metrics["pairwise"] > theirs.metrics["pairwise"] - 0.03
    assert "bad channels, set to zero: Fz" in ours.output


def drifting(world, order, seed, concepts):
    """Noise and slow drift, with nothing of the images in them."""
    rng = np.random.default_rng(seed)
    drift = lfilter([1], [1, -0.9995], rng.normal(size=(16, len(order) * 20 + 20000)))[:, 20000:]
    signals = (
        (drift / drift.std() + rng.normal(size=drift.shape)).reshape(16, -1, 20).swapaxes(0, 1)
    )
    table = pd.DataFrame({"image": np.array(world.images)[order]})
    table = table.assign(concept=order // 10) if concepts else table
    write(
        "sub-01-epo.fif",
        mne.EpochsArray(1e-5 * signals, mne.create_info(16, 100, "eeg"), metadata=table),
    )


def classes(seed):
    rng = np.random.default_rng(seed)
    return World(latent=rng.normal(size=(60, 6)).repeat(10, 0) + 0.5 * rng.normal(size=(600, 6)))


@pytest.mark.parametrize("design", ["interleaved", "blocks with their classes"])
def test_noise_scores_chance(design):
    scores = []
    for seed in range(8):
        in_blocks = design != "interleaved"
        order = np.arange(600) if in_blocks else np.random.default_rng(seed).permutation(600)
        drifting(classes(seed), order, seed, concepts=in_blocks)
        scores.append(pairwise(data := lab(window=None)))
        assert not data.prepare().caveats
    # With blocks, a seed's figure rests on only twelve test classes.
    assert np.mean(scores) == pytest.approx(0.5, abs=0.06 if in_blocks else 0.03)


def test_another_window_is_cut_from_the_recording_that_is_already_filtered(recorded, monkeypatch):
    expected = rows(window=(0, 0.3), cache_dir="fresh")
    rows(window=(0, 0.5))
    with monkeypatch.context() as patch:
        patch.setattr(filtering.Filter, "__call__", None)
        assert np.array_equal(rows(window=(0, 0.3)), expected)
    assert not np.allclose(rows(window=(0, 0.3), filter=(5, 20)), expected, atol=0)
