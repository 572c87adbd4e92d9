import shutil
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
import torch
from fakes import Study, options
from sklearn.covariance import ledoit_wolf

from brainalign._utils.pickles import read_pickled_dict
from brainalign.data import ThingsEEG2
from brainalign.data.preprocessing.timing import TimeAxis
from brainalign.data.preprocessing.whitening import mvnn
from brainalign.data.summary import summarise
from brainalign.errors import UserError

REFERENCE = np.load(Path(__file__).parents[1] / "reference" / "eeg_preprocessing.npz")
SINGLE = {"train_repetitions": 1, "test_repetitions": 1}


def write_session(folder, recordings, names, sfreq=1000, train_name="raw_eeg_training.npy"):
    folder.mkdir(parents=True, exist_ok=True)
    for name, recording in zip((train_name, "raw_eeg_test.npy"), recordings, strict=True):
        stored = {"raw_eeg_data": recording, "ch_names": list(names), "sfreq": sfreq}
        np.save(folder / name, stored)


def write_reference(root, session="sub-01/ses-01", gain=1.0, test_gain=1.0, **keywords):
    recordings = [REFERENCE[name].astype(float) for name in ("raw_train", "raw_test")]
    recordings[0][:-1] *= gain
    recordings[1][:-1] *= gain * test_gain
    write_session(root / session, recordings, REFERENCE["raw_channels"], **keywords)


@pytest.fixture
def raw(tmp_path):
    root = tmp_path / "data" / "things-eeg2"
    Study(n_train=3, n_test=2).write_images(root)
    write_reference(root)
    return root


def rows(**overrides):
    """The training and the test rows, by way of the DataModule's loaders."""
    data = ThingsEEG2(**options(window=(0, 1)) | overrides)
    train = data.train_dataloader()
    train.shuffle = False
    return [next(iter(loader)).signals.numpy() for loader in (train, data.test_dataloader())]


def assert_close(actual, expected):
    assert np.abs(actual - expected.reshape(actual.shape)).max() <= 1e-4 * np.abs(expected).max()


def test_the_authors_preprocessing(raw):
    assert_close(rows(whitening="none", **SINGLE)[0], REFERENCE["train_epochs"])
    for actual, name in zip(rows(**SINGLE), ("train_whitened", "test_whitened"), strict=True):
        assert_close(actual, REFERENCE[name])
    assert_close(rows()[1], REFERENCE["test_whitened"].mean(1))

    data = ThingsEEG2(**options(window=(0, 1)))
    prepared, ids = data.prepare(), Study(n_train=3).ids["train"]
    assert prepared.stages["train"].images == [ids[code - 1] for code in REFERENCE["train_codes"]]
    assert prepared.spec.channels == tuple(REFERENCE["channels"])
    assert prepared.spec.times == pytest.approx(REFERENCE["times"])
    assert "kept 12 training and 40 test trials; dropped 2 target, 3 surplus" in summarise(data)


def test_channels_are_picked_after_whitening(raw):
    assert_close(rows(channels=["O2", "Pz"])[1], REFERENCE["test_whitened"].mean(1)[:, [3, 0]])
    assert_close(rows(channels="occipital")[1], REFERENCE["test_whitened"].mean(1)[:, 1:])


def test_trials_too_many_to_hold_are_read_twice_with_the_same_result(raw, monkeypatch):
    held = rows()
    monkeypatch.setattr("brainalign.data.preprocessing.sessions._MOST_VALUES_HELD", 0)
    assert all(map(np.array_equal, rows(cache_dir="other"), held))


def test_each_session_is_whitened_by_its_own_training_trials_alone(raw):
    write_reference(raw, "sub-01/ses-02", gain=50, test_gain=3, train_name="raw_eeg_train.npy")
    train, test = rows()
    assert_close(train, REFERENCE["train_whitened"].mean(1))
    assert_close(test, REFERENCE["test_whitened"].mean(1) * (1 + 3) / 2)


def test_window_rate_and_repetitions_are_options(raw):
    train, test = rows(
        window=(-0.1, 0.5), rate=100, session_repetitions=None, whitening="zscore", **SINGLE
    )
    assert (train.shape, test.shape) == ((14, 4, 60), (41, 4, 60))
    assert train.mean((0, 2)) == pytest.approx(0, abs=1e-5)
    assert train.std((0, 2)) == pytest.approx(1, abs=1e-5)


def test_a_checkpoint_keeps_what_treats_new_trials_alike(cli, raw):
    treatment = cli.fit("--data.channels=[Oz]").checkpoint["brainalign"]["preprocessing"][1]
    assert (treatment["baseline"], treatment["rate"], treatment["window"]) == (
        (-0.2, 0),
        250,
        (0, 1),
    )
    whitening = treatment["sessions"]["ses-01"]
    picks = [list(REFERENCE["channels"]).index(name) for name in whitening["channels"]]
    centred = REFERENCE["train_epochs"][:, :, picks] - whitening["offset"].numpy()[:, None]
    assert_close(whitening["matrix"].numpy() @ centred, REFERENCE["train_whitened"][:, :, [2]])


def test_raw_beside_a_preprocessed_copy_is_chosen_by_option(raw):
    Study(n_train=3, n_test=2).write_ubp(raw)
    layouts = [ThingsEEG2(**options(raw=choice)).prepare().layout for choice in (False, True)]
    assert layouts == ["UBP and HyFI", "raw"]


