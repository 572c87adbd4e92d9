import numpy as np
import pytest
import torch
from fakes import options
from lightning import Callback

from brainalign.data import ThingsEEG2

pytestmark = pytest.mark.gpu
ON_GPU = "--trainer.accelerator=gpu"


class ForbidWaiting(Callback):
    """From the first step's end to the last one's, waiting for the GPU is an error."""

    def on_train_batch_end(self, trainer, model, outputs, batch, batch_idx):
        assert batch.signals.is_cuda
        torch.cuda.set_sync_debug_mode("default" if trainer.is_last_batch else "error")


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
    on_gpu = cli.fit("--model.encoder.dropout=0", ON_GPU)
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
