import os
import random
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import Run
from fakes import options
from lightning import Callback, Trainer, seed_everything
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.strategies import DDPStrategy
from test_ddp import METHODS, Record, in_two_processes
from test_decode import assert_reproduces, held_out_epochs
from test_runs import INTERRUPTIBLE, interrupted

import brainalign
from brainalign.alignment import InfoNCE, InterpolatedAlignment
from brainalign.augmentations import Original
from brainalign.data import ThingsEEG2
from brainalign.encoders import TSConv
from brainalign.geometries import Lorentz
from brainalign.registry import plugins
from brainalign.vision import OpenCLIP
from brainalign.vision.extraction import FeatureExtractor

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


class Look(Callback):
    """Notes how the last step was taken."""

    def on_train_epoch_end(self, trainer, model):
        Look.graphs = len(model.tuning.replay._graphs) if model.tuning.replay else 0
        Look.bfloat16 = model.tuning.in_bfloat16


class Meddle(Look):
    def on_train_batch_end(self, trainer, model, *_):
        if trainer.global_step == 5:
            model.encoder.head.dropout.p = 0.8


LOOK = ON_GPU, "--trainer.callbacks=test_gpu.Look", "--trainer.max_epochs=4"
SMALL_DATA = "--data.backbone=TinyBackbone", "--data.batch_size=16"
MORE_SAMPLES = "--data.rate=5000", "--trainer.deterministic=true"


@pytest.mark.parametrize(
    "method",
    [
        [],
        ["--trainer.precision=32-true", "--data.val_fraction=0.25", "--data.batch_size=10"],
        ["--trainer.precision=bf16-mixed", "--trainer.gradient_clip_val=0.1"],
        ["--model.gate_input=brain"],
        ["--config=ubp.yaml", *SMALL_DATA],
        ["--config=neurobridge.yaml", *SMALL_DATA, "--data.drop_last=false"],
        ["--config=hyfi_multiblur.yaml", *SMALL_DATA, "--data.drop_last=false"],
        [*METHODS["centroid"][1:], "--model.schedule=cosine"],
        [*METHODS["teachers, several positives"][1:]],
        *(
            [f"--model.encoder={name}", *MORE_SAMPLES]
            for name in ("TSConv", "ShallowNet", "DeepNet", "EEGNet", "ATM")
        ),
    ],
)
@pytest.mark.parametrize("fused", [False, True])
def test_graphs_train_the_very_weights_of_plain_steps(cli, things, method, fused):
    method = [*method, f"--fused_steps={fused}".lower()]
    try:
        plain = cli.fit(*method, *LOOK, "--cuda_graphs=false", name="plain")
        assert Look.graphs == 0
        replayed = cli.fit(*method, *LOOK)
    finally:
        torch.use_deterministic_algorithms(False)
    assert Look.graphs == 2 and replayed.same_weights(plain)
    assert Look.bfloat16 == all("precision" not in word for word in method)


@pytest.mark.parametrize("length", [0, 1e-3, 1, 5, 30])
@pytest.mark.parametrize("gap", [0, 1e-2, 1])
def test_lorentzs_kernels_match_its_plain_formulas(length, gap, device="cuda"):
    u = length * torch.nn.functional.normalize(torch.randn(9, 100))
    v = u + gap * length * torch.randn_like(u) / 10
    t, weights = torch.rand(9, 1), torch.randn(9, 100)
    fast, plain = Lorentz(0.7).to(device), Lorentz(0.7).double()
    fast.use_kernels = True
    assert fast._kernels_for(u.to(device))
    with torch.no_grad():
        ends = [plain.lift(own).float() for own in (u, v)]
    for name, inputs in ("lift", [u]), ("interpolate", [*ends, t]):
        results = []
        for geometry in fast, plain:
            k = geometry.log_curvature
            leaves = [own.to(k).detach().requires_grad_() for own in inputs]
            points = getattr(geometry, name)(*leaves)
            results.append([points, *torch.autograd.grad(points, [*leaves, k], weights.to(k))])
        for ours, expected in zip(*results, strict=True):
            # The gradients of t and k are sums that cancel, so their scale is that of the terms.
            scale = expected.norm() + (results[1][0].norm() if expected.shape != u.shape else 0)
            assert (ours.cpu() - expected).norm() <= 1e-4 * scale + 1e-9


def test_a_callback_may_change_the_model_at_any_step(cli, things):
    words = *LOOK, "--trainer.callbacks=test_gpu.Meddle"
    assert cli.fit(*words).same_weights(cli.fit(*words, "--cuda_graphs=false", name="plain"))


def test_a_resumed_run_equals_an_unbroken_one(cli, things, monkeypatch):
    unbroken = cli.fit(*INTERRUPTIBLE, ON_GPU, name="unbroken")
    interrupted(cli, monkeypatch, ON_GPU)
    assert cli.fit(*INTERRUPTIBLE, ON_GPU).same_weights(unbroken)


class Awkward(brainalign.Encoder):
    """It waits for the device, draws in Python, and needs float32."""

    def __init__(self, spec: brainalign.DataSpec):
        super().__init__()
        self.linear = torch.nn.Linear(spec.n_chans * spec.n_times, spec.embed_dim)

    def forward(self, signals, subjects):
        hidden = self.linear(signals.flatten(1)) * random.uniform(0.9, 1.1)
        return torch.fft.fft(hidden / hidden.std().item()).real


def test_a_plug_in_that_cannot_be_tuned_still_runs(cli, things, monkeypatch):
    monkeypatch.setattr("brainalign.registry._plugins", plugins())
    brainalign.register(Awkward)
    assert cli.fit(*LOOK, "--model.encoder=Awkward").metrics["n_queries"] == 8
    assert (Look.graphs, Look.bfloat16) == (0, False)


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

    save_file(open_clip.create_model("RN50").state_dict(), "rn50.safetensors")
    study.write_images(tmp_path)
    files = {str(n): path for n, path in enumerate(tmp_path.glob("test_images/*/*.png"))}
    found = []
    for tunable in True, False:
        monkeypatch.setattr(OpenCLIP, "tunable", tunable)
        backbone, cache = OpenCLIP(weights="rn50.safetensors"), tmp_path / str(tunable)
        extractor = FeatureExtractor(backbone, {"one": Original()}, cache, torch.device("cuda"))
        found.append(torch.from_numpy(extractor.extract(list(files), files)["one"]))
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
