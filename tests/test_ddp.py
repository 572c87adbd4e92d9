"""Two CPU processes over gloo against one."""

import multiprocessing
import os
import socket
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import Cli, Run
from fakes import Study
from lightning import Callback

from brainalign.cli.main import main
from brainalign.registry import plugins
from brainalign.studies.workers import warm_up

SMALL = *Cli.SMALL[1:], "--plugins=fakes", "--model.encoder.dropout=0"
DDP = "--config=ddp.yaml", "--trainer.devices=2"
METHODS = {
    "hyfi": ["--config=hyfi.yaml", "--data.augmentations=[TimeShift]", "--data.val_fraction=0.25"],
    "t from the brain": ["--config=hyfi.yaml", "--model.gate_input=brain"],
    "hyperbolic": ["--config=hyfi.yaml", "--config=hyperbolic.yaml"],
    "neurobridge": ["--config=neurobridge.yaml"],
    "ubp": ["--config=ubp.yaml"],
    "centroid": [
        *("--config=hyfi.yaml", "--model=CentroidAlignment", "--model.views=[semantic,perceptual]"),
    ],
    "teachers, several positives": [
        *(
            "--config=hyfi.yaml",
            "--model=FusedScoreAlignment",
            "--model.views=[semantic,perceptual]",
        ),
        *("--model.loss=MultiPositiveNCE", "--data.group_by_image=true", "--data.subjects=[1,2]"),
        *("--data.augmentations=[SubjectMixing]", "--model.mixer=ViewMixer"),
        "--data.views.perceptual={class_path: Stack, init_args: {views: [Original, Mosaic]}}",
        *("--data.test_subjects=[1]", "--config=calibrated.yaml"),
    ],
}


class Record(Callback):
    def on_train_start(self, trainer, model):
        self.steps = []

    def on_before_backward(self, trainer, model, loss):
        self.loss = loss.detach().clone()

    def on_before_optimizer_step(self, trainer, model, optimizer):
        learned = (own for own in model.named_parameters() if own[1].requires_grad)
        self.steps.append({"loss": self.loss} | {name: own.grad.clone() for name, own in learned})

    def on_train_end(self, trainer, model):
        torch.save(self.steps, f"{trainer.default_root_dir}/steps-{trainer.global_rank}.pt")


def fit_all(name, *more):
    for method, words in METHODS.items():
        # Batches of 11, 11, 11 and 3: shares of unequal size, and a batch too small to share.
        own = (
            "--data.batch_size=11",
            "--trainer.callbacks=test_ddp.Record",
            "--trainer.precision=64",
        )
        assert main(["fit", *words, *SMALL, *own, *more, f"--run_dir={name}/{method}"]) == 0


def fit_all_together(environment):
    os.environ.update(environment)
    torch.set_num_threads(1)
    fit_all("two", *DDP)


def in_two_processes(function):
    """It is given the environment that torchrun would set."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    warm_up(["brainalign.cli.study_run"], sharing_cores=False)
    context = multiprocessing.get_context("forkserver")
    processes = [
        context.Process(target=function, args=[os.environ | place | {"LOCAL_RANK": rank}])
        for rank in "01"
    ]
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(300)
            assert process.exitcode == 0
    finally:
        for process in processes:
            process.kill()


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
    assert models == {n for n, own in plugins("model").items() if "brainalign." in own.__module__}


def test_the_overlay_makes_one_ordinary_run(cli, odd_test_set, launch):
    process = launch("fit", "--config=hyfi.yaml", *SMALL, *DDP)
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0 and output.count("Test result") == 1, output
    (folder,) = Path("runs").iterdir()
    figure = f"MRR {Run(folder, '').metrics['mrr']:.3f}"
    assert figure in cli("evaluate", folder)
    assert figure in cli("test", f"--config={folder}/config.yaml", f"--run_dir={folder}")
