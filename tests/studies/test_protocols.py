"""Folds, other sessions, and studies that grow."""

from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from commands import Run, same_results
from fakes import Study

import brainalign

LAB = "--config=recordings.yaml", "--data.root=lab"
LEARN = "--trainer.max_epochs=15", "--model.learning_rate=0.02"


@pytest.mark.slow
def test_folds_test_each_concept_once_and_are_pooled(cli, study):
    study.write_epochs(Path("lab"))
    shown = cli(*cli.study(*LAB, *LEARN, "--folds=3"))
    assert "over 3 folds" in shown and "Pairwise accuracy / MRR" in shown
    found = brainalign.open("study")
    assert found.results["subject"].tolist() == [1, 2] and len(found.runs) == 6
    folds = found.runs[:3]
    tested = np.concatenate([run.scores["gallery"] for run in folds])
    assert sorted(tested) == sorted(study.ids["train"] + study.ids["test"])
    hits = sum(run.metrics["top1"] * run.metrics["n_queries"] for run in folds)
    assert found.results["top1"][0] == pytest.approx(hits / 44)
    assert (found.results["p_value"] < 0.01).all() and len(pd.read_csv("study/folds.csv")) == 6
    assert "above chance in 2 of 2 subjects" in found.report(analyses="none").read_text()
    assert "folds: 3 -> 4" in cli.error(*cli.study(*LAB, *LEARN, "--folds=4"))


def test_folds_that_cannot_be(cli, things):
    assert "folds of its own" in cli.error(*cli.study("--folds=3", "--data.split=GivenSplit"))
    assert "from 2 to" in cli.error(*cli.study("--folds=1"))
    Study().write_epochs(Path("lab"))
    assert "do not make 11 folds" in cli.fit_error(*LAB, "--data.fold=[1,11]")


def write_days(study, later=lambda signals: 5 * signals, images=slice(None)):
    """The same images on two days, without a split."""
    study.write_images(Path("lab"), ("images", "images"))
    for day in 1, 2:
        epochs = study.epochs(day)
        with mne.use_log_level("error"):
            epochs.metadata = epochs.metadata[["image"]]
            if day == 2:
                epochs = epochs.apply_function(later)[images]
            epochs.save(f"lab/sub-01_ses-{day}-epo.fif", overwrite=True)


@pytest.mark.parametrize("whiten_by", ["session", "subject"])
@pytest.mark.parametrize("seen", [False, True])
def test_nothing_of_a_test_session_reaches_the_weights(cli, study, whiten_by, seen):
    words = *LAB, *LEARN, "--data.test_sessions=[2]", f"--data.whiten_by={whiten_by}"
    words += ("--data.allow_seen_images=true",) * seen
    # The second day has another gain, and too few test trials to calibrate it.
    words += ("--data.robust=false",) * (whiten_by == "subject" and not seen)
    write_days(study)
    run = cli.fit(*words)
    assert run.metrics["pairwise"] > 0.8 and run.metrics["zero_shot"] != seen
    assert ("not zero-shot" in run.output) == seen
    assert run.metrics["n_train"] + run.metrics["n_queries"] == (88 if seen else 44)
    assert "does not repeat" not in cli("evaluate", "run")
    rng = np.random.default_rng(0)
    write_days(study, lambda signals: rng.normal(0, 1e-5, signals.shape))
    other = cli.fit(*words, name="other")
    assert other.same_weights(run) and other.metrics["pairwise"] < 0.75


@pytest.mark.slow
def test_seen_images_are_marked_wherever_the_figure_goes(cli, study):
    write_days(study)
    seen = *LAB, "--data.test_sessions=[2]", "--data.allow_seen_images=true"
    shown, run = cli(*cli.study(*seen)), brainalign.open("study").runs[0]
    written = (
        Path("study", name).read_text() for name in ("results.csv", "summary.md", "summary.tex")
    )
    pages = (each.report(analyses="none").read_text() for each in (run, brainalign.open("study")))
    others = repr(run), str(run.scores["caveats"]), cli("evaluate", run.path)
    assert all("not zero-shot" in text for text in (shown, *written, *pages, *others))


def test_sessions_that_cannot_be(cli, study):
    write_days(study)
    assert "has no ses-03" in cli.fit_error(*LAB, "--data.test_sessions=[3]")
    assert "no session to train on" in cli.fit_error(*LAB, "--data.test_sessions=[1,2]")
    assert "needs --data.test_sessions" in cli.fit_error(*LAB, "--data.allow_seen_images=true")
    seen = "--data.allow_seen_images=true", "--data.test_sessions=[2]"
    run = cli.fit(*LAB, *seen)
    # Those very trials were trained on.
    again = "test", "-c=run/config.yaml", f"--ckpt_path={run.last}", "--data.test_sessions=[1]"
    assert "overlap" in cli.error(*again)


def test_images_that_only_the_test_session_shows_are_all_tested(cli, study):
    study.write_images(Path("lab"), ("images", "images"))
    with mne.use_log_level("error"):
        for day, split in (1, "train"), (2, "test"):
            epochs = study.epochs(1)[f"split == '{split}'"]
            epochs.metadata = epochs.metadata[["image"]]
            epochs.save(f"lab/sub-01_ses-{day}-epo.fif")
    metrics = cli.fit(*LAB, "--data.test_sessions=[2]").metrics
    assert (metrics["n_train"], metrics["n_queries"]) == (36, 8)


@pytest.mark.slow
def test_a_study_grown_in_steps_equals_one_made_whole(cli, things):
    small, large = "model.learning_rate: [0.01]", "model.learning_rate: [0.01, 0.02]"
    cli(*cli.study("--seeds=[0,1]", grid=large, name="whole"))
    cli(*cli.study("--seeds=[1]", "--data.subjects=[2]", grid=small))
    first = Run(next(Path("study").glob("runs/*/*/seed-1")), "")
    written = first.last.stat().st_mtime_ns
    cli(*cli.study("--seeds=[0,1]", grid=large))
    assert same_results("study", "whole") and first.last.stat().st_mtime_ns == written
    for name in "summary.md", "comparisons.csv", "study.json":
        assert Path("study", name).read_bytes() == Path("whole", name).read_bytes()
    assert "may only gain" in cli.error(*cli.study("--seeds=[0]", grid=large))
    assert "may only gain" in cli.error(*cli.study("--seeds=[0,1]", grid=small))


@pytest.mark.slow
def test_a_variant_keeps_its_runs_wherever_it_moves_in_the_grid(cli, things):
    cli(*cli.study("--data.subjects=[1]"))
    cli(*cli.study("--data.subjects=[1]", grid="method: {new: {config: euclidean.yaml}, old: {}}"))
    results = brainalign.open("study").results.set_index("method")["run"]
    assert results.to_dict() == {
        "new": "runs/002_new/sub-01/seed-0",
        "old": "runs/001/sub-01/seed-0",
    }
    changed = "method: {new: {config: hyperbolic.yaml}, old: {}}"
    assert "another configuration" in cli.error(*cli.study("--data.subjects=[1]", grid=changed))