def test_everything_missing_is_listed_before_anything_is_read(cli, raw):
    write_reference(raw, "sub-02/ses-03")
    (raw / "sub-01/ses-01/raw_eeg_training.npy").write_text("unread")
    (raw / "sub-01/ses-01/raw_eeg_test.npy").unlink()
    message = cli.fit_error()
    assert all(f"sub-01/ses-0{number}/raw_eeg_test.npy" in message for number in (1, 2, 3))


def test_an_unfinished_copy_of_the_images_is_noticed_before_anything_is_read(cli, raw):
    study = Study(n_train=9, n_test=2)
    study.write_images(raw)
    study.write_metadata(raw)
    (raw / "training_images" / study.ids["train"][4]).unlink()
    (raw / "sub-01/ses-01/raw_eeg_training.npy").write_text("unread")
    assert study.ids["train"][4] in cli.fit_error()


def test_codes_are_never_counted_through_an_incomplete_folder(raw):
    Study(n_train=5, n_test=2).write_images(raw)
    shutil.rmtree(raw / "training_images" / "00002_thing1")
    with pytest.raises(UserError, match="gaps or extra files"):
        rows()


@pytest.mark.parametrize(("rate", "new_rate"), [(1000, 250), (128, 100), (200, 250), (512, None)])
def test_the_time_axis_agrees_with_mne(rate, new_rate):
    signals = np.random.default_rng(0).normal(size=(3, 2, rate + 1)) + 1e6
    epochs = mne.EpochsArray(
        signals.copy(), mne.create_info(2, rate, "eeg"), tmin=-0.25, baseline=(None, 0)
    )
    axis = TimeAxis(epochs.times, (-0.25, 0), new_rate, None, Path())
    epochs.resample(new_rate or rate)
    assert axis.times == pytest.approx(epochs.times)
    assert axis(signals).numpy() == pytest.approx(epochs.get_data(), abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_mvnn_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    trials = (np.eye(6) + 0.1 * seed * rng.normal(size=(6, 6))) @ rng.normal(size=(9, 6, 40))
    covariance = np.mean(
        [ledoit_wolf(t.T / t.std(1))[0] * np.outer(t.std(1), t.std(1)) for t in trials], axis=0
    )
    matrix = mvnn(torch.tensor(trials).float().split(4))[0].numpy()
    assert matrix == pytest.approx(matrix.T)
    assert matrix @ covariance @ matrix == pytest.approx(np.eye(6), abs=1e-5)


def test_mvnn_copes_with_mixed_units_and_a_flat_channel():
    trials = torch.randn(200, 5, 50) * torch.tensor([1e-5, 1e-5, 1e-14, 1e-12, 0])[:, None]
    trials[:, 4] = 0.1
    whitened = mvnn([trials])[0].float() @ trials
    assert whitened.std((0, 2)).tolist() == pytest.approx([1, 1, 1, 1, 0], abs=0.03)


# Each split counts its codes from 1, and no test image may have a training image's features.
APART = {"train": 0, "test": 20_000}


def test_the_real_event_stream(samples, tmp_path):
    """At a fifth of the real rate, with each image's code planted just after its onset."""
    folder, root = samples / "things_eeg2", tmp_path / "set"
    events = pd.read_csv(folder / "events_sub-01.csv.gz")
    for session, own in events.groupby("session"):
        recordings = []
        for split in ("train", "test"):
            trials = own[own["split"] == split]
            starts = (trials.groupby("run")["sample"].max() + 2000).cumsum().shift(fill_value=0)
            onsets = ((trials["sample"] + trials["run"].map(starts)) // 5).to_numpy()
            recording = np.zeros((2, onsets.max() + 400))
            recording[1, onsets] = trials["code"]
            recording[0, onsets + 1] = trials["code"] + APART[split]
            recordings.append(recording)
        write_session(root / f"sub-01/ses-{session:02d}", recordings, ["Oz", "stim"], sfreq=200)
    shutil.copy(folder / "image_metadata.npy", root)
    metadata = read_pickled_dict(root / "image_metadata.npy", ())
    ids, codes = [], []
    for split in ("train", "test"):
        pairs = zip(metadata[f"{split}_img_concepts"], metadata[f"{split}_img_files"], strict=True)
        ids += ["/".join(pair) for pair in pairs]
        codes += list(APART[split] + np.arange(len(metadata[f"{split}_img_files"])) + 1)
    np.savez("f.npz", images=ids, fovea_blur_51=np.c_[codes], gaussian_blur_31=np.c_[codes])

    plain = {"rate": 200, "baseline": None, "whitening": "none", "window": (0, 0.05)}
    data = ThingsEEG2(**options(root="set", features="f.npz", batch_size=10**5, **plain, **SINGLE))
    for loader, shape in (
        (data.train_dataloader(), (16_540, 4)),
        (data.test_dataloader(), (200, 80)),
    ):
        (batch,) = loader
        assert batch.targets.bincount().tolist() == [shape[1]] * shape[0]
        assert torch.equal(batch.signals[:, 0, 1], batch.paired_features()["semantic"][:, 0])
    stages = data.prepare().stages
    assert len(set(stages["train"].concepts + stages["test"].concepts)) == 1654 + 200
