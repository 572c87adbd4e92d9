import shutil

import numpy as np
import pytest
from fakes import CHANNELS, N_TIMES, POSTERIOR, Study, everything, options

from brainalign.data import Recordings, ThingsEEG2
from brainalign.data.preprocessing.channels import STANDARD_ORDER, pick_channels
from brainalign.data.readers.things.eeg2_images import Eeg2Images

LAYOUTS = ["ubp", "atm", "nice", "neurobridge"]


def averaged(study, subject, split):
    return study.eeg(subject, split).astype(np.float32).mean(1)


def subject_file(root, name="train.pt"):
    return next(root.glob(f"*/sub-01/{name}"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rows(study, tmp_path, layout):
    study.write_images(tmp_path / "set")
    getattr(study, f"write_{layout}")(tmp_path / "set")
    data = ThingsEEG2(**options(root="set", subjects=[2], channels="posterior", window=(0, 1)))
    signals, features = everything(data.test_dataloader())
    assert np.array_equal(signals, averaged(study, 2, "test")[:, POSTERIOR])
    assert features == pytest.approx(study.features("test"), abs=0.1)
    prepared = data.prepare()
    assert prepared.stages["train"].images == study.ids["train"]
    assert prepared.spec.channels == tuple(CHANNELS[POSTERIOR])
    assert prepared.spec.times == pytest.approx(np.arange(N_TIMES) / 250)
    assert prepared.spec.sfreq == 250
    assert any("assumed sorted folders" in note for note in prepared.notes) == (layout != "ubp")


def test_rows_with_ids_may_come_in_any_order(things, study):
    study.write_ubp(
        things, lambda stored, _: stored.update({k: stored[k][::-1] for k in ("eeg", "img")})
    )
    signals, _ = everything(ThingsEEG2(**options()).test_dataloader())
    assert np.array_equal(signals, averaged(study, 1, "test"))


def test_the_metadata_file_gives_the_order(study, tmp_path):
    expected = averaged(study, 1, "test")
    study.write_images(tmp_path / "set")
    study.write_atm(tmp_path / "set")
    study.ids["test"].reverse()
    study.write_metadata(tmp_path / "set")
    data = ThingsEEG2(**options(root="set"))
    assert np.array_equal(everything(data.test_dataloader())[0], expected[::-1])
    assert "image_metadata.npy" in data.prepare().notes[0]


def test_the_real_metadata_file(samples):
    folder = samples / "things_eeg2"
    images = Eeg2Images(folder, None, folder / "responses")
    ((train,), (test,)) = (images.orders(split).values() for split in ("train", "test"))
    assert (len(train), train[0]) == (16_540, "00001_aardvark/aardvark_01b.jpg")
    assert test == np.load(folder / "sub-01_channel_mean.npz")["images"].tolist()


def test_the_osf_release_is_cropped_and_named(study, tmp_path):
    study.write_images(tmp_path / "set")
    study.write_atm(tmp_path / "set", folder="", times=np.arange(-4, 6) / 100)
    data = ThingsEEG2(**options(root="set", window=(0, 1)))
    assert np.array_equal(
        everything(data.test_dataloader())[0], averaged(study, 1, "test")[..., 4:]
    )
    assert any("not the papers' input" in str(caveat) for caveat in data.prepare().caveats)


@pytest.mark.parametrize("root", ["set", "set/Preprocessed_data_250Hz"])
def test_ubps_image_folders_and_litter(study, tmp_path, root):
    images = tmp_path / "set" / "Image_set"
    study.write_images(images, ("train_images", "test_images"))
    study.write_atm(tmp_path / "set")
    for litter in (".DS_Store", "00001_thing0/._a.png", "__MACOSX/a.png", "00001_thing0/Thumbs.db"):
        (images / "train_images" / litter).parent.mkdir(exist_ok=True)
        (images / "train_images" / litter).write_text("litter")
    assert ThingsEEG2(**options(root=root)).prepare().stages["train"].images == study.ids["train"]


def test_ready_features_need_no_images(study, tmp_path):
    study.write_neurobridge(tmp_path / "set")
    study.write_hyfi_features(tmp_path / "hyfi")
    data = ThingsEEG2(**options(root="set", features="hyfi"))
    assert everything(data.test_dataloader())[1] == pytest.approx(study.features("test"), abs=1e-3)
    assert len(data.prepare().stages["train"].concepts) == 12
    assert any("numbered by position" in note for note in data.prepare().notes)


def test_the_default_root_follows_the_environment(study, tmp_path, monkeypatch):
    study.write_ubp(tmp_path / "elsewhere" / "things-eeg2")
    monkeypatch.setenv("BRAINALIGN_DATA", str(tmp_path / "elsewhere"))
    assert ThingsEEG2(**options()).chosen_subjects() == ([1], [1])


def test_posterior_is_the_papers_17_channels_in_any_recorded_order():
    recorded = sorted(STANDARD_ORDER)
    assert [recorded[i] for i in pick_channels("posterior", recorded, "f")] == list(
        STANDARD_ORDER[-17:]
    )


def test_missing_data_names_the_next_command(cli, tmp_path):
    message = cli.fit_error()
    assert (
        str(tmp_path / "data" / "things-eeg2") in message
        and "brainalign download things-eeg2" in message
    )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--data.subjects=[1,7]", "has no sub-07.\nIt has sub-01, sub-02"),
        ("--data.test_subjects=[3]", "--data.test_subjects"),
        ("--data.channels=[O1,Ozz]", "train.pt has no channel Ozz. Did you mean Oz?"),
        ("--data.channels=postrior", "Did you mean posterior?"),
        ("--data.window=[70,390]", "in seconds"),
        ("--data.features=nowhere.npz", "nowhere.npz does not exist"),
        ("--data.batch_size=1", "at least two images in a batch"),
    ],
)
def test_wrong_options(cli, things, tmp_path, option, message):
    assert message in cli.fit_error(option)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_truncated_file_leaves_no_cache(cli, study, tmp_path, layout):
    study.write_images(tmp_path / "set")
    getattr(study, f"write_{layout}")(tmp_path / "set")
    path = subject_file(tmp_path / "set", "*test*")
    path.write_bytes(path.read_bytes()[:-900])
    message = cli.fit_error("--data.root=set")
    assert str(path) in message and "truncated" in message
    assert not list((tmp_path / "cache").rglob("*.npy"))


