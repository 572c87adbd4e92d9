"""What would leak is refused, and a caveat goes wherever its figure goes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import held_out_epochs
from fakes import Study, TinyBackbone
from PIL import Image

import brainalign
from brainalign._utils.sketches import sketches_of
from brainalign.data.copies import find_copies

LOSO = "--config=hyfi_loso.yaml", "--data.backbone=TinyBackbone", "--trainer.max_epochs=1"


@pytest.fixture
def three():
    study, root = Study(subjects=(1, 2, 3)), Path("data/things-eeg2")
    study.write_images(root)
    study.write_ubp(root)
    return root


def test_the_left_out_subject_must_be_new_to_the_starting_weights(cli, three):
    cli.fit("--data.subjects=[1]", name="first")
    cli.fit("--data.subjects=[2]", "--init_from=first", name="second")
    for source in "first", "second":
        assert "trained on sub-01, who is to be left out" in cli.fit_error(
            *LOSO, f"--init_from={source}"
        )
    assert "who is to be left out" in cli.error(*cli.study(*LOSO, "--init_from=second"))
    assert not Path("run").exists() and not Path("study/runs").exists()

    run = cli.fit(*LOSO, "--init_from=second", "--data.test_subjects=[3]")
    assert run.metrics["caveats"] == [
        "Training started from weights that had been trained on sub-01, sub-02 of ThingsEEG2."
    ]
    run = cli.fit(
        "--data.subjects=[3]", "--data.test_subjects=[1]", "--init_from=second", name="across"
    )
    assert "responses of sub-01, who is not unseen" in run.metrics["caveats"][1]


def test_also_under_another_label(cli, three):
    cli.fit("--data.subjects=[1]", name="first")
    (folder,) = three.glob("*/sub-01")
    folder.rename(folder.with_name("sub-07"))
    message = cli.fit_error(*LOSO, "--init_from=first", "--data.test_subjects=[7]")
    assert "trained on sub-07, who is to be left out" in message


def test_a_label_in_another_data_set_is_another_person(cli, three, study):
    cli.fit("--data.channels=null", name="first")
    study.write_epochs(Path("data/recordings"))
    run = cli.fit(*LOSO, "--config=recordings.yaml", "--init_from=first")
    assert run.metrics["data"]["test_subjects"] == [1] and len(run.metrics["caveats"]) == 1


def test_concepts_that_chose_the_starting_weights_are_not_tested(cli, things):
    first = cli.fit("--data.val_fraction=0.2", "--select_by=val_loss", name="first")
    other = Study(n_test=2)
    concepts = first.checkpoint["brainalign"]["validated_concepts"]
    other.ids = {
        "train": [image.replace("thing", "new") for image in other.ids["train"]],
        "test": [f"00001_{concept}/new.png" for concept in concepts],
    }
    other.write_images(Path("other"))
    other.write_ubp(Path("other"))
    assert "concepts overlap" in cli.fit_error("--init_from=first", "--data.root=other")


def pictures(things, study, split):
    return [
        things / f"{split}_images".replace("train_", "training_") / image
        for image in study.ids[split]
    ]


def test_every_test_picture_with_the_pixels_of_a_training_one_is_listed(
    cli, things, study, monkeypatch
):
    trained, tested = pictures(things, study, "train"), pictures(things, study, "test")
    shutil.copy(trained[0], tested[0])
    Image.open(trained[4]).save(tested[1], "BMP")
    Image.open(trained[9]).convert("RGBA").save(tested[5])
    # As in half precision, a feature depends a little on its batch.
    tap = TinyBackbone.tap
    monkeypatch.setattr(TinyBackbone, "tap", lambda *a: [own + 1e-3 * len(own) for own in tap(*a)])
    monkeypatch.setattr("brainalign.vision.extraction.IMAGES_PER_SHARD", 5)
    message = cli.fit_error()
    assert message.count("is a copy") == 3
    for test, train in (0, 0), (1, 4), (5, 9):
        assert (
            f"{study.ids['test'][test]} is a copy of the training image {study.ids['train'][train]}"
            in message
        )


def test_and_every_one_with_its_features(cli):
    study = Study(n_test=20)
    study.write_ubp(Path("data/things-eeg2"))
    stored = dict(np.load(study.write_npz("f.npz")))
    stored["gaussian_blur_31"][:20] = stored["gaussian_blur_31"][20:40].astype(np.float16)
    np.savez("f.npz", **stored)
    message = cli.fit_error("--data.features=f.npz")
    assert all(f"{image} is a copy" in message for image in study.ids["test"])


@pytest.mark.parametrize("width", [1, 2, 8, 512])
def test_pictures_that_are_only_alike_pass(width):
    rng = np.random.default_rng(width)
    train, test = (100 + rng.normal(size=(count, width)).astype("f4") for count in (2000, 300))
    test[np.isin(test[:, 0], train[:, 0]), 0] += 1e-3 * np.pi
    categories = rng.normal(size=(5, 16)).astype("f4")
    test[7] = train[11]
    found = find_copies(
        {"view": sketches_of(train), "category": sketches_of(categories[np.arange(2000) % 5])},
        {"view": sketches_of(test), "category": sketches_of(categories[np.arange(300) % 5])},
    )
    assert {(row, column) for row, column in found if (test[row] != train[column]).any()} == set()
    assert (7, 11) in found


@pytest.mark.parametrize("rounding", [0, 1e-3])
def test_nor_may_the_starting_weights_have_met_the_picture(
    cli, things, study, monkeypatch, rounding
):
    cli.fit(name="first")
    # Another machine has another cache, and rounds otherwise.
    tap = TinyBackbone.tap
    monkeypatch.setattr(TinyBackbone, "tap", lambda *a: [own + rounding for own in tap(*a)])
    monkeypatch.setenv("BRAINALIGN_CACHE", str(Path("other_cache").resolve()))
    other = Study()
    other.ids["train"] = [image.replace("thing", "new") for image in other.ids["train"]]
    other.write_images(Path("other"))
    other.write_ubp(Path("other"))
    copy = Path("other/test_images", other.ids["test"][2])
    Image.open(pictures(things, study, "train")[3]).save(copy, compress_level=0)
    message = cli.fit_error("--init_from=first", "--data.root=other")
    assert f"under whatever name: {other.ids['test'][2]}." in message


def test_a_stored_run_whose_test_set_leaks_opens_with_a_caveat(cli, things, study):
    cli.fit()
    shutil.copy(pictures(things, study, "train")[0], pictures(things, study, "test")[0])
    shutil.copy(pictures(things, study, "test")[1], pictures(things, study, "train")[0])
    shutil.copy(pictures(things, study, "test")[2], pictures(things, study, "test")[0])
    assert "Caveat: The result is not zero-shot: 1 test image(s)" in cli.not_repeated("run")


def test_a_caveat_travels_with_its_figure(cli, monkeypatch):
    monkeypatch.setattr("brainalign.report.writing._DOTS_PER_INCH", 10)
    monkeypatch.setattr("brainalign.report.contents.Choices.wants", lambda *_: False)
    study, root, caveat = Study(), Path("data/things-eeg2"), "whitened with test data too"
    study.write_atm(root, times=np.arange(-2, 8) / 100)
    study.write_images(root)
    run = cli.fit()
    assert [caveat in each for each in run.metrics["caveats"]] == [True]
    assert np.load(run.path / "scores.npz")["caveats"].tolist() == run.metrics["caveats"]
    stored = "--config=run/config.yaml", "--run_dir=run"
    for said in (
        cli.fit().output,
        cli("evaluate", "run"),
        cli("test", *stored),
        cli("predict", *stored),
    ):
        assert f"Caveat: {run.metrics['caveats'][0]}" in said
    assert caveat in cli(*cli.study(grid="name: {a: {}, b: {}}"))
    for folder in "run", "study":
        cli("report", folder)
        assert caveat in Path(folder, "report.html").read_text()
    for name in "summary.md", "summary.tex":
        assert Path("study", name).read_text().count(caveat) == 5
    for name in "results.csv", "comparisons.csv":
        assert pd.read_csv(f"study/{name}")["caveats"].str.contains(caveat).all()

    epochs = held_out_epochs(study, unit=1).resample(100, verbose="error")
    epochs = type(epochs)(
        np.zeros((2, len(epochs.ch_names), 10)) + np.arange(10), epochs.info, verbose="error"
    )
    table = brainalign.load("run").rank(epochs, root / "test_images", preprocessed=True)
    assert caveat in table.attrs["notes"][0]
    assert (
        f"In pre-training: {run.metrics['caveats'][0]}"
        in cli.fit("--init_from=run", name="tuned").output
    )


def test_a_studys_tables_say_which_runs_a_caveat_is_about(cli, things):
    few = "{trainer.limit_test_batches: 1, data.batch_size: 4}"
    said = cli(*cli.study(grid=f"name: {{all: {{}}, few: {few}}}"))
    assert "Caveat (few): Only the first 4 of the 8 queries were scored." in said
    assert pd.read_csv("study/results.csv")["caveats"].isna().tolist() == [True, True, False, False]


def test_the_list_is_empty_only_if_there_is_nothing_to_say(cli, things):
    assert cli.fit().metrics["caveats"] == []
    small = "--config=demo.yaml", "--data.train_concepts=8", "--data.test_concepts=4"
    run = cli.fit(*small, "--config=calibrated.yaml", name="marked")
    assert [
        word in json.dumps(run.metrics["caveats"]) for word in ("simulated", "transductive")
    ] == [True] * 2
