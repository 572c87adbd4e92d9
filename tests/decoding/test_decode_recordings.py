"""`decode` gives new signals the training's treatment, or refuses them."""

import shutil
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from labs import LAB, NAMES, World, cut, write

import brainalign
from brainalign import UserError

mne.set_log_level("error")
LEARN = "--trainer.max_epochs=15", "--model.learning_rate=0.01"
FILES = "--features=features.npz", "--output=out.csv"


@pytest.fixture
def world():
    return World(80)


def scores(decoder, signals, **options):
    table = decoder.rank(signals, "features.npz", 80, **options)
    return table.pivot(index="epoch", columns="image", values="score").to_numpy()


def assert_same(found, expected, tolerance=1e-3):
    assert np.abs(found - expected).max() < tolerance * expected.std()


def on_epochs(cli, epochs, *words):
    write("sub-01-epo.fif", epochs)
    return brainalign.load(cli.fit(*LAB, *words).path)


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["--data.notch=50", "--data.reference=average", "--data.whitening=mvnn", "--data.rate=80"],
    ],
)
def test_a_recording_reproduces_its_runs_scores(cli, world, words):
    raw, table = world.recording(rate=500)
    path = write(
        "sub-01/eeg/sub-01_task-view_eeg.fif", raw, table.rename(columns={"image": "stim"})
    )
    run = cli.fit(*LAB, *LEARN, *words, "--data.columns={image: stim}")
    stored, tested = np.load(run.path / "scores.npz"), "--data.rows=split == test"
    said = cli(
        "decode", "run", f"--recording={path}", *FILES, "--top_k=80", "--average_by=stim", tested
    )
    matrix = pd.read_csv("out.csv").pivot(index="epoch", columns="image", values="score")
    assert_same(matrix.loc[stored["queries"], stored["gallery"]].to_numpy(), stored["scores"])
    top1 = (matrix.idxmax(axis=1) == matrix.index).mean()
    assert (
        f"20 queries whose image is among the 80 candidates: top-1 {top1:.1%}" in said
        and top1 > 0.2
    )
    assert "filtered as in training" in said and "Not decoded: 60 not among the chosen rows" in said
    assert "not zero-shot: 60 of those" in cli("decode", "run", f"--recording={path}", *FILES)

    decoder = brainalign.load("run")
    expected, events = scores(decoder, path), cut(raw, table).events
    assert_same(scores(decoder, raw, events=events), expected)
    assert_same(scores(decoder, raw, events=table[["onset"]]), expected)
    assert_same(
        scores(decoder, raw.set_annotations(mne.Annotations(table["onset"], 0, "x"))), expected
    )


def test_epochs_for_a_model_of_filtered_recordings(cli, world):
    raw, table = world.recording(rate=200)
    path = write("sub-01_raw.fif", raw, table)
    decoder = brainalign.load(cli.fit(*LAB, "--data.filter=[1, 30]").path)
    expected = scores(decoder, path)
    with pytest.raises(UserError, match=r"(?s)0 to 100 Hz, and the model's 1 to 30.*--cleaned"):
        scores(decoder, cut(raw, table))
    epochs = cut(raw.copy().filter(1, 30), table)
    assert_same(scores(decoder, epochs), expected)
    assert_same(
        scores(decoder, cut(raw.copy().filter(1, None), table, None, -0.6, 0.7)), expected, 0.01
    )
    with pytest.raises(UserError, match="--cleaned"):
        scores(decoder, epochs.get_data())
    assert_same(scores(decoder, epochs.get_data(), cleaned=True), expected)


def test_the_band_reference_and_baseline_of_training_epochs(cli, world):
    raw, table = world.recording()
    epochs = cut(raw.copy().filter(1, 20).set_eeg_reference(), table, (-0.1, 0))
    decoder = on_epochs(cli, epochs)
    expected = scores(decoder, epochs)
    assert_same(scores(decoder, cut(raw.copy().filter(1, 20), table)), expected)
    assert_same(scores(decoder, raw, events=table), expected)
    with pytest.raises(UserError, match="band is 0 to 50 Hz"):
        scores(decoder, cut(raw, table))
    with pytest.raises(UserError, match=r"-0\.1 to 0 s for their baseline"):
        scores(decoder, cut(raw.copy().filter(1, 20), table, tmin=0))