def test_nan_samples(cli, things, study):
    study.write_ubp(things, lambda stored, _: stored["eeg"][5, 1, 4].fill(np.nan))
    message = cli.fit_error()
    assert "train.pt has NaN" in message and study.ids["train"][5] in message and "O1" in message
    assert cli.fit("--data.channels=[Oz,O2]").metrics["n_train"] == 36


def test_missing_files(cli, things, study):
    (things / "test_images" / study.ids["test"][2]).unlink()
    assert study.ids["test"][2] in cli.fit_error()
    shutil.rmtree(things / "training_images")
    assert "no folder training_images" in cli.fit_error()
    subject_file(things, "test.pt").unlink()
    assert "sub-01/test.pt" in cli.fit_error()


def test_a_missing_image_never_shifts_rows_without_ids(cli, study, tmp_path):
    study.write_images(tmp_path / "set")
    study.write_atm(tmp_path / "set")
    cli.fit("--data.root=set", name="whole")
    (tmp_path / "set" / "training_images" / study.ids["train"][2]).unlink()
    assert "responses to 36 images and no ids" in cli.fit_error("--data.root=set")


def test_two_copies_are_not_guessed_between(cli, study, tmp_path):
    study.write_atm(tmp_path / "set", folder="a")
    study.write_atm(tmp_path / "set", folder="b")
    assert "several copies" in cli.fit_error("--data.root=set")


def test_overlapping_concepts_are_found_under_other_folder_numbers(cli, tmp_path):
    study = Study()
    study.ids["test"][0] = "00001_thing7/thing7_99s.png"
    study.write_images(tmp_path / "set")
    study.write_ubp(tmp_path / "set")
    assert "training and test concepts overlap: thing7" in cli.fit_error("--data.root=set")


def test_a_test_image_that_copies_a_training_image(cli, things, study):
    shutil.copy(
        things / "training_images" / study.ids["train"][0],
        things / "test_images" / study.ids["test"][0],
    )
    assert "is a copy of the training image" in cli.fit_error()


def test_a_labs_epochs_of_the_same_responses_give_the_same_rows(things, study, tmp_path):
    study.write_epochs(tmp_path / "lab", unit=1)
    as_lab = Recordings(**options(root="lab", whitening="none"))
    for stage in ("train", "test"):
        assert as_lab.identity(stage) == ThingsEEG2(**options()).identity(stage)


def test_leaving_one_subject_out(cli, things):
    metrics = cli.fit("--config=hyfi_loso.yaml", *cli.SMALL[1:], "--data.test_subjects=[2]").metrics
    assert (metrics["data"]["subjects"], metrics["data"]["test_subjects"]) == ([1], [2])
    overlap = "--config=hyfi_loso.yaml", "--data.subjects=[1,2]"
    assert "another to test on" in cli.fit_error(*overlap, name="other")
