"""Two CPU processes over gloo against one."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import Run
from fakes import Study
from trainings import DDP, METHODS, SMALL, in_two_processes

from brainalign.cli.main import main
from brainalign.registry import plugins

pytestmark = pytest.mark.slow


def fit_all(name, *more):
    for method, words in METHODS.items():
        # Batches of 11, 11, 11 and 3: shares of unequal size, and a batch too small to share.
        own = (
            "--data.batch_size=11",
            "--trainer.callbacks=trainings.Record",
            "--trainer.precision=64",
        )
        assert main(["fit", *words, *SMALL, *own, *more, f"--run_dir={name}/{method}"]) == 0


def fit_all_together(environment):
    os.environ.update(environment)
    torch.set_num_threads(1)
    fit_all("two", *DDP)


@pytest.fixture
def odd_test_set():
    study = Study(n_test=7)
    study.write_images(Path("data/things-eeg2"))
    study.write_ubp(Path("data/things-eeg2"))


def test_every_model_matches_one_process(odd_test_set):
    fit_all("one")
    in_two_processes(fit_all_together)
    models = set()
    for method in METHODS:
        one, two = (Run(Path(name, method), "") for name in ("one", "two"))
        expected = torch.load(one.path / "steps-0.pt")
        assert len(expected) >= 6
        for rank in range(2):
            torch.testing.assert_close(torch.load(two.path / f"steps-{rank}.pt"), expected)
        assert two.metrics == one.metrics and two.metrics["n_queries"] == 7
        scores = (np.load(run.path / "scores.npz")["scores"] for run in (one, two))
        torch.testing.assert_close(*scores)
        models.add(one.checkpoint["brainalign"]["model"]["plugin"])
    # Methods in closed form refuse several devices.
    stepping = {name: cls for name, cls in plugins("model").items() if cls.takes_steps}
    assert models == {name for name, cls in stepping.items() if "brainalign." in cls.__module__}


def test_the_overlay_makes_one_ordinary_run(cli, odd_test_set, launch):
    process = launch("fit", "--config=hyfi.yaml", *SMALL, *DDP)
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0 and output.count("Test result") == 1, output
    (folder,) = Path("runs").iterdir()
    figure = f"MRR {Run(folder, '').metrics['mrr']:.3f}"
    assert figure in cli("evaluate", folder)
    assert figure in cli("test", f"--config={folder}/config.yaml", f"--run_dir={folder}")
