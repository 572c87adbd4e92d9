"""Finished work is refused once what it rests on has changed, and not when that has only moved."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import INTERRUPTIBLE, PLUGIN, interrupted, scores
from fakes import TinyBackbone
from PIL import Image

from brainalign import registry
from brainalign.config.plugin_code import code_digests
from brainalign.data import cache
from brainalign.studies import driver as study_driver

IDENTICAL = "name: {a: {}, b: {}}"


def negate(wanted):
    return lambda stored, split: stored.update(eeg=stored["eeg"] * (-1 if split == wanted else 1))


def repaint(folder):
    Image.new("RGB", (16, 16), "white").save(min(folder.rglob("*.png")))


CHANGES = {
    "training data have changed (responses)": lambda study, root: study.write_ubp(
        root, negate("train")
    ),
    "test data have changed (responses)": lambda study, root: study.write_ubp(root, negate("test")),
    "training data have changed (features)": lambda _, root: repaint(root / "training_images"),
    "test data have changed (features)": lambda _, root: repaint(root / "test_images"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_fit_and_study_name_what_has_changed(cli, things, study, change):
    run = cli.fit()
    cli(*cli.study(grid=IDENTICAL))
    shutil.rmtree("study/runs/002_b")
    before = run.metrics, Path("study/summary.md").read_text()
    CHANGES[change](study, things)
    for message in cli.fit_error(), cli.error(*cli.study(grid=IDENTICAL)):
        assert f"is out of date: the {change}." in message
    assert not Path("study/runs/002_b").exists()
    assert (run.metrics, Path("study/summary.md").read_text()) == before


def test_ready_features_of_the_validation_images_count_too(cli, things, study):
    words = "--data.features=f.npz", "--data.val_fraction=0.25", "--select_by=val_loss"
    stored = dict(np.load(study.write_npz("f.npz")))
    held_out = cli.fit(*words).checkpoint["brainalign"]["validated_concepts"][0]
    stored["fovea_blur_51"][[f"_{held_out}/" in name for name in stored["images"]]] *= -1
    np.savez("f.npz", **stored)
    assert "out of date: the validation data have changed (features)." in cli.fit_error(*words)


def test_data_that_change_during_a_study_are_not_pooled(cli, things, study, monkeypatch):
    start = study_driver.in_workers

    def changing(*arguments):
        study.write_ubp(things, negate("train"))
        return start(*arguments)

    monkeypatch.setattr(study_driver, "in_workers", changing)
    assert "While the study was running, the training data" in cli.error(*cli.study())
    assert pd.read_csv("study/results.csv")["top1"].isna().all()


def test_a_report_does_not_compare_runs_from_before_and_after(cli, things, study):
    cli(*cli.study(grid=IDENTICAL, name="after"))
    study.write_ubp(things, negate("train"))
    cli(*cli.study(grid=IDENTICAL))
    shutil.copytree("after/runs/002_b", "study/runs/002_b", dirs_exist_ok=True)
    assert "cannot be compared" in cli.error("report", "study")


def test_moved_data_are_the_same_data(cli, things, study, monkeypatch):
    features = f"--data.features={study.write_npz('f.npz')}"
    best = "--data.val_fraction=0.3", "--select_by=val_loss", "--model.learning_rate=0"
    interrupted(cli, monkeypatch, features, *best)
    Path("run").rename("best")
    unbroken = cli.fit(*INTERRUPTIBLE, features, name="unbroken")
    cli(*cli.study(features))
    interrupted(cli, monkeypatch, features)
    moved = (
        f"--data.root={things.rename('moved')}",
        f"--data.features={Path('f.npz').rename('g.npz')}",
    )
    assert "already finished" in cli.fit(*INTERRUPTIBLE, *moved, name="unbroken").output
    cli.fit(*INTERRUPTIBLE, *moved, *best, name="best")
    assert "does not repeat" not in cli("evaluate", "best")
    assert "Study folder" in cli(*cli.study(*moved))
    assert np.array_equal(scores(cli.fit(*INTERRUPTIBLE, *moved)), scores(unbroken))
    assert "Caveat" not in cli("evaluate", "run") + cli(
        "test", "-c", "run/config.yaml", "--run_dir=run"
    )


def test_so_are_data_that_another_machine_rounds_otherwise(cli, things, monkeypatch, tmp_path):
    finished = cli.fit(name="finished")
    interrupted(cli, monkeypatch)
    shutil.rmtree(tmp_path / "cache")
    convert, tap = cache.convert, TinyBackbone.tap

    def rounded(*arguments):
        responses = convert(*arguments)
        for rows in responses.rows.values():
            rows.signals[:] = np.nextafter(rows.signals, np.inf)
        return responses

    monkeypatch.setattr(cache, "convert", rounded)
    monkeypatch.setattr(TinyBackbone, "tap", lambda *given: [1e-6 + own for own in tap(*given)])
    assert "already finished" in cli.fit(name="finished").output
    resumed = cli.fit(*INTERRUPTIBLE)
    assert "Resuming" in resumed.output
    for part in "responses", "features":
        assert resumed.metrics["data"]["train"][part] != finished.metrics["data"]["train"][part]


def test_moved_backbone_weights_are_the_same_weights(cli, things):
    import timm

    def save(path):
        torch.manual_seed(ord(path[0]))
        torch.save(timm.create_model("test_resnet").state_dict(), path)

    words = "--data.backbone=Timm", "--data.backbone.model=test_resnet.r160_in1k"
    save("first.pth")
    cli.fit(*words, "--data.backbone.weights=first.pth")
    moved = f"--data.backbone.weights={Path('first.pth').rename('moved.pth')}"
    assert "already finished" in cli.fit(*words, moved).output
    assert "does not repeat" not in cli("evaluate", "run", moved)
    save("moved.pth")
    assert "(features)" in cli.fit_error(*words, moved)
    assert "data.backbone.weights" in cli.error("evaluate", "run", moved)


def test_the_weights_to_start_from_are_an_input(cli, things):
    source, other = cli.fit(name="source"), cli.fit("--seed_everything=1", name="other")
    cli.fit("--init_from=source")
    source.path.rename("moved")
    assert "already finished" in cli.fit("--init_from=moved").output
    shutil.copy(other.last, "moved/checkpoints")
    assert "weights to start or borrow from have changed" in cli.fit_error("--init_from=moved")
    message = cli.fit_error(
        "--seed_everything=1", f"--ckpt_path={Path('run/checkpoints/last.ckpt')}", name="other"
    )
    assert "weights to start or borrow from have changed" in message
    assert (
        "already finished"
        in cli.fit("--seed_everything=1", f"--ckpt_path={other.last}", name="other").output
    )


@pytest.fixture
def write_plugin(monkeypatch, tmp_path):
    """Writes `mine.py` and the `helper.py` that it imports, as a new process would find them."""
    monkeypatch.setattr(registry, "_plugins", registry.plugins())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)

    def forget():
        registry._plugins.pop("Mine", None)
        for name in "mine", "helper":
            sys.modules.pop(name, None)

    def write(activation="relu", gain="1", comment=""):
        forget()
        code = PLUGIN.format(name="Mine").replace("relu()", f"{activation}() * helper.GAIN")
        Path("mine.py").write_text(f'"""{comment}"""\nimport helper  # {comment}\n{code}')
        Path("helper.py").write_text(f"GAIN = {gain}\n")
        return "--plugins=mine.py", "--model.encoder=Mine"

    yield write
    forget()


@pytest.mark.parametrize("edit", [{"activation": "tanh"}, {"gain": "-1"}], ids=str)
def test_a_plug_ins_code_is_an_input(cli, things, write_plugin, monkeypatch, edit):
    cli.fit(*write_plugin(), name="finished")
    interrupted(cli, monkeypatch, *write_plugin())
    assert "already finished" in cli.fit(*write_plugin(comment="A remark"), name="finished").output
    assert "the code of Mine has changed" in cli.fit_error(*write_plugin(**edit), name="finished")
    assert "the code of Mine has changed" in cli.fit_error(*INTERRUPTIBLE, *write_plugin(**edit))
    said = cli.not_repeated("finished")
    assert "Caveat: The code of Mine has changed" in said and "does not repeat" in said


def test_a_study_notices_that_too(cli, things):
    Path("mine.py").write_text(PLUGIN.format(name="InAStudy"))
    words = cli.study("--plugins=mine.py", "--model.encoder=InAStudy", "--data.subjects=[1]")
    try:
        cli(*words)
        Path("mine.py").write_text(PLUGIN.format(name="InAStudy").replace("relu", "sigmoid"))
        del sys.modules["mine"], registry._plugins["InAStudy"]
        assert "the code of InAStudy has changed" in cli.error(*words)
    finally:
        sys.modules.pop("mine", None)
        registry._plugins.pop("InAStudy", None)


def test_a_plug_in_that_failed_at_once_may_be_mended(cli, things, write_plugin):
    with pytest.raises(AttributeError):
        cli.fit(*write_plugin("misspelt"))
    assert list(cli.fit(*write_plugin()).metrics["code"]) == ["Mine", "TinyBackbone"]


def test_our_code_and_the_libraries_are_not_the_users():
    from lightning.pytorch.callbacks import Timer

    ours = [cls for cls in registry.plugins().values() if cls.__module__.startswith("brainalign.")]
    assert code_digests([*ours, Timer]) == {}
