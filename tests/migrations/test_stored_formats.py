"""What each released format stored still opens. The folders in `data` are never edited.

Their runs are on `Study()`, with their paths made relative.
"""

import json
import shutil
from pathlib import Path

import continuous
import labs
import mne
import numpy as np
import pandas as pd
import pytest
from commands import Run, assert_reproduces
from fakes import options
from lightning import Trainer

import brainalign
from brainalign.caveats import from_records
from brainalign.data import ThingsEEG2
from brainalign.migrations.caveats import records_of
from brainalign.registry import from_recipe

DATA = Path(__file__).parents[1] / "data"
LAB = (
    *("--config=hyfi.yaml", "--config=recordings.yaml", "--data.features=features.npz"),
    *("--data.whitening=none", "--data.batch_size=16", "--trainer.accelerator=cpu"),
)
INTERRUPTED = (
    *("--plugins=fakes", "--trainer.callbacks=fakes.Mishap", "--data.val_fraction=0.25"),
    *("--select_by=val_loss", "--model.learning_rate=0.2", "--trainer.max_epochs=4"),
)


@pytest.fixture(autouse=True)
def _their_data(study, things):
    study.write_npz("features.npz")
    study.write_epochs(Path("data/recordings"), unit=1)


@pytest.mark.parametrize(
    "stored",
    [
        "study_format_1/runs/001/sub-01/seed-0",
        "run_format_1/interrupted_study/runs/001/sub-01/seed-0",
        "run_format_2",
        "run_format_3",
        "run_format_4",
    ],
)
def test_a_finished_run(cli, stored):
    run = Run(shutil.copytree(DATA / stored, Path("run")), "")
    figure, own = f"MRR {run.metrics['mrr']:.3f}", ("--config=run/config.yaml", "--run_dir=run")
    said = cli("evaluate", "run")
    assert figure in said and len(said.splitlines()) == 2
    cli("predict", *own)
    expected = np.load("run/scores.npz")["scores"]
    assert np.load("run/predictions.npz")["scores"] == pytest.approx(expected, abs=1e-5)
    assert "already finished" in cli("fit", *own)
    cli("fit", own[0], "--run_dir=again")


def test_the_first_study(cli):
    shutil.copytree(DATA / "study_format_1", "study")
    plan = "study", "--config=hyfi.yaml", "--data.subjects=[1]", "--study_dir=study"
    assert "1 runs, of which 1 have finished" in cli(*plan, "--dry_run")
    cli(*plan, "--data.features=features.npz", "--trainer.max_epochs=3", "--trainer.logger=false")
    assert pd.read_csv("study/results.csv")["top5"].tolist() == [0.375]


def test_an_interrupted_study_is_finished_in_its_new_place(cli):
    shutil.copytree(DATA / "run_format_1/interrupted_study", "study")
    best = Path("study/runs/001/sub-02/seed-0/checkpoints/best.ckpt")
    before = best.read_bytes()
    cli("study", *LAB, *INTERRUPTED, "--study_dir=study")
    assert pd.read_csv("study/results.csv")["top1"].notna().all()
    said = best.parents[1].joinpath("log.txt").read_text()
    assert "Resuming from" in said and "Warning" not in said
    # Its second epoch had the lowest validation loss, and stays the one that is tested.
    losses = pd.concat(map(pd.read_csv, sorted(best.parents[1].glob("logs/*/metrics.csv"))))[
        "val_loss"
    ]
    assert losses.dropna().argmin() == 1 and best.read_bytes() == before


def test_options_that_were_ignored_stay_so(cli):
    """It has a baseline that was not applied, and a view that nothing reads."""
    run = Run(shutil.copytree(DATA / "run_format_1/ignored_options", Path("run")), "")
    said = cli("evaluate", "run")
    assert f"MRR {run.metrics['mrr']:.3f}" in said and len(said.splitlines()) == 2
    own = "--config=run/config.yaml", "--run_dir=run"
    assert "data.baseline: None -> " in cli.error("test", *own)
    assert cli("test", *own, "--data.baseline=auto") == said


def test_the_first_formats_notes_become_caveats(cli):
    run = Run(shutil.copytree(DATA / "study_format_1/runs/001/sub-01/seed-0", Path("run")), "")
    metrics = run.metrics
    metrics["data"]["notes"] = ["Event codes follow a list.", "Only 2 of the 4 sessions are there."]
    Path("run/metrics.json").write_text(json.dumps(metrics))
    assert cli("evaluate", "run").splitlines()[2:] == [
        "  Caveat: Only 2 of the 4 sessions are there."
    ]


@pytest.mark.parametrize("stored", ["study_format_1/runs/001/sub-01/seed-0", "checkpoint_format_2"])
def test_a_trainer_made_in_python_reads_them_too(stored):
    path = DATA / stored / "checkpoints/last.ckpt"
    model = brainalign.load_model(path)
    views = from_recipe(model.record["data"]["options"]["views"])
    channels = list(model.spec.channels)
    data = ThingsEEG2(**options(features="features.npz", channels=channels, views=views))
    Trainer(accelerator="cpu", logger=False).test(model, datamodule=data, ckpt_path=path)
    assert model.scores.numpy() == pytest.approx(
        np.load(DATA / stored / "scores.npz")["scores"], abs=1e-5
    )


