"""The command line in this process, and what tests ask of the folders that it writes."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from fakes import Interrupt

from brainalign.cli.main import main
from brainalign.cli.runs import options_in
from brainalign.config.layers import ConfigLayers
from brainalign.runs.setup import Setup


@dataclass
class Run:
    path: Path
    output: str

    @property
    def metrics(self):
        return json.loads((self.path / "metrics.json").read_text())

    @property
    def last(self):
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def checkpoint(self):
        return torch.load(self.last, weights_only=True)

    def same_weights(self, other):
        ours, theirs = self.checkpoint["state_dict"], other.checkpoint["state_dict"]
        return ours.keys() == theirs.keys() and all(torch.equal(ours[k], theirs[k]) for k in ours)


class Cli:
    """The real command line, in this process."""

    SMALL = (
        "--config=hyfi.yaml",
        "--data.backbone=TinyBackbone",
        "--data.batch_size=16",
        "--trainer.max_epochs=2",
        "--trainer.accelerator=cpu",
    )

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        status = main([str(argument) for argument in arguments])
        captured = self._capsys.readouterr()
        assert status == 0, captured.err
        return captured.out

    def error(self, *arguments):
        status = main([str(argument) for argument in arguments])
        _, found, message = self._capsys.readouterr().err.partition("brainalign: error: ")
        assert status == 1 and found
        assert len(message.splitlines()) <= 12, message
        return message

    def not_repeated(self, *arguments):
        """All that `evaluate` says of a run whose stored figure it does not get."""
        assert main(["evaluate", *map(str, arguments)]) == 1
        return "".join(self._capsys.readouterr())

    def fit(self, *arguments, name="run"):
        return Run(Path(name).resolve(), self("fit", *self.SMALL, f"--run_dir={name}", *arguments))

    def study(self, *arguments, grid=None, name="study"):
        """The words of a study, whose workers have to import the stand-ins themselves."""
        if grid:
            Path("grid.yaml").write_text(f"grid:\n  {grid}")
            arguments = (*arguments, "--config=grid.yaml")
        return "study", *self.SMALL, "--plugins=fakes", f"--study_dir={name}", *arguments

    def fit_error(self, *arguments, name="run"):
        return self.error("fit", *self.SMALL, f"--run_dir={name}", *arguments)


INTERRUPTIBLE = "--trainer.callbacks=fakes.Interrupt", "--trainer.max_epochs=5"


def scores(run):
    return np.load(run.path / "scores.npz")["scores"]


def log(run):
    return pd.concat(map(pd.read_csv, sorted(run.path.glob("logs/*/metrics.csv"))))


def interrupted(cli, monkeypatch, *options, epoch=3):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Interrupt, "epoch", epoch)
        patch.setattr("signal.signal", lambda *_: None)
        cli.fit(*INTERRUPTIBLE, *options)


def held_out_epochs(study, subject=1, unit=1e-5):
    return study.epochs(subject, unit)["split == 'test'"]


def assert_reproduces(table, stored, subject=1):
    rows = stored["subjects"] == subject
    table = table.assign(epoch=table["epoch"].str.removeprefix("images/"))
    matrix = table.pivot(index="epoch", columns="image", values="score")
    found = matrix.loc[stored["queries"][rows], stored["gallery"]].to_numpy()
    assert found == pytest.approx(stored["scores"][rows], abs=1e-4)
    assert (table.groupby("epoch")["score"].diff().dropna() <= 0).all()


TROUBLED = "--seeds=[0,1]", "--trainer.max_epochs=4", "--trainer.callbacks=fakes.Mishap"


def same_results(first, second):
    runs = pd.read_csv(f"{first}/results.csv")["run"]
    tables = [Path(name, "results.csv").read_bytes() for name in (first, second)]
    pairs = ([Run(Path(name, run), "") for name in (first, second)] for run in runs)
    return tables[0] == tables[1] and all(one.same_weights(other) for one, other in pairs)


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.1)
    raise AssertionError("it never happened")


PLUGIN = """
import torch
import brainalign

@brainalign.register
class {name}(brainalign.Encoder):
    "Two layers."

    def __init__(self, spec: brainalign.DataSpec, width: int = 256):
        super().__init__()
        self.first = torch.nn.Linear(spec.n_chans * spec.n_times, width)
        self.second = torch.nn.Linear(width, spec.embed_dim)

    def forward(self, signals, subjects):
        return self.second(self.first(signals.flatten(1)).relu())
"""


def configured(*words):
    """A run's model, data and options."""
    return Setup(ConfigLayers(options_in(list(words))))
