import numpy as np
import pytest
from fakes import CHANNELS, Study, everything, options

from brainalign.data import Recordings
from brainalign.data.summary import summarise
from brainalign.errors import UserError


def lab(**overrides):
    return Recordings(**options(root="lab", **overrides))


def with_metadata(change):
    def edit(epochs, subject):
        epochs.metadata = change(epochs.metadata)

    return edit


def test_trials_are_averaged_and_scaled_by_training_statistics(study, tmp_path):
    study.write_epochs(tmp_path / "lab")
    train, test = (study.eeg(1, split).astype(float) for split in ("train", "test"))
    expected = (test.mean(1) - train.mean((0, 1, 3))[:, None]) / train.std((0, 1, 3))[:, None]
    data = lab()
    signals, features = everything(data.test_dataloader())
    assert signals == pytest.approx(expected, abs=1e-5)
    assert features == pytest.approx(study.features("test"), abs=0.1)
    assert data.prepare().spec.channels == tuple(CHANNELS)


@pytest.mark.parametrize("unit", [1e-14, 1e-5, 1e3])
def test_any_unit_trains_with_no_option_set(cli, tmp_path, unit):
    Study(n_train=40, subjects=[1]).write_epochs(tmp_path / "lab", unit=unit)
    run = cli.fit(
        "--config=recordings.yaml",
        "--data.root=lab",
        "--trainer.max_epochs=15",
        "--model.learning_rate=0.01",
    )
    assert run.metrics["top1"] >= 0.75
    assert run.checkpoint["brainalign"]["spec"]["channels"] == tuple(CHANNELS)


def test_subjects_are_matched_by_channel_name(study, tmp_path):
    study.write_epochs(tmp_path / "lab")
    expected, _ = everything(lab(subjects=[1, 2]).test_dataloader())
    study.write_epochs(
        tmp_path / "lab",
        lambda epochs, subject: subject == 2 and epochs.reorder_channels(CHANNELS[::-1]),
    )
    assert everything(lab(subjects=[1, 2]).test_dataloader())[0] == pytest.approx(
        expected, abs=1e-6
    )


def test_subjects_with_other_times_are_refused(study, tmp_path):
    study.write_epochs(
        tmp_path / "lab", lambda epochs, subject: subject == 2 and epochs.crop(0.008)
    )
    with pytest.raises(UserError, match=r"sub-02-epo\.fif has 8 samples .* sub-01 has 10"):
        lab(subjects=[1, 2]).prepare()


def test_bad_channels_are_silenced_and_reported(study, tmp_path):
    def spoil(epochs, subject):
        epochs.info["bads"] = ["Cz"]
        epochs._data[:, 1] = np.nan

    study.write_epochs(tmp_path / "lab", spoil)
    data = lab()
    signals, _ = everything(data.test_dataloader())
    assert not signals[:, 1].any() and signals[:, 0].all()
    assert "bad channels, set to zero: Cz" in summarise(data)


def test_without_a_split_whole_concepts_are_held_out_by_seed(study, tmp_path):
    study.write_epochs(tmp_path / "lab", with_metadata(lambda table: table.drop(columns="split")))
    stages = lab().prepare().stages
    assert (len(stages["train"].concepts), len(stages["test"].concepts)) == (16, 4)
    assert len(stages["train"]) + len(stages["test"]) == 44
    assert lab(subjects=[2]).prepare().stages["test"].images == stages["test"].images
    assert lab(split_seed=1).prepare().stages["test"].images != stages["test"].images


def test_metadata_as_people_type_it(study, tmp_path):
    study.write_epochs(tmp_path / "lab")
    clean = everything(lab().test_dataloader())

    def typed(table):
        table["image"] = "C:\\exp\\" + table["image"].str.replace("/", "\\") + " "
        table["split"] = table["split"].map({"train": "Training", "test": " TEST"})
        return table.rename(columns={"image": "Image ", "split": "Split"})

    study.write_epochs(tmp_path / "lab", with_metadata(typed))
    assert all(map(np.array_equal, everything(lab().test_dataloader()), clean))


def test_images_in_one_folder_are_each_a_concept(study, tmp_path):
    flat = with_metadata(lambda t: t[["image"]].replace(r"/\d{5}_\w+/", "/", regex=True))
    study.write_epochs(tmp_path / "lab", flat)
    for image in list((tmp_path / "lab" / "images").glob("*/*")):
        image.rename(image.parent.parent / image.name)
    assert len(lab().prepare().stages["test"].concepts) == 9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: None, "has no column named image"),
        (lambda t: t.assign(split="val"), "split must be train or test, not val"),
        (lambda t: t.assign(split="train"), "no test trials for sub-01"),
        (lambda t: t.assign(concept="one"), "concepts overlap: one"),
        (lambda t: t.assign(concept=np.arange(len(t))), "more than one concept"),
        (lambda t: t.assign(split=["test", "train"] * (len(t) // 2)), "concepts overlap"),
    ],
)
def test_unusable_metadata(study, tmp_path, change, message):
    study.write_epochs(tmp_path / "lab", with_metadata(change))
    with pytest.raises(UserError, match=message):
        lab().prepare()


def test_an_epoch_without_an_image_is_counted(study, tmp_path):
    catch = with_metadata(lambda t: t.assign(image=t["image"].where(np.arange(len(t)) != 3)))
    study.write_epochs(tmp_path / "lab", catch)
    assert lab().prepare().responses[1].dropped == {"event without an image": 1}


@pytest.mark.parametrize("kept", [0.01, 0.5, 0.95])
def test_a_truncated_file(study, tmp_path, kept):
    path = study.write_epochs(tmp_path / "lab") / "sub-01-epo.fif"
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UserError, match=r"sub-01-epo\.fif cannot be read"):
        lab().prepare()


def test_an_empty_folder(cli):
    assert "sub-01-epo.fif" in cli.fit_error("--config=recordings.yaml", "--data.root=.")


def test_epochs_dropped_in_mne_stay_dropped_and_are_reported(study, tmp_path):
    def spoil(epochs, subject):
        epochs._data[[3, 8], 0, 2] = 1
        epochs.drop_bad({"eeg": 0.1}).drop([0])

    study.write_epochs(tmp_path / "lab", spoil)
    data = lab(whitening="none")
    assert data.prepare().responses[1].dropped == {"dropped by hand": 1, "rejected by amplitude": 2}
    assert np.abs(everything(data.train_dataloader())[0]).max() < 1e-3


def test_a_subject_in_several_files(study, tmp_path):
    study.write_epochs(tmp_path / "lab")
    whole, _ = everything(lab().test_dataloader())
    (tmp_path / "lab" / "sub-01-epo.fif").unlink()
    for run, part in enumerate((slice(30), slice(30, None))):
        study.epochs(1)[part].save(tmp_path / "lab" / f"sub-01_run-{run}-epo.fif")
    assert everything(lab().test_dataloader())[0] == pytest.approx(whole, abs=1e-5)
