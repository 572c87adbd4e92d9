import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from commands import INTERRUPTIBLE, interrupted, log, scores
from filelock import FileLock
from lightning import Callback

import brainalign
from brainalign.evaluation.results import Result

AUGMENTED = ("--data.augmentations=[{class_path: Smoothing, init_args: {once: true}}, TimeShift]",)
UBP = (
    "--config=ubp.yaml",
    "--data.backbone=TinyBackbone",
    "--data.batch_size=16",
    "--trainer.max_epochs=5",
)


@pytest.fixture(params=[1e-3, 1e15], ids=["held back", "written"])
def either_checkpoint(request, monkeypatch):
    monkeypatch.setattr("brainalign.training.callbacks._BYTES_PER_SECOND", request.param)


class Poison(Callback):
    def on_before_optimizer_step(self, trainer, model, optimizer):
        if trainer.global_step == self.step:
            model.gate.weight.grad.fill_(torch.nan)


def test_the_folder(cli, things, study):
    run = cli.fit("--data.subjects=[1,2]")
    stored, metrics = np.load(run.path / "scores.npz"), run.metrics
    assert stored["gallery"].tolist() == study.ids["test"]
    assert stored["queries"].tolist() == study.ids["test"] * 2
    assert stored["subjects"].tolist() == [1] * 8 + [2] * 8
    assert metrics["top1"] == np.mean(stored["gallery"][scores(run).argmax(1)] == stored["queries"])
    assert (metrics["n_train"], metrics["n_queries"], metrics["gallery_size"]) == (72, 16, 8)
    assert (metrics["selected_by"], metrics["simulated"], metrics["transductive"]) == (
        "last_epoch",
        False,
        False,
    )
    assert f"top-1 {metrics['top1']:.1%}" in run.output and "simulated" not in run.output
    assert {"train_loss", "curvature", "brain_scale", "test_top1"} <= set(log(run))


def test_each_run_gets_a_new_folder_by_default(cli, things, tmp_path):
    cli("fit", *cli.SMALL)
    cli("fit", *cli.SMALL)
    assert len(list(tmp_path.glob("runs/*/metrics.json"))) == 2
    assert {path.name for path in tmp_path.iterdir()} == {"runs", "cache", "data"}


def test_its_config_repeats_a_run_from_anywhere(cli, things, tmp_path, monkeypatch):
    first = cli.fit("--seed_everything=3", "--model.encoder.dropout=0.1")
    assert not cli.fit("--model.encoder.dropout=0.1", name="other_seed").same_weights(first)
    assert "brainalign." not in (first.path / "config.yaml").read_text()
    monkeypatch.chdir(tmp_path / "data")
    cli("fit", "--config", first.path / "config.yaml", "--run_dir=again")
    again = type(first)(tmp_path / "data" / "again", "")
    assert again.same_weights(first) and again.metrics == first.metrics


def test_a_checkpoint_loads_with_no_data(cli, things, study, tmp_path):
    run = cli.fit(f"--data.features={study.write_npz(tmp_path / 'f.npz')}", "--data.channels=null")
    shutil.rmtree(things)
    shutil.rmtree(tmp_path / "cache")
    model = brainalign.load_model(run.last)
    signals, features = (
        torch.tensor(study.eeg(1, "test")).float().mean(1),
        torch.tensor(study.features("test")),
    )
    gallery = {"semantic": features, "perceptual": 2 * features}
    with torch.no_grad():
        assert model(signals, torch.zeros(8).long(), gallery).numpy() == pytest.approx(
            scores(run), abs=1e-5
        )


def test_evaluate_test_and_predict_agree_with_fit(cli, things, tmp_path):
    run = cli.fit()
    result = run.output[run.output.index("Test result") : run.output.index("Run folder")]
    config = f"--config={run.path / 'config.yaml'}"
    assert cli("test", config, f"--ckpt_path={run.last}", "--data.batch_size=3") == result
    cli("predict", config, f"--run_dir={run.path}", "--data.batch_size=3")
    assert np.load(run.path / "predictions.npz")["scores"] == pytest.approx(scores(run), abs=1e-5)
    run.path.rename("moved")
    assert cli("evaluate", "moved") == result
    things.rename("moved_data")
    assert cli("evaluate", "moved", "--data.root=moved_data") == result
    assert {path.name for path in tmp_path.iterdir()} == {"moved", "moved_data", "cache", "data"}


