import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from fakes import Study

from brainalign.cli.main import main


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAINALIGN_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("BRAINALIGN_DATA", raising=False)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for place in "CONFIG", "CACHE", "DATA":
        monkeypatch.setenv(f"WANDB_{place}_DIR", str(tmp_path / "wandb_home"))
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def samples():
    folder = Path(__file__).parents[2] / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("the real samples are not beside the checkout")
    return folder


@pytest.fixture
def study():
    return Study()


@pytest.fixture
def things(study):
    """A small THINGS-EEG2 in the default place."""
    root = Path("data/things-eeg2").resolve()
    study.write_images(root)
    study.write_ubp(root)
    return root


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


@pytest.fixture
def launch():
    """Starts the real command in a session of its own, and leaves none of its processes behind."""
    started = []

    def start(*arguments):
        paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        process = subprocess.Popen(
            [sys.executable, "-m", "brainalign", *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            # A shell's background job would otherwise hand down a deaf ear for Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def cli(capsys):
    return Cli(capsys)
