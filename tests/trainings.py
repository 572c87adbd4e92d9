"""Ways to train that several modules try: each method, stock callbacks, and two processes."""

import multiprocessing
import os
import socket

import torch
from commands import Cli
from lightning import Callback

from brainalign.studies.workers import warm_up

SMALL = *Cli.SMALL[1:], "--plugins=fakes", "--model.encoder.dropout=0"


DDP = "--config=ddp.yaml", "--trainer.devices=2"


TERMS = (
    "--data.views.text=Text",
    "--model.terms=[{class_path: ViewContrast, init_args: {view: text, first_epoch: 2}},"
    " {class_path: Prototypes, init_args: {first_epoch: -1, rising_epochs: 3}},"
    " {class_path: MSE, init_args: {last_epoch: 1}}, EntailmentCone]",
)


METHODS = {
    "terms": ["--config=hyfi.yaml", *TERMS, "--model.geometry=PoincareBall"],
    "branches": [
        *("--config=hyfi.yaml", "--model=BranchAlignment", "--model.views=[semantic,perceptual]"),
        "--model.front=[{class_path: PerSubject, init_args: {layer: ChannelMix}}]",
        *("--data.subjects=[1,2]", "--data.test_subjects=[1]"),
    ],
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


def in_two_processes(function):
    """It is given the environment that torchrun would set."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    warm_up(["brainalign.studies.job"], sharing_cores=False)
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


SMALL_DATA = "--data.backbone=TinyBackbone", "--data.batch_size=16", "--data.drop_last=false"


MORE_SAMPLES = "--data.rate=5000", "--trainer.deterministic=true"


TUNABLE = (
    {
        "hyfi": [],
        "validated": [
            "--trainer.precision=32-true",
            "--data.val_fraction=0.25",
            "--data.batch_size=10",
        ],
        "clipped": ["--trainer.precision=bf16-mixed", "--trainer.gradient_clip_val=0.1"],
        "t from the brain": ["--model.gate_input=brain"],
        "ubp": ["--config=ubp.yaml", *SMALL_DATA],
        "neurobridge": ["--config=neurobridge.yaml", *SMALL_DATA],
    }
    | {
        name: [f"--model.encoder={name}", *MORE_SAMPLES]
        for name in ("TSConv", "ShallowNet", "DeepNet", "EEGNet", "ATM")
    }
    | {
        "multi-blur": ["--config=hyfi_multiblur.yaml", *SMALL_DATA],
        "centroid": [*METHODS["centroid"][1:], "--model.schedule=cosine"],
        "teachers": METHODS["teachers, several positives"][1:],
        "hyperbolic": ["--config=hyperbolic.yaml"],
        "terms": METHODS["terms"][1:],
        "branches": [
            *METHODS["branches"][1:3],
            "--model.front=[ChannelMix, TimeMix, Offset, ResponseNorm, GraphAttention, Transformer,"
            " ATMAttention, SpectralGate]",
            *("--model.encoder=PooledTSConv", "--model.brain_projector=Noise", *MORE_SAMPLES),
            "--data.rate=1000",
        ],
        "flat": ["--model.geometry=Euclidean"],
        "spherical MLP": ["--config=spherical.yaml", "--model.brain_projector=MLP"],
    }
)


STOCK_CALLBACKS = {
    "LearningRateMonitor": {},
    "ModelCheckpoint": {"monitor": "train_loss"},
    "EarlyStopping": {"monitor": "train_loss", "min_delta": 1e9, "patience": 2},
    "GradientAccumulationScheduler": {"scheduling": {2: 2}},
    "EMAWeightAveraging": {"decay": 0.5},
    "StochasticWeightAveraging": {"swa_lrs": 0.01, "swa_epoch_start": 2},
    "ModelPruning": {"pruning_fn": "l1_unstructured", "amount": 0.1},
}