def test_evaluate_says_when_the_test_data_have_changed(cli, things, study):
    run = cli.fit()
    before = run.metrics
    study.write_ubp(things, lambda stored, split: split == "test" and stored["eeg"].sort(0))
    assert "The test responses differ" in cli.error("evaluate", run.path)
    assert run.metrics == before


def test_scoring_needs_a_checkpoint_that_fits(cli, things):
    run = cli.fit()
    assert "--ckpt_path" in cli.error("test", *cli.SMALL)
    for option, change in {
        "--data.channels=[O2,Oz,O1,Pz,P3]": "data.channels",
        "--data.views.perceptual.kernel_size=5": "data.views.perceptual.kernel_size: 31 -> 5",
        "--model.normalize_semantic=false": "model.normalize_semantic: True -> False",
    }.items():
        assert change in cli.error("test", *cli.SMALL, f"--ckpt_path={run.last}", option)


def test_the_best_validation_epoch_is_the_one_tested(cli, things):
    options = "--data.val_fraction=0.3", "--model.learning_rate=0.2", "--early_stopping=null"
    run = cli.fit(*options, "--select_by=val_loss", "--trainer.max_epochs=9")
    losses = log(run).dropna(subset="val_loss")
    best = int(losses["epoch"].iloc[losses["val_loss"].argmin()])
    assert best < 8 and run.checkpoint["epoch"] == 8
    assert run.metrics["selected_by"] == "validation"
    stopped_there = cli.fit(*options, f"--trainer.max_epochs={best + 1}", name="short")
    assert np.array_equal(scores(run), scores(stopped_there))
    shown = cli("validate", f"--config={run.path}/config.yaml", f"--run_dir={run.path}")
    assert f"top-1 {losses['val_top1'].iloc[best]:.1%}" in shown


def test_a_finished_run_is_left_alone(cli, things):
    run = cli.fit()
    before = {path: path.stat().st_mtime_ns for path in run.path.rglob("*")}
    assert "already finished" in cli.fit("--data.cache_dir=other").output
    message = cli.fit_error("--model.learning_rate=0.1", "--data.subjects=[2]")
    assert (
        "model.learning_rate: 0.0003 -> 0.1" in message and "data.subjects: [1] -> [2]" in message
    )
    assert {path: path.stat().st_mtime_ns for path in run.path.rglob("*")} == before


def test_a_stored_config_may_lack_options_that_came_later(cli, things):
    run = cli.fit()
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    del config["data"]["init_args"]["drop_last"]
    (run.path / "config.yaml").write_text(yaml.safe_dump(config))
    assert "already finished" in cli.fit().output
    assert "drop_last: False -> True" in cli.fit_error("--data.drop_last=true")


@pytest.mark.parametrize(
    "options", [(), ("--data.val_fraction=0.25", "--select_by=val_loss"), AUGMENTED, UBP]
)
@pytest.mark.parametrize("epoch", [0, 3])
@pytest.mark.usefixtures("either_checkpoint")
def test_a_resumed_run_equals_an_unbroken_one(cli, things, monkeypatch, options, epoch):
    unbroken = cli.fit(*INTERRUPTIBLE, *options, name="unbroken")
    interrupted(cli, monkeypatch, *options, epoch=epoch)
    assert "has not finished" in cli.error("evaluate", "run")
    resumed = cli.fit(*INTERRUPTIBLE, *options)
    assert ("Resuming" in resumed.output) == (epoch > 0)
    assert resumed.same_weights(unbroken)
    if options == UBP:
        ours, theirs = (run.checkpoint["uncertainty"] for run in (resumed, unbroken))
        assert len(ours["choices"].unique()) > 1
        assert all(torch.equal(ours[name], theirs[name]) for name in ours)
    assert np.array_equal(scores(resumed), scores(unbroken))


def test_a_run_does_not_resume_on_other_data(cli, things, study, monkeypatch):
    interrupted(cli, monkeypatch)
    study.write_ubp(things, lambda stored, _: stored["eeg"].sort(0))
    assert "training data have changed" in cli.fit_error(*INTERRUPTIBLE)