def test_continuous_recordings_are_read_as_they_were(cli, study):
    """Two tasks in two sessions, pooled and unfiltered, with an EOG channel among the EEG."""
    for session, keep in (1, slice(60)), (2, slice(60, None)):
        raw, table = continuous.recording(study, keep=keep, first_samp=20)
        raw.rename_channels({"Fz": "EOG"})
        continuous.save(
            raw, table, path := Path(f"lab/sub-01_ses-{session}_task-t{session}_raw.fif")
        )
    run = Run(shutil.copytree(DATA / "run_format_1/continuous", Path("run")), "")
    said, own = cli("evaluate", "run"), ("--config=run/config.yaml", "--run_dir=run")
    assert f"MRR {run.metrics['mrr']:.3f}" in said and len(said.splitlines()) == 2
    cli("predict", *own)
    stored = np.load("run/scores.npz")
    assert np.load("run/predictions.npz")["scores"] == pytest.approx(stored["scores"], abs=1e-4)
    assert "already finished" in cli("fit", *own)
    assert "data.filter: None -> auto" in cli.error("fit", *own, "--data.filter=auto")
    assert "data.filter: None -> auto" in cli.error("test", *own, "--data.filter=auto")

    raw, table = continuous.recording(study)
    epochs = labs.cut(raw.rename_channels({"Fz": "EOG"}), table[table["split"] == "test"])
    epochs.save(path := path.with_name("sub-01_ses-2-epo.fif"), fmt="double")
    decoder = brainalign.load("run")
    assert_reproduces(decoder.rank(path, "features.npz", 99, average_by="image"), stored)
    assert "an unnamed person" in decoder.rank(epochs, "features.npz").attrs["notes"][-1]


def test_a_trainer_needs_one_of_our_data_modules():
    model = brainalign.load_model(DATA / "run_format_2/checkpoints/last.ckpt")
    with pytest.raises(brainalign.UserError, match="datamodule=data"):
        Trainer(accelerator="cpu", logger=False).fit(model, [0])


@pytest.mark.parametrize("method", ["gradient", "encoding"])
def test_all_that_release_0_3_0_stored_gives_the_same_rankings(cli, study, method):
    shutil.copytree(DATA / "release_0.3.0" / method, method)
    study.write_epochs(Path("data/recordings"))
    features = dict(np.load("features.npz"))
    np.savez("features.npz", **features, original=features["fovea_blur_51"])
    run, stored_study = (brainalign.open(Path(method, name)) for name in ("run", "study"))
    for stored, subject in (run, 1), (stored_study.runs[0], 2):
        again = stored.evaluate()
        assert [again[name] for name in ("mrr", "val_mrr")] == pytest.approx(
            [stored.metrics[name] for name in ("mrr", "val_mrr")]
        )
        epochs = mne.read_epochs(f"data/recordings/sub-0{subject}-epo.fif")["split == 'test'"]
        table = stored.decoder().rank(epochs, "features.npz", 99, average_by="image")
        gallery, queries, scores = map(stored.scores.get, ("gallery", "queries", "scores"))
        rankings = table[table["image"].isin(gallery)].groupby("epoch")["image"].agg(list)
        for query, row in zip(queries, scores, strict=True):
            assert rankings[f"images/{query}"] == gallery[row.argsort()[::-1]].tolist()

    decoder = brainalign.load(f"{method}/export.pt", calibration=f"{method}/calibration.json")
    ranked = decoder.rank(study.epochs(3)[:5], "features.npz", subject=3)
    expected = pd.read_csv(f"{method}/ranked.csv")
    assert ranked["image"].tolist() == expected["image"].tolist()
    assert ranked["score"].tolist() == pytest.approx(expected["score"].tolist(), abs=1e-4)

    assert "already finished" in cli(
        "fit", f"--config={run.path}/config.yaml", f"--run_dir={run.path}"
    )
    repeated = brainalign.fit(run.config)
    # A new encoding model is calibrated otherwise, which scales its scores.
    if method == "gradient":
        assert repeated.scores["scores"] == pytest.approx(run.scores["scores"], abs=1e-3)
    else:
        assert run.decoder().probabilities == {} and repeated.metrics["mrr"] == run.metrics["mrr"]
    assert brainalign.ensemble(run, repeated).metrics["mrr"] == run.metrics["mrr"]
    top1 = stored_study.results["top1"][0]
    config = stored_study.runs[0].config
    grown = brainalign.study(config, seeds=[0, 1], study_dir=stored_study.path).results
    assert grown["top1"][0] == top1 and grown["val_top1"].notna().tolist() == [True, True]


def test_released_sentences_become_codes():
    sentences = [
        "In pre-training: Only 3 of the data set's 4 sessions are there.",
        "Training started from weights that had been trained on sub-01 of ThingsEEG2.",
        "Something {else}.",
    ]
    caveats = from_records(records_of(sentences))
    assert [caveat.code for caveat in caveats] == ["in_pre_training", "pre_trained", "other"]
    assert list(map(str, caveats)) == sentences
