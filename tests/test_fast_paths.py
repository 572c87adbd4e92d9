"""Each fast path on the CPU against the plain one. Those of a GPU are in test_tuning."""

import copy
import os
import sys

import pytest
import torch
from lightning import Callback
from torch import nn
from torch.testing import assert_close

from brainalign import UserError, parallel
from brainalign.encoders import TSConv, folded
from brainalign.encoders.convolutional import ConvEncoder
from brainalign.geometries import Euclidean, Lorentz, Sphere
from brainalign.geometries.numerics import acosh, norm
from brainalign.layers import FastLinear
from brainalign.runs import callbacks
from brainalign.testing import SPEC

# What float32 leaves of a sum of some hundred terms.
SUMS = {"rtol": 1e-4, "atol": 1e-4}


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
    assert_close(ours, with_gradients(affinities, points.double()), check_dtype=False, **SUMS)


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
    close = {"check_dtype": False} | (SUMS if offset == 0 else {})
    assert_close(ours, theirs, **close)
    assert_close(fast.state_dict(), plain.state_dict(), **close)


class Written(Callback):
    def on_train_epoch_start(self, trainer, model):
        Written.seen.append((trainer.checkpoint_callback.path).exists())


@pytest.mark.parametrize(("rate", "seen"), [(1e-3, [False] * 3), (1e15, [False, True, True])])
def test_short_epochs_hold_their_checkpoints_back(cli, things, monkeypatch, rate, seen):
    monkeypatch.setattr(callbacks, "_BYTES_PER_SECOND", rate)
    monkeypatch.setattr(Written, "seen", [], raising=False)
    run = cli.fit("--trainer.callbacks=test_fast_paths.Written", "--trainer.max_epochs=3")
    assert Written.seen == seen and run.checkpoint["epoch"] == 2


def halved(number):
    if number == 30:
        raise UserError("Thirty will not do.")
    return number / 2, os.getpid()


def test_work_in_other_processes_keeps_its_order_and_its_messages(monkeypatch):
    monkeypatch.setattr(parallel, "usable_cores", lambda: 3)
    values, processes = zip(*parallel.map_ahead(halved, range(20)), strict=True)
    assert values == tuple(number / 2 for number in range(20))
    assert len(set(processes) - {os.getpid()}) == 2 * (sys.platform == "linux")
    with pytest.raises(UserError, match=r"^Thirty will not do\.$"):
        list(parallel.map_ahead(halved, range(40)))