def test_a_run_that_stopped_early_does_not_train_on_when_resumed(cli, things, monkeypatch):
    options = "--trainer.max_epochs=50", "--early_stopping.min_delta=1000"
    unbroken = cli.fit(*options, name="unbroken")
    assert unbroken.checkpoint["epoch"] == 5
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(Result, "save_scores", None)
        cli.fit(*options)
    resumed = cli.fit(*options)
    assert resumed.checkpoint["epoch"] == 5 and np.array_equal(scores(resumed), scores(unbroken))


def test_early_stopping_given_twice_is_refused(cli, things):
    own = "--trainer.callbacks=EarlyStopping", "--trainer.callbacks.monitor=train_loss"
    assert "--early_stopping null" in cli.fit_error(*own)
    assert not Path("run").exists()


def test_training_goes_on_from_a_checkpoint_in_a_new_folder(cli, things):
    more = f"--ckpt_path={cli.fit(name='short').last}", "--trainer.max_epochs=4"
    assert "learning_rate" in cli.fit_error(*more, "--model.learning_rate=0.1")
    assert cli.fit(*more).same_weights(cli.fit("--trainer.max_epochs=4", name="long"))


@pytest.mark.parametrize("step", [6, 8], ids=["mid-epoch", "last step"])
@pytest.mark.usefixtures("either_checkpoint")
def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(
    cli, things, monkeypatch, step
):
    good = cli.fit(name="good")
    monkeypatch.setattr(Poison, "step", step, raising=False)
    message = cli.fit_error("--trainer.callbacks=test_runs.Poison", "--trainer.max_epochs=9")
    run = type(good)(good.path.with_name("run"), "")
    assert "non-finite in epoch 3" in message and str(run.last) in message
    assert run.same_weights(good) and not (run.path / "metrics.json").exists()


def test_other_peoples_folders_and_busy_ones_are_refused(cli, things, tmp_path):
    (tmp_path / "run").mkdir()
    with FileLock(tmp_path / "run" / ".lock"):
        assert "Another process" in cli.fit_error()
    (tmp_path / "run" / "config.yaml").write_text("mine")
    assert "not by a brainalign run" in cli.fit_error()
    assert (tmp_path / "run" / "config.yaml").read_text() == "mine"


def test_later_formats_ask_for_an_upgrade(cli, things):
    run = cli.fit()
    checkpoint = run.checkpoint
    checkpoint["brainalign"]["format_version"] = 99
    torch.save(checkpoint, run.last)
    assert "checkpoint format 99" in cli.error("evaluate", run.path)
    (run.path / "run.json").write_text(json.dumps({"format_version": 99}))
    assert "run format 99" in cli.fit_error()


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true"])
def test_other_precisions_keep_the_geometry_exact(cli, things, precision):
    run = cli.fit(f"--trainer.precision={precision}")
    expected = torch.float64 if precision == "64-true" else torch.float32
    assert run.checkpoint["state_dict"]["geometry.log_curvature"].dtype == expected
    assert torch.tensor(scores(run)).dtype == expected
    assert f"MRR {run.metrics['mrr']:.3f}" in cli("evaluate", run.path, "--trainer.accelerator=cpu")


@pytest.mark.parametrize(
    "option",
    [
        "--trainer.fast_dev_run=true",
        "--trainer.enable_checkpointing=false",
        "--trainer.logger=false",
        "--trainer.max_steps=4",
        "--trainer.gradient_clip_val=1",
        "--trainer.accumulate_grad_batches=2",
        "--trainer.enable_model_summary=true",
        "--trainer.callbacks=TQDMProgressBar",
        "--trainer.num_sanity_val_steps=2",
    ],
)
def test_lightnings_own_options(cli, things, option):
    assert cli.fit(option).metrics["n_queries"] == 8


def test_stopping_within_the_first_epoch_needs_no_validation_figure(cli, things):
    words = "--early_stopping.monitor=val_top1", "--data.val_fraction=0.25", "--data.batch_size=4"
    assert cli.fit(*words, "--trainer.max_steps=2").checkpoint["global_step"] == 2