def test_what_cannot_be_undone_is_refused(cli, world):
    decoder = on_epochs(cli, epochs := world.epochs())
    for changed, message in (
        (epochs.copy().apply_baseline(), "have a baseline"),
        (epochs.copy().set_eeg_reference(), "another reference"),
        (epochs.copy().set_eeg_reference(["Pz"]), "another reference"),
        (epochs.copy().filter(None, 20), "band is 0 to 20"),
    ):
        with pytest.raises(UserError, match=f"(?s){message}.*--cleaned"):
            scores(decoder, changed)
        assert len(scores(decoder, changed, cleaned=True, scale=1)) == 80


def test_arrays_and_averages(cli, world):
    decoder = on_epochs(cli, epochs := world.epochs())
    expected, signals = scores(decoder, epochs), epochs.get_data()
    assert decoder.channels == NAMES
    assert_same(scores(decoder, signals), expected)
    assert_same(scores(decoder, signals[3]), expected[3:4])
    assert_same(scores(decoder, epochs.average()), scores(decoder, signals.mean(0), scale=1))
    for wrong in signals[:, :5], signals.swapaxes(1, 2), None, {"a": 1}:
        with pytest.raises(UserError, match=r"array \(trials, 6, 51\)"):
            scores(decoder, wrong)
    with pytest.raises(UserError, match="Did you mean subject"):
        scores(decoder, epochs, subjcet=1)


def test_rejected_trials_keep_the_others_numbers(cli, world):
    decoder = on_epochs(cli, epochs := world.epochs(), "--data.reject=2e-4")
    epochs._data[2, 0, 30] = 1
    table = decoder.rank(epochs[:5], "features.npz", 1)
    assert table["epoch"].tolist() == [0, 1, 3, 4]
    assert "Not decoded: 1 rejected by amplitude." in table.attrs["notes"]


@pytest.mark.parametrize("whitening", ["zscore", "mvnn"])
@pytest.mark.parametrize("name", ["sub-01_ses-03", "sub-09"])
def test_a_new_session_is_calibrated_once(cli, world, whitening, name):
    on_epochs(cli, world.epochs(), *LEARN, f"--data.whitening={whitening}")
    new = world.epochs(1)
    new._data *= np.arange(10, 70, 10)[:, None]
    many, one = (write(f"../{n}/{name}-epo.fif", e) for n, e in (("many", new), ("one", new[7])))
    assert "needs 30 trials or more, and not 1" in cli.error(
        "decode", "run", f"--epochs={one}", *FILES
    )
    said = cli("decode", "run", f"--epochs={many}", *FILES, "--save_calibration=day.json")
    assert "estimated from the 80 given epochs" in said
    together = pd.read_csv("out.csv")
    assert (
        together[together["rank"] == 1]["image"] == new.metadata["image"].to_numpy()
    ).mean() > 0.2
    cli("decode", "run", f"--epochs={one}", *FILES, "--calibration=day.json")
    assert pd.read_csv("out.csv")["score"].tolist() == pytest.approx(
        together[together["epoch"] == 7]["score"].tolist(), abs=1e-4
    )

    decoder, who = brainalign.load("run"), {"subject": 1, "session": "later"}
    decoder.calibrate(new, **who)
    singly = np.concatenate([scores(decoder, new[at], **who) for at in range(4)])
    assert_same(singly, scores(decoder, new, **who)[:4])

    cli.fit(*LAB, "--data.channels=[Oz]", name="other")
    words = f"--epochs={one}", *FILES
    assert "other preprocessing" in cli.error("decode", "other", *words, "--calibration=day.json")
    assert "exists" in cli.error("decode", "run", *words, f"--save_calibration={many}")


