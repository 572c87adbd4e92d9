"""Any torch optimiser and scheduler."""

from functools import partial
from pathlib import Path

import pytest
import torch
from commands import INTERRUPTIBLE, interrupted, log
from fakes import options
from lightning import Trainer

import brainalign
from brainalign.alignment import InfoNCE, InterpolatedAlignment
from brainalign.data import ThingsEEG2
from brainalign.encoders import EEGProject
from brainalign.geometries import Lorentz

SGD = "--model.optimizer=SGD"


def group(run):
    return run.checkpoint["optimizer_states"][0]["param_groups"][0]


@pytest.mark.parametrize(
    ("words", "rate"),
    [
        ([SGD], 3e-4),
        ([SGD, "--model.optimizer.lr=0.001"], 0.001),
        (["--model.optimizer={class_path: torch.optim.SGD, init_args: {lr: 0.01}}"], 0.01),
        (["--model.learning_rate=0.02", SGD], 0.02),
        (["--config=sgd.yaml"], 0.05),
        (["--config=sgd.yaml", "--model.learning_rate=0.02"], 0.02),
    ],
)
def test_the_later_name_for_the_rate_counts(cli, things, words, rate):
    Path("sgd.yaml").write_text("model:\n  optimizer: {class_path: SGD, init_args: {lr: 0.05}}")
    run = cli.fit(*words, "--model.optimizer.momentum=0.5", "--model.weight_decay=0.1")
    assert [group(run)[name] for name in ("lr", "momentum", "weight_decay")] == [rate, 0.5, 0.1]
    cli("fit", "--config=run/config.yaml", "--run_dir=again")
    assert type(run)(Path("again"), "").same_weights(run)
    assert f"MRR {run.metrics['mrr']:.3f}" in cli("evaluate", "run")


@pytest.mark.parametrize(
    "name", ["Adadelta", "Adafactor", "Adagrad", "Adam", "ASGD", "LBFGS", "NAdam", "RMSprop"]
)
def test_each_optimiser_lowers_the_loss(cli, things, name):
    steady = "--model.encoder.dropout=0", "--data.batch_size=36", "--model.learning_rate=0.003"
    losses = log(cli.fit(f"--model.optimizer={name}", *steady))["train_loss"].dropna()
    assert losses.iloc[1] < losses.iloc[0]


@pytest.mark.parametrize(
    ("scheduler", "factor"),
    [
        (["MultiStepLR", "--model.scheduler.milestones=[1,4]"], 0.01),
        (
            ["ExponentialLR", "--model.scheduler.gamma=0.5", "--model.scheduler_interval=step"],
            2**-15,
        ),
        (["CosineAnnealingLR", "--model.scheduler.T_max=10"], 0.5),
        (
            [
                "ReduceLROnPlateau",
                "--model.scheduler.patience=1",
                "--model.scheduler.threshold=0.999",
            ],
            0.01,
        ),
        (
            [
                "ReduceLROnPlateau",
                "--model.scheduler.patience=1",
                "--model.scheduler.threshold=0.999",
                "--data.val_fraction=0.25",
            ],
            0.01,
        ),
    ],
)
def test_a_scheduler_sets_the_rate_and_survives_a_resume(
    cli, things, monkeypatch, scheduler, factor
):
    words = (
        SGD,
        "--model.optimizer.momentum=0.9",
        f"--model.scheduler={scheduler[0]}",
        *scheduler[1:],
    )
    unbroken = cli.fit(*INTERRUPTIBLE, *words, name="unbroken")
    assert group(unbroken)["lr"] == pytest.approx(3e-4 * factor)
    interrupted(cli, monkeypatch, *words)
    assert cli.fit(*INTERRUPTIBLE, *words).same_weights(unbroken)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([SGD, "--model.betas=[0.5,0.9]"], "SGD has no such option"),
        ([SGD, "--model.optimizer.nesterov=true"], "Nesterov momentum requires"),
        (["--model.optimizer=SDG"], "Did you mean SGD?"),
        (["--model.scheduler=ConstantLR", "--model.warmup_epochs=2"], "takes the place of"),
        (["--model.scheduler_interval=step"], "needs a --model.scheduler"),
    ],
)
def test_mistakes(cli, things, words, message):
    assert message in cli.fit_error(*words)
    assert not Path("run").exists()


def test_a_checkpoint_imports_no_optimiser(things):
    optimizer = partial(torch.optim.SGD, lr=0.25)
    model = InterpolatedAlignment(
        Lorentz(), encoder=EEGProject, loss=InfoNCE(), optimizer=optimizer
    )

    def train(model):
        trainer = Trainer(accelerator="cpu", max_steps=1, logger=False)
        trainer.fit(model, datamodule=ThingsEEG2(**options()))
        trainer.save_checkpoint("model.ckpt")
        return type(trainer.optimizers[0]), trainer.optimizers[0].param_groups[0]["lr"]

    assert train(model) == train(brainalign.load_model("model.ckpt")) == (torch.optim.SGD, 0.25)
    stored = torch.load("model.ckpt")
    stored["brainalign"]["model"]["options"]["optimizer"]["class_path"] = "absent.Optimizer"
    torch.save(stored, "model.ckpt")
    with pytest.raises(brainalign.UserError, match=r"Import absent\.Optimizer"):
        train(brainalign.load_model("model.ckpt"))
