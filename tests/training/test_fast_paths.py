"""Each fast path on the CPU against the plain one. Those of a GPU are in test_tuning."""

import copy
import os
import sys

import pytest
import torch
from fakes import options
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close
from trainings import METHODS

from brainalign import UserError
from brainalign._utils import resources
from brainalign._utils.layers import FastLinear
from brainalign.alignment import InfoNCE, InterpolatedAlignment
from brainalign.data import ThingsEEG2
from brainalign.encoders import EEGProject, TSConv, folded
from brainalign.encoders.convolutional import ConvEncoder
from brainalign.geometries import Euclidean, Lorentz, Sphere
from brainalign.geometries.numerics import acosh, norm
from brainalign.testing import SPEC
from brainalign.training import callbacks as checkpointing


def with_gradients(function, values, *parameters):
    values = values.clone().requires_grad_()
    output = function(values)
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return output, torch.autograd.grad(output, [values, *parameters], weights.to(output))


def test_norm_and_acosh():
    values = 1 + torch.rand(6, 9, dtype=torch.float64) * torch.logspace(-3, 6, 9)
    assert_close(with_gradients(acosh, values), with_gradients(torch.acosh, values))
    plain = with_gradients(lambda own: own.norm(dim=1, keepdim=True), values)
    assert_close(with_gradients(norm, values), plain)
    assert not with_gradients(acosh, torch.tensor([0.5, 1.0]))[1][0].any()


@pytest.mark.parametrize("half", [False, True], ids=["oneDNN", "padded bfloat16"])
def test_linear(half):
    # Small whole numbers, whose products add up alike in any order.
    layer, values = FastLinear(425, 300), torch.randint(-3, 4, (300, 425)).float()
    for parameter in layer.parameters():
        parameter.data = torch.randint_like(parameter, -3, 4)
    results = []
    for forward in FastLinear.forward, nn.Linear.forward:
        leaf = values.clone().requires_grad_()
        with torch.autocast("cpu", enabled=half):
            output = forward(layer, leaf)
        results.append(
            [output, torch.autograd.grad(output, [leaf, *layer.parameters()], output % 3)]
        )
    assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("make", [Lorentz, Sphere, Euclidean])
def test_large_score_matrices(make):
    def affinities(points):
        return make().to(points.dtype).affinity(*points.unbind(1))

    # Strided rows, as a stack of teachers has.
    points = torch.randn(330, 2, 330) / 18
    with torch.profiler.profile() as profile:
        ours = with_gradients(affinities, points)
    used = {event.name for event in profile.events()}
    assert ("aten::mkldnn_linear" in used) == torch.backends.mkl.is_available()
    assert_close(ours, with_gradients(affinities, points.double()), check_dtype=False)


@pytest.mark.parametrize(("dtype", "offset"), [(torch.float64, 100), (torch.float32, 0)])
def test_ts_conv_in_pieces(monkeypatch, dtype, offset):
    monkeypatch.setattr(folded, "_VALUES_AT_ONCE", 20_000)
    fast = TSConv(SPEC, pointwise=True, dropout=0).to(dtype)
    nn.init.normal_(fast.layers[2].weight)
    nn.init.normal_(fast.layers[2].bias)
    plain, signals = copy.deepcopy(fast).double(), offset + torch.randn(7, 5, 250).to(dtype)
    ours = with_gradients(lambda own: fast(own, None), signals, *fast.parameters())
    theirs = with_gradients(
        lambda own: ConvEncoder.forward(plain, own, None), signals.double(), *plain.parameters()
    )
    close = {"check_dtype": False} | ({"rtol": 1e-4, "atol": 1e-4} if offset == 0 else {})
    assert_close(ours, theirs, **close)
    assert_close(fast.state_dict(), plain.state_dict(), **close)


@pytest.mark.parametrize(
    "change",
    [
        lambda layers: prune.l1_unstructured(layers[1], "weight", 0.5),
        lambda layers: layers[3].register_forward_hook(lambda part, inputs, maps: maps.flip(0)),
        lambda layers: setattr(layers[2], "momentum", None),
    ],
    ids=["pruned", "hooked", "cumulative statistics"],
)
def test_ts_conv_keeps_to_what_a_user_changes(change):
    fast, signals = TSConv(SPEC, dropout=0), torch.randn(7, 5, 250)
    plain = copy.deepcopy(fast)
    for encoder in fast, plain:
        change(encoder.layers)
    for _ in range(2):
        assert_close(
            with_gradients(lambda own: fast(own, None), signals, *fast.parameters()),
            with_gradients(
                lambda own: ConvEncoder.forward(plain, own, None), signals, *plain.parameters()
            ),
        )
    assert_close(fast.state_dict(), plain.state_dict())


@pytest.mark.parametrize(
    "method", [[], METHODS["centroid"], ["--model.encoder=SpatialFilters"]], ids=str
)
def test_every_layer_can_be_pruned(cli, things, method):
    pruning = "--trainer.callbacks.pruning_fn=l1_unstructured", "--trainer.callbacks.amount=0.5"
    weights = cli.fit(*method[-2:], "--trainer.callbacks=ModelPruning", *pruning).checkpoint[
        "state_dict"
    ]
    flat = torch.cat([own.flatten() for name, own in weights.items() if name.endswith(".weight")])
    assert (flat == 0).float().mean() >= 0.45


def test_weights_are_averaged_by_a_trainer_made_in_python(things):
    class Collect(Callback):
        def on_train_epoch_start(self, trainer, model):
            seen.append(model.encoder.head.linear.weight.detach().clone())

    seen, model = [], InterpolatedAlignment(Lorentz(), encoder=EEGProject, loss=InfoNCE())
    Trainer(
        accelerator="cpu",
        max_epochs=4,
        callbacks=[
            Collect(),
            StochasticWeightAveraging(0.01, swa_epoch_start=2, annealing_epochs=1),
        ],
        logger=False,
        enable_checkpointing=False,
    ).fit(model, datamodule=ThingsEEG2(**options()))
    assert_close(model.encoder.head.linear.weight, torch.stack(seen[1:]).mean(0))


class Written(Callback):
    def on_train_epoch_start(self, trainer, model):
        Written.seen.append((trainer.checkpoint_callback.path).exists())


@pytest.mark.parametrize(("rate", "seen"), [(1e-3, [False] * 3), (1e15, [False, True, True])])
def test_short_epochs_hold_their_checkpoints_back(cli, things, monkeypatch, rate, seen):
    monkeypatch.setattr(checkpointing, "_BYTES_PER_SECOND", rate)
    monkeypatch.setattr(Written, "seen", [], raising=False)
    run = cli.fit("--trainer.callbacks=test_fast_paths.Written", "--trainer.max_epochs=3")
    assert Written.seen == seen and run.checkpoint["epoch"] == 2


def halved(number):
    if number == 30:
        raise UserError("Thirty will not do.")
    return number / 2, os.getpid()


def test_work_in_other_processes_keeps_its_order_and_its_messages(monkeypatch):
    monkeypatch.setattr(resources, "usable_cores", lambda: 3)
    values, processes = zip(*resources.map_ahead(halved, range(20)), strict=True)
    assert values == tuple(number / 2 for number in range(20))
    assert len(set(processes) - {os.getpid()}) == 2 * (sys.platform == "linux")
    with pytest.raises(UserError, match=r"^Thirty will not do\.$"):
        list(resources.map_ahead(halved, range(40)))
