"""A GPU's fast steps against plain ones: on a GPU, and on a CPU that keeps a graph's rules."""

import random
from pathlib import Path

import pytest
import taped_graphs
import torch
import yaml
from commands import INTERRUPTIBLE, interrupted
from lightning import Callback
from trainings import STOCK_CALLBACKS, TUNABLE

import brainalign
from brainalign.data import module
from brainalign.encoders import EEGProject
from brainalign.registry import plugins
from brainalign.training.graphs import GraphReplay

pytestmark = pytest.mark.slow


class Look(Callback):
    """Notes how the last step was taken."""

    def on_train_epoch_end(self, trainer, model):
        Look.graphs = model.steps.replay.n_graphs if model.steps.replay else 0
        Look.bfloat16 = model.steps.in_bfloat16


class ChangeDropout(Look):
    def on_train_batch_end(self, trainer, model, *_):
        if trainer.global_step == 5:
            model.encoder.head.dropout.p = 0.8


class ChangeRate(Look):
    def on_train_epoch_start(self, trainer, model):
        if trainer.current_epoch == 2:
            trainer.optimizers[0].param_groups[0]["lr"] /= 2


class Freeze(Look):
    def on_train_epoch_start(self, trainer, model):
        model.encoder.requires_grad_(trainer.current_epoch != 2)


class AddHook(Look):
    def on_train_epoch_start(self, trainer, model):
        if trainer.current_epoch == 2:
            model.encoder.register_forward_hook(lambda part, inputs, output: output.flip(1))


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def accelerator(request, monkeypatch):
    if request.param == "cpu":
        taped_graphs.put_in(monkeypatch.setattr)
    yield f"--trainer.accelerator={request.param}"
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def fit(cli, things, accelerator):
    def watched(*words, look="Look", name="run"):
        own = f"--trainer.callbacks=test_tuning.{look}", "--trainer.max_epochs=4"
        return cli.fit(*words, accelerator, *own, name=name)

    return watched


def logged(run):
    (table,) = run.path.rglob("metrics.csv")
    return table.read_text()


@pytest.mark.parametrize("name", TUNABLE)
def test_graphs_train_the_very_weights_of_plain_steps(fit, name):
    method = TUNABLE[name]
    plain = fit(*method, "--cuda_graphs=false", name="plain")
    assert Look.graphs == 0
    replayed = fit(*method)
    assert Look.graphs == 2 and replayed.same_weights(plain)
    assert logged(replayed) == logged(plain)
    assert Look.bfloat16 == all("precision" not in word for word in method)


@pytest.mark.parametrize("change", ["ChangeDropout", "ChangeRate", "Freeze", "AddHook"])
def test_a_callback_may_change_the_training(fit, change):
    plain = fit("--cuda_graphs=false", look=change, name="plain")
    assert fit(look=change).same_weights(plain)


@pytest.mark.parametrize("name", STOCK_CALLBACKS)
def test_lightnings_own_callbacks_keep_working(cli, things, accelerator, name):
    callback = {"class_path": name, "init_args": STOCK_CALLBACKS[name]}
    Path("own.yaml").write_text(yaml.safe_dump({"trainer": {"callbacks": [callback]}}))
    words = *TUNABLE["TSConv"], "--config=own.yaml", "--early_stopping=null", accelerator
    plain = cli.fit(*words, "--trainer.max_epochs=4", "--cuda_graphs=false", name="plain")
    replayed = cli.fit(*words, "--trainer.max_epochs=4")
    assert replayed.same_weights(plain) and logged(replayed) == logged(plain)


def test_gradients_accumulate(fit):
    words = "--trainer.accumulate_grad_batches=2"
    assert fit(words).same_weights(fit(words, "--cuda_graphs=false", name="plain"))


def test_a_step_without_room_for_a_graph(fit, monkeypatch):
    monkeypatch.setattr(GraphReplay, "_has_room", lambda _: False)
    plain = fit("--cuda_graphs=false", name="plain")
    assert fit().same_weights(plain) and Look.graphs == 0


