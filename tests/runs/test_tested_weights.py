"""A run's figure belongs to the checkpoint that its folder names."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from commands import INTERRUPTIBLE, Run, interrupted, log, scores
from lightning import Callback
from trainings import STOCK_CALLBACKS, TUNABLE

from brainalign.training.callbacks import LastCheckpoint

LONG = "--trainer.max_epochs=5", "--early_stopping=null", "--model.learning_rate=0.02"
BY_VALIDATION = "--data.val_fraction=0.3", "--select_by=val_loss"
CALLBACKS = STOCK_CALLBACKS | {"Timer": {"duration": "00:00:10:00"}}


def with_callback(name):
    callback = {"class_path": name, "init_args": CALLBACKS[name]}
    Path("own.yaml").write_text(yaml.safe_dump({"trainer": {"callbacks": [callback]}}))
    return "--config=own.yaml", *LONG


def predicted(cli, run):
    """The scores of the folder's checkpoint, with no callback about."""
    config = f"--config={run.path}/config.yaml"
    cli("predict", config, f"--run_dir={run.path}", "--trainer.callbacks=null")
    return np.load(run.path / "predictions.npz")["scores"]


@pytest.mark.filterwarnings("error:.*Unable to serialize")
@pytest.mark.parametrize("name", CALLBACKS)
@pytest.mark.slow
def test_with_any_of_lightnings_callbacks(cli, things, name):
    run = cli.fit(*with_callback(name))
    assert np.array_equal(predicted(cli, run), scores(run))
    assert "does not repeat" not in cli("evaluate", run.path)
    assert "already finished" in cli.fit(*with_callback(name)).output
    cli("fit", f"--config={run.path}/config.yaml", "--run_dir=again")
    assert Run(Path("again"), "").same_weights(run)


def test_the_average_is_what_is_kept(cli, things, monkeypatch):
    from lightning.pytorch.callbacks import StochasticWeightAveraging as Averaging

    seen, update = [], Averaging.update_parameters

    def noting(average, model, *rest):
        seen.append(model.gate.weight.detach().clone())
        update(average, model, *rest)

    monkeypatch.setattr(Averaging, "update_parameters", staticmethod(noting))
    run = cli.fit(*with_callback("StochasticWeightAveraging"))
    assert len(seen) == 4 and run.metrics["caveats"] == []
    kept = run.checkpoint["state_dict"]["gate.weight"]
    torch.testing.assert_close(kept, torch.stack(seen).mean(0))


def test_a_run_cut_off_before_its_average_is_put_in_resumes_to_it(cli, things, monkeypatch):
    words = with_callback("StochasticWeightAveraging")
    monkeypatch.setattr("brainalign.training.callbacks._BYTES_PER_SECOND", 1e15)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(LastCheckpoint, "finish", None)
        cli.fit(*words)
    resumed = cli.fit(*words)
    assert "Resuming" in resumed.output and resumed.same_weights(cli.fit(*words, name="unbroken"))


@pytest.mark.parametrize("name", ["StochasticWeightAveraging", "EMAWeightAveraging"])
@pytest.mark.parametrize("epoch", [2, 4])
def test_an_average_with_batch_norm_survives_a_resume(cli, things, monkeypatch, name, epoch):
    words = *with_callback(name), "--trainer.callbacks+=fakes.Interrupt", *TUNABLE["TSConv"][:2]
    unbroken = cli.fit(*words, name="unbroken")
    interrupted(cli, monkeypatch, *words, epoch=epoch)
    assert np.array_equal(scores(cli.fit(*words)), scores(unbroken))


def test_an_average_that_is_never_put_in(cli, things):
    words = with_callback("StochasticWeightAveraging")
    assert "not StochasticWeightAveraging's" in cli.fit_error(*words, *BY_VALIDATION)
    run = cli.fit(*words, "--early_stopping={min_delta: 1000, patience: 1}")
    assert "average was never put in" in run.metrics["caveats"][0]


def test_the_best_epoch_of_a_moving_average(cli, things):
    run = cli.fit(*with_callback("EMAWeightAveraging"), *BY_VALIDATION)
    assert np.array_equal(predicted(cli, run), scores(run))


class LeavesAHook(Callback):
    def on_train_end(self, trainer, model):
        model.encoder.register_forward_hook(lambda part, inputs, output: -output)

    def on_test_end(self, trainer, model):
        Path("watched").touch()


class SwapsWeights(Callback):
    def on_test_epoch_start(self, trainer, model):
        model.gate.weight.data = 2 * model.gate.weight.data


def test_what_a_checkpoint_cannot_hold_is_not_tested(cli, things):
    run = cli.fit("--trainer.callbacks=test_tested_weights.LeavesAHook")
    assert np.array_equal(scores(run), scores(cli.fit(name="plain"))) and Path("watched").exists()
    message = cli.fit_error("--trainer.callbacks=test_tested_weights.SwapsWeights", name="swapped")
    assert "changes the weights for scoring" in message
    assert not Path("swapped/metrics.json").exists()


def test_lightnings_requeue_checkpoints_are_never_loaded(cli, things, monkeypatch):
    expected = cli.fit(name="expected")
    other = cli.fit("--seed_everything=1", name="other")
    for folder in Path(), Path("run"):
        folder.mkdir(exist_ok=True)
        shutil.copy(other.last, folder / "hpc_ckpt_1.ckpt")
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.setenv("SLURM_JOB_NAME", "job")
    run = cli.fit()
    assert run.same_weights(expected) and np.array_equal(scores(run), scores(expected))
    assert "does not repeat" not in cli("evaluate", run.path)


@pytest.mark.parametrize("rate", [1e-3, 1e15], ids=["held back", "written"])
def test_a_renamed_run_keeps_its_best_epoch(cli, things, monkeypatch, rate):
    monkeypatch.setattr("brainalign.training.callbacks._BYTES_PER_SECOND", rate)
    words = *BY_VALIDATION, "--model.learning_rate=0.2", "--trainer.max_epochs=9"
    unbroken = cli.fit(*INTERRUPTIBLE, *words, "--early_stopping=null", name="unbroken")
    assert log(unbroken)["val_loss"].dropna().argmin() < 8
    interrupted(cli, monkeypatch, *words, "--early_stopping=null", epoch=8)
    shutil.copytree("run", "lost")
    Path("run").rename("renamed")
    resumed = cli.fit(*INTERRUPTIBLE, *words, "--early_stopping=null", name="renamed")
    assert np.array_equal(scores(resumed), scores(unbroken))
    Path("lost/checkpoints/best.ckpt").unlink()
    message = cli.fit_error(*INTERRUPTIBLE, *words, "--early_stopping=null", name="lost")
    assert "best.ckpt does not exist" in message


def test_evaluate_says_when_the_weights_are_others(cli, things):
    run = cli.fit()
    shutil.copy(cli.fit(*LONG, name="other").last, run.last)
    said = cli.not_repeated(run.path)
    assert f"does not repeat {run.path / 'metrics.json'}" in said
    assert (
        f"MRR {run.metrics['mrr']:.3f} on 8 queries" in said and "the weights or the code" in said
    )


@pytest.mark.parametrize("option", ["max_epochs=0", "limit_train_batches=0"])
def test_even_untrained_weights_are_written(cli, things, option):
    run = cli.fit(f"--trainer.{option}")
    assert np.array_equal(predicted(cli, run), scores(run))


def test_a_run_without_checkpoints_names_none(cli, things):
    cli.fit("--trainer.enable_checkpointing=false")
    assert "enable_checkpointing was off" in cli.error("evaluate", "run")