def test_unnamed_signals_are_not_given_to_one_of_several(cli, world):
    for seed, name in enumerate(["sub-01_ses-1", "sub-01_ses-2", "sub-02"]):
        write(f"{name}-epo.fif", epochs := world.epochs(seed))
    decoder = brainalign.load(cli.fit(*LAB, "--data.subjects=[1,2]").path)
    with pytest.raises(UserError, match="--subject: sub-01, sub-02, or"):
        scores(decoder, epochs)
    with pytest.raises(UserError, match="--session: ses-01, ses-02, or"):
        scores(decoder, epochs, subject=1)
    days = [scores(decoder, epochs, subject=1, session=day) for day in (1, 2)]
    epochs.metadata = epochs.metadata.assign(session=np.arange(80) % 2 + 1)
    mixed = scores(decoder, epochs, subject=1)
    assert_same(mixed[::2], days[0][::2])
    assert_same(mixed[1::2], days[1][1::2])


@pytest.mark.parametrize("whitening", ["zscore", "mvnn", "none"])
def test_another_unit_or_order_changes_no_ranking_or_is_refused(cli, world, whitening):
    epochs, rng = world.epochs(), np.random.default_rng(0)
    epochs._data *= 1e5
    decoder = on_epochs(cli, epochs, f"--data.whitening={whitening}")
    expected = scores(decoder, epochs)
    for factor in 10 ** (rng.uniform(0.6, 13, 8) * rng.choice([-1, 1], 8)):
        other = epochs.copy().reorder_channels(rng.permutation(NAMES).tolist())
        other._data *= factor
        with pytest.raises(UserError, match="--scale"):
            scores(decoder, other)
        assert_same(scores(decoder, other, scale=1 / factor), expected)


@pytest.mark.parametrize("seed", range(4))
def test_rescaled_reordered_split_and_cropped_recordings_give_the_same_run(cli, world, seed):
    rng, (raw, table) = np.random.default_rng(seed), world.recording()
    raw.set_annotations(mne.Annotations(table["onset"], 0, "image"))
    # A filter of a second or two does not reach a trial from where the recording is cut.
    words = *LAB, "--data.filter=[4, 30]", f"--data.channels={NAMES}"
    table = table.drop(index=range(38, 42))
    write("sub-01_raw.fif", raw, table)
    expected = np.load(cli.fit(*words).path / "scores.npz")["scores"]
    shutil.rmtree("lab")
    raw.reorder_channels(rng.permutation(NAMES).tolist())._data *= 10 ** rng.uniform(-6, 6)
    middle = round(table["onset"][37] + rng.uniform(2, 4), 2)
    for run, (start, end) in enumerate([(round(rng.uniform(0, 2), 2), middle), (middle, None)]):
        own = table[(table["onset"] > middle) == run]
        onsets = own["onset"] - start * rng.integers(2)
        write(f"sub-01_run-{run}_raw.fif", raw.copy().crop(start, end), own.assign(onset=onsets))
    assert_same(
        np.load(cli.fit(*words, name="again").path / "scores.npz")["scores"], expected, 0.01
    )


def test_a_run_is_tested_with_the_whitening_in_its_checkpoint(cli, world):
    write("sub-01-epo.fif", epochs := world.epochs())
    run = cli.fit(*LAB)
    epochs._data[epochs.metadata["split"] == "train", 0] += 1e-4
    write("sub-01-epo.fif", epochs)
    cli("predict", "--config=run/config.yaml", "--run_dir=run")
    assert_same(
        np.load("run/predictions.npz")["scores"], np.load(run.path / "scores.npz")["scores"]
    )
    assert "does not repeat" not in cli("evaluate", "run")
    epochs._data *= 1e6
    write("sub-01-epo.fif", epochs)
    assert "1e+06 times as large" in cli.error("evaluate", "run")
    assert Path("run/metrics.json").is_file()


def test_accuracy_on_trained_concepts_is_marked_whatever_they_are_called(cli, world):
    epochs = world.epochs()
    epochs.metadata = epochs.metadata.assign(object=[f"Thing {n}" for n in range(80)])
    decoder = on_epochs(cli, epochs, "--data.columns={concept: object}")
    assert decoder.rank(epochs, "features.npz").attrs["accuracy"]["n_trained_on"] == 60