def test_a_resumed_run_equals_an_unbroken_one(cli, things, monkeypatch, accelerator):
    unbroken = cli.fit(*INTERRUPTIBLE, accelerator, name="unbroken")
    interrupted(cli, monkeypatch, accelerator)
    assert cli.fit(*INTERRUPTIBLE, accelerator).same_weights(unbroken)


class Steady(brainalign.Encoder):
    tunable = True

    def __init__(self, spec: brainalign.DataSpec):
        super().__init__()
        self.linear = torch.nn.Linear(spec.n_chans * spec.n_times, spec.embed_dim)

    def forward(self, signals, subjects):
        return self.linear(signals.flatten(1))


class Awkward(Steady):
    """It waits for the device, draws in Python, and needs float32."""

    tunable = False

    def forward(self, signals, subjects):
        hidden = super().forward(signals, subjects) * random.uniform(0.9, 1.1)
        return torch.fft.fft(hidden / hidden.std().item()).real


class Renamed(EEGProject):
    pass


class Undeclared(EEGProject):
    def forward(self, signals, subjects):
        return super().forward(signals, subjects) * random.uniform(0.9, 1.1)


@pytest.mark.parametrize(
    ("encoder", "steps"),
    [(Steady, (2, True)), (Awkward, (0, False)), (Renamed, (2, True)), (Undeclared, (0, False))],
)
def test_a_users_plug_in_runs_with_no_option_set(fit, monkeypatch, encoder, steps):
    monkeypatch.setattr("brainalign.registry._plugins", plugins())
    brainalign.register(encoder)
    assert fit(f"--model.encoder={encoder.__name__}").metrics["n_queries"] == 8
    assert (Look.graphs, Look.bfloat16) == steps


@pytest.mark.parametrize(
    "work",
    [torch.Tensor.item, torch.nonzero, lambda own: own[own > 0], lambda own: own[[0, 0]]],
)
def test_the_tape_refuses_what_a_graph_would(work):
    graph = taped_graphs.TapedGraph(taped_graphs.Cuda())
    with pytest.raises(taped_graphs.NotCapturableError), graph:
        work(torch.ones(1))


class Waits(Steady):
    """It says that it is tunable, and waits for the device after it has drawn and counted."""

    tunable = True

    def __init__(self, spec: brainalign.DataSpec):
        super().__init__(spec)
        self.norm = torch.nn.BatchNorm1d(spec.embed_dim)

    def forward(self, signals, subjects):
        hidden = self.norm(torch.dropout(super().forward(signals, subjects), 0.2, self.training))
        return self.finish(hidden)

    def finish(self, hidden):
        return hidden / hidden.std().item()


class DrawsInPython(Waits):
    tunable = True

    def finish(self, hidden):
        return hidden * random.uniform(0.5, 1.5)


class CountsInPython(Waits):
    """Its count acts only later, when a graph would long have frozen it."""

    tunable = True
    calls = 0

    def finish(self, hidden):
        self.calls += 1
        return hidden * (1 + (self.calls > 8))


@pytest.mark.parametrize(
    ("encoder", "cause"),
    [(Waits, "not be captured"), (DrawsInPython, "differed"), (CountsInPython, "")],
)
def test_a_graph_that_fails_gives_way_to_plain_steps(fit, monkeypatch, caplog, encoder, cause):
    monkeypatch.setattr("brainalign.registry._plugins", plugins())
    chosen = f"--model.encoder={brainalign.register(encoder).__name__}"
    plain = fit(chosen, "--cuda_graphs=false", name="plain")
    replayed = fit(chosen)
    assert replayed.same_weights(plain) and logged(replayed) == logged(plain) and Look.graphs == 0
    assert caplog.text.count("goes on with plain steps") == 1 and cause in caplog.text


@pytest.mark.parametrize("placement", ["device", "stream"])
def test_signals_are_held_in_the_bits_that_training_uses(fit, monkeypatch, placement):
    real, held = module.place, []
    monkeypatch.setattr(module, "place", lambda *a, **k: held.append(k["dtype"]) or real(*a, **k))
    narrow = fit(f"--data.placement={placement}")
    assert held == [torch.bfloat16, torch.float32]
    monkeypatch.setattr(module, "place", lambda *a, **_: real(*a))
    assert fit(name="wide").same_weights(narrow)
