"""Runs and studies from Python."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from commands import INTERRUPTIBLE, PLUGIN, Run, assert_reproduces, held_out_epochs, interrupted
from fakes import Interrupt, TinyBackbone
from lightning.pytorch.callbacks import EarlyStopping

import brainalign
from brainalign.augmentations import GaussianBlur
from brainalign.config.layers import ConfigLayers
from brainalign.encoders import EEGProject
from brainalign.geometries import Lorentz
from brainalign.registry import plugins
from brainalign.studies.folder import StudyFolder
from brainalign.studies.plan import Plan

SMALL = (
    "hyfi.yaml",
    {"data.backbone": TinyBackbone, "data.batch_size": 16},
    {"trainer": {"max_epochs": 2, "accelerator": "cpu"}},
)
STOPPABLE = *SMALL, {"trainer.callbacks": Interrupt, "trainer.max_epochs": 5}


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr("brainalign.registry._plugins", plugins())


def same(run, other):
    arrays = np.load(other.path / "scores.npz")
    alike = all(run.scores[name].tobytes() == arrays[name].tobytes() for name in arrays)
    return alike and run.metrics == other.metrics and Run(run.path, "").same_weights(other)


def test_python_and_the_command_line_give_the_same_run(cli, things):
    typed = cli.fit(
        "--model.geometry.curvature=2", "--data.subjects=[1,2]", "--data.window=[0,0.02]"
    )
    options = {
        "model.geometry": Lorentz(2.0, loss_curvature=0.07),
        "model.encoder": partial(EEGProject, dropout=0.3),
        "data": {"subjects": np.array([1, 2]), "window": (0, 0.02), "root": things},
        "data.views.perceptual": GaussianBlur,
    }
    run = brainalign.fit(*SMALL, options)
    assert same(run, typed) and run.path.parent == Path("runs").resolve()
    assert run.config == brainalign.open(typed.path).config
    assert same(brainalign.fit(run.config), typed)
    assert f"MRR {run.metrics['mrr']:.3f}" in cli("evaluate", run.path)
    assert brainalign.open(typed.path).evaluate()["mrr"] == run.metrics["mrr"]


def test_python_resumes_the_command_lines_folder(cli, things, monkeypatch, capsys):
    unbroken = cli.fit(*INTERRUPTIBLE, name="unbroken")
    interrupted(cli, monkeypatch)
    with pytest.raises(brainalign.UserError, match="has not finished"):
        brainalign.open("run")
    assert same(brainalign.fit(*STOPPABLE, run_dir="run"), unbroken)
    assert "Resuming" in capsys.readouterr().out


def test_the_command_line_resumes_pythons_folder(cli, things, monkeypatch):
    unbroken = brainalign.fit(*STOPPABLE)
    handler = signal.getsignal(signal.SIGINT)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Interrupt, "epoch", 3)
        brainalign.fit(*STOPPABLE, run_dir=Path("run"))
    assert signal.getsignal(signal.SIGINT) is handler
    resumed = cli.fit(*INTERRUPTIBLE)
    assert "Resuming" in resumed.output and same(unbroken, resumed)


def test_a_run_leaves_torchs_settings_as_they_were(things):
    brainalign.fit(*SMALL, {"trainer.deterministic": True})
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_run_is_a_value_that_shows_as_a_table(things, study):
    run = brainalign.fit(*SMALL, {"data.subjects": [1, 2], "trainer.limit_test_batches": 1})
    assert pickle.loads(pickle.dumps(run)) == run == brainalign.open(run)
    for shown in repr(run), run._repr_html_():
        assert f"{100 * run.metrics['by_subject']['sub-02']['top1']:.1f}" in shown
    tuned = brainalign.fit(*SMALL, {"init_from": run, "data.subjects": [1, 2]})
    assert "Caveat: Training started from" in repr(tuned)
    table = run.decoder().rank(
        held_out_epochs(study, unit=1), things / "test_images", 99, average_by="image", subject=1
    )
    assert_reproduces(table, run.scores)


def test_epochs_in_memory_are_as_their_files(cli, study):
    study.write_images(root := Path("lab"), ("images", "images"))
    epochs = {f"0{subject}": study.epochs(subject) for subject in (1, 2)}
    for label, trials in epochs.items():
        trials.save(root / f"sub-{label}-epo.fif", fmt="double", verbose="error")
        trials.metadata["image"] = trials.metadata["image"].map(Path)
    chosen = {"data.subjects": [2], "data.channels": ["Fz", "Oz"]}
    typed = cli.fit(
        "--config=recordings.yaml",
        "--data.root=lab",
        "--data.subjects=[2]",
        "--data.channels=[Fz,Oz]",
    )
    fit = partial(brainalign.fit, *SMALL, chosen, {"data.images": root}, run_dir="memory")
    run = fit(epochs=epochs)
    assert np.array_equal(run.scores["scores"], np.load(typed.path / "scores.npz")["scores"])
    assert isinstance(epochs["01"].metadata["image"].iloc[0], Path)
    assert f"MRR {run.metrics['mrr']:.3f}" in cli("evaluate", "memory")

    shutil.rmtree("cache")
    assert fit(epochs=epochs).metrics == run.metrics
    epochs["02"].apply_function(lambda signal: -signal)
    with pytest.raises(brainalign.UserError, match="out of date"):
        fit(epochs=epochs)


@pytest.mark.parametrize(
    ("layers", "keywords", "message"),
    [
        ([{"data.bach_size": 3}], {}, "Did you mean batch_size"),
        ([{"data": {"bach_size": 3}}], {}, "Did you mean batch_size"),
        ([{"trainer.callbacks": [EarlyStopping("train_loss")]}], {}, "Give a class"),
        ([{"model.encoder": lambda spec: None}], {}, "Give a class"),
        ([{"model.encoder": torch.nn.Linear}], {}, "to be a subclass of Encoder"),
        ([{"model.encoder.dict_kwargs": {"dropot": 0}}], {}, "dropot"),
        ([["demo.yaml"]], {}, "not a list"),
        (["hyfi_table3.yaml"], {}, "is a grid"),
        ([{"data": {"split_seed": 1}}], {}, "no concepts are drawn"),
        ([], {"epochs": {"01": np.zeros(3)}}, "must be mne.Epochs"),
        ([], {"epochs": {"../1": None}}, "only letters and digits"),
        ([], {"epochs": {"01": None, 1: None}}, "each subject once"),
        ([], {"epochs": {}}, "each subject once"),
    ],
)
def test_mistakes(things, layers, keywords, message):
    with pytest.raises(brainalign.UserError, match=message):
        brainalign.fit(*SMALL, *layers, **keywords)
    assert not Path("runs").exists()


def test_epochs_never_stand_in_for_a_named_root(things, study):
    with pytest.raises(brainalign.UserError, match="both name the data"):
        brainalign.fit(*SMALL, {"data.root": things}, epochs=study.epochs(1))


def test_epochs_in_memory_keep_a_grid(study):
    study.write_images(Path(), ("images", "images"))
    grid, epochs = {"grid": {"model.learning_rate": [0.01, 0.02]}}, study.epochs(1)
    results = brainalign.study(*SMALL, grid, epochs=epochs).results
    assert results["model.learning_rate"].tolist() == [0.01, 0.02]
    with pytest.raises(brainalign.UserError, match="is a grid"):
        brainalign.fit(*SMALL, grid, epochs=epochs)


def scaled_encoder(factor):
    class Scaled(EEGProject):
        def forward(self, signals, subjects):
            return factor * super().forward(signals, subjects)

    return Scaled


def test_a_class_without_a_file_is_known_by_its_code(things):
    first = brainalign.fit(*SMALL, {"model.encoder": scaled_encoder(2)}, run_dir="run")
    assert brainalign.fit(*SMALL, {"model.encoder": scaled_encoder(2)}, run_dir="run") == first
    with pytest.raises(brainalign.UserError, match="the code of Scaled has changed"):
        brainalign.fit(*SMALL, {"model.encoder": scaled_encoder(3)}, run_dir="run")


def test_a_study(cli, things):
    grid = {"grid": {"model.encoder": [EEGProject, scaled_encoder(2)]}}
    study = brainalign.study(*SMALL, grid, seeds=range(2), devices=2)
    pd.testing.assert_frame_equal(study.results, pd.read_csv(study.path / "results.csv"))
    assert study.results["model.encoder"].tolist() == ["EEGProject"] * 4 + ["Scaled"] * 4
    assert same(study.runs[3], cli.fit("--data.subjects=[2]", "--seed_everything=1"))
    means = study.results.groupby("model.encoder")["top1"].mean()
    assert study.summary["top1_mean"].tolist() == pytest.approx(means.tolist())
    assert brainalign.open(study.path) == study and "<td>Scaled" in study._repr_html_()


def test_the_command_line_goes_on_with_pythons_study(cli, things):
    study = brainalign.study(*SMALL, study_dir="study")
    before = study.results
    (study.runs[1].path / "metrics.json").unlink()
    cli(*cli.study())
    pd.testing.assert_frame_equal(study.results, before)


def test_workers_get_plain_data(things):
    plan = Plan(StudyFolder("study"), ConfigLayers([*SMALL, "hyfi_table3.yaml"]), [0, 1], None)
    assert len(plan.runs) == 16
    sent = [[job.options, job.shared.setup.as_plain] for job in plan.jobs]
    assert json.loads(json.dumps(sent)) == sent


CELLS = [
    "import brainalign, fakes\nFACTOR = 2\n"
    "small = 'hyfi.yaml', {'data.backbone': fakes.TinyBackbone, 'trainer.max_epochs': 2}",
    PLUGIN.format(name="InCell").replace("return self", "return FACTOR * self"),
    PLUGIN.format(name="InCell").replace("return self", "return FACTOR * self"),
    "run = brainalign.fit(*small, {'model.encoder': InCell}, run_dir='run')\nrun",
    "study = brainalign.study(*small, {'model.encoder': 'InCell'}, devices=2)\n"
    "assert study.runs[0].metrics == run.metrics\nstudy",
    "FACTOR = 3\ntry:\n    brainalign.fit(*small, {'model.encoder': InCell}, run_dir='run')\n"
    "except brainalign.UserError as error:\n    print(error)",
]


@pytest.mark.slow
def test_in_a_notebook(things, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    nbclient.execute(notebook, cwd=".")
    run, study, changed = (cell.outputs[-1] for cell in notebook.cells[3:])
    assert "<table>" in run.data["text/html"] and "sub-02" in study.data["text/html"]
    assert "the code of InCell has changed" in changed.text


@pytest.mark.slow
def test_in_a_script_without_a_main_guard(things, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    Path("script.py").write_text("\n".join(CELLS))
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.returncode == 0 and "the code of InCell has changed" in done.stdout, done.stderr
