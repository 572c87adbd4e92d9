import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import Run, assert_reproduces, held_out_epochs
from fakes import extracted, options
from lightning import Callback, Trainer, seed_everything
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.strategies import DDPStrategy
from trainings import Record, in_two_processes

import brainalign
from brainalign.alignment import InfoNCE, InterpolatedAlignment
from brainalign.augmentations import Original
from brainalign.data import ThingsEEG2
from brainalign.encoders import TSConv
from brainalign.geometries import Lorentz
from brainalign.vision import OpenCLIP

pytestmark = pytest.mark.gpu
ON_GPU = "--trainer.accelerator=gpu"


class ForbidWaiting(Callback):
    """From the first step's end to the last one's, waiting for the GPU is an error.

    It spares the first epoch, in which the graph is captured and compared with a plain step.
    """

    def on_train_batch_end(self, trainer, model, outputs, batch, batch_idx):
        assert batch.signals.is_cuda
        is_spared = trainer.is_last_batch or trainer.current_epoch == 0
        torch.cuda.set_sync_debug_mode("default" if is_spared else "error")


def scores(run):
    return np.load(run.path / "scores.npz")["scores"]


@pytest.mark.parametrize("placement", ["device", "stream"])
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_no_step_waits_for_the_gpu(cli, things, placement, precision):
    try:
        run = cli.fit(
            ON_GPU,
            "--trainer.callbacks=test_gpu.ForbidWaiting",
            "--trainer.log_every_n_steps=2",
            "--data.batch_size=4",
            f"--data.placement={placement}",
            f"--trainer.precision={precision}",
        )
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert run.checkpoint["global_step"] == 18


@pytest.mark.parametrize(
    "method",
    [
        ["--model.gate_input=brain"],
        ["--config=ubp.yaml", "--data.backbone=TinyBackbone", "--trainer.max_epochs=2"],
        ["--data.augmentations=[Smoothing, TimeShift, SignalNoise, ChannelDropout]"],
        ["--config=neurobridge.yaml", "--data.backbone=TinyBackbone", "--trainer.max_epochs=2"],
    ],
)
def test_nor_does_a_step_of_any_other_method(cli, things, method):
    watched = "--trainer.callbacks=test_gpu.ForbidWaiting", "--trainer.precision=bf16-mixed"
    try:
        run = cli.fit(*method, ON_GPU, *watched, "--data.batch_size=4")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert run.checkpoint["global_step"] == 18


def test_the_gpu_trains_the_same_model_as_the_cpu(cli, things):
    on_cpu = cli.fit("--model.encoder.dropout=0", name="cpu")
    on_gpu = cli.fit("--model.encoder.dropout=0", ON_GPU, "--trainer.precision=32-true")
    assert scores(on_gpu) == pytest.approx(scores(on_cpu), abs=1e-3)
    assert all(weight.is_cpu for weight in on_gpu.checkpoint["state_dict"].values())
    assert f"MRR {on_gpu.metrics['mrr']:.3f}" in cli("evaluate", "run", "--trainer.accelerator=cpu")


@pytest.mark.parametrize("clipping", [(), ("--trainer.gradient_clip_val=1",)])
def test_float16_training(cli, things, clipping):
    learn = "--trainer.max_epochs=30", "--model.learning_rate=0.02", "--early_stopping=null"
    run = cli.fit(ON_GPU, "--trainer.precision=16-mixed", *learn, *clipping)
    assert scores(run).dtype == np.float32 and run.metrics["pairwise"] > 0.8


def test_features_are_the_same_on_either_device(things):
    cpu, gpu = (
        ThingsEEG2(**options(cache_dir=name)).prepare(torch.device(name)).stages["train"].features
        for name in ("cpu", "cuda")
    )
    for role in cpu:
        assert gpu[role] == pytest.approx(cpu[role], abs=1e-4)


@pytest.mark.parametrize("preset", ["encoding.yaml", "ridge.yaml"])
def test_a_closed_form_method_solves_on_the_gpu(study, things, preset):
    small = {"data.backbone": "TinyBackbone", "data.views": {"image": "Original"}}
    on_cpu, on_gpu = (
        brainalign.fit(preset, small | {"trainer.accelerator": name}, run_dir=name)
        for name in ("cpu", "gpu")
    )
    # The devices draw different random projections, so the scores themselves differ.
    assert on_cpu.metrics["pairwise"] > 0.9 and on_gpu.metrics["pairwise"] > 0.9
    epochs, images = held_out_epochs(study, unit=1), things / "test_images"
    table = brainalign.load("gpu", "cuda").rank(epochs, images, 99, average_by="image")
    assert_reproduces(table, on_gpu.scores)


def test_decoding_and_reporting(cli, things, study):
    run = cli.fit(ON_GPU)
    epochs, images = held_out_epochs(study, unit=1), things / "test_images"
    table = brainalign.load(run.path, "cuda").rank(epochs, images, 99, average_by="image")
    assert_reproduces(table, np.load(run.path / "scores.npz"))
    cli("report", run.path)
    assert "Left out" not in (run.path / "report.html").read_text()


def test_float16_features_match_float32(study, tmp_path, monkeypatch):
    import open_clip
    from safetensors.torch import save_file

    monkeypatch.setattr("brainalign.vision.runner.FEWEST_IMAGES_FOR_HALF", 1)
    # Untrained weights hardly tell images apart, so the comparison would choose float32.
    monkeypatch.setattr("brainalign.vision.runner.features_hold", lambda *_: True)
    save_file(open_clip.create_model("RN50").state_dict(), "rn50.safetensors")
    study.write_images(tmp_path)
    files = list(tmp_path.glob("test_images/*/*.png"))
    found = []
    for tunable in True, False:
        monkeypatch.setattr(OpenCLIP, "tunable", tunable)
        backbone, cache = OpenCLIP(weights="rn50.safetensors"), tmp_path / str(tunable)
        features = extracted(backbone, {"one": Original()}, files, cache, "cuda")
        found.append(torch.from_numpy(features["one"]))
    assert not torch.equal(*found) and torch.cosine_similarity(*found).min() > 0.9999


def test_workers_on_a_gpu_train_what_a_lone_fit_does(cli, things):
    cli(*cli.study(ON_GPU, "--seeds=[0,1]", "--workers_per_device=2"))
    alone = cli.fit(ON_GPU, "--data.subjects=[2]", "--seed_everything=1")
    assert Run(Path("study", pd.read_csv("study/results.csv")["run"][3]), "").same_weights(alone)


class Twice(CUDAAccelerator):
    @staticmethod
    def get_parallel_devices(devices):
        return [torch.device("cuda", 0)] * 2


def fit_with_batch_norm(name, environment=None):
    os.environ.update(environment or {})
    seed_everything(0)
    strategy = environment and DDPStrategy(process_group_backend="gloo")
    model = InterpolatedAlignment(Lorentz(), encoder=partial(TSConv, dropout=0), loss=InfoNCE())
    Path(name).mkdir(exist_ok=True)
    Trainer(
        accelerator=Twice() if environment else "cuda",
        devices=1,
        strategy=strategy or "auto",
        precision=64,
        max_steps=3,
        callbacks=Record(),
        logger=False,
        enable_checkpointing=False,
        default_root_dir=name,
    ).fit(model, datamodule=ThingsEEG2(**options(rate=2500, batch_size=11)))


def test_batch_norm_is_synchronised_between_two_processes_on_one_gpu(things):
    fit_with_batch_norm("one")
    in_two_processes(partial(fit_with_batch_norm, "two"))
    torch.testing.assert_close(torch.load("two/steps-1.pt"), torch.load("one/steps-0.pt"))
