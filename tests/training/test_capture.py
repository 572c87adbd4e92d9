"""Capturing a CUDA graph, on a stand-in that keeps the rules of every PyTorch that we allow."""

import gc
import weakref

import pytest
import taped_graphs
import torch
from lightning import Callback

from brainalign.encoders import EEGProject

FOUR_EPOCHS = "--trainer.max_epochs=4", "--trainer.callbacks=test_capture.Look"


class Look(Callback):
    def on_train_epoch_end(self, trainer, model):
        replay = model.steps.replay
        Look.n_graphs, Look.replay = (replay.n_graphs, weakref.ref(replay)) if replay else (0, None)


@pytest.fixture
def cuda(things, monkeypatch):
    return taped_graphs.put_in(monkeypatch.setattr)


def test_pytorchs_own_waits_do_not_prevent_a_graph(cli, cuda):
    plain = cli.fit(*FOUR_EPOCHS, "--cuda_graphs=false", name="plain")
    assert cli.fit(*FOUR_EPOCHS).same_weights(plain)
    assert Look.n_graphs == 2
    assert cuda.pytorchs_waits == ["capture_begin", "the first draw"] * 2


@pytest.mark.parametrize(
    ("place", "failure"),
    [
        ("before the start", RuntimeError),
        ("after the start", RuntimeError),
        ("at the first draw", RuntimeError),
        ("in the backward pass", torch.OutOfMemoryError),
        ("in the backward pass", AssertionError),
        ("at the end", RuntimeError),
        ("in the first replay", RuntimeError),
    ],
)
def test_a_capture_that_fails_is_ended_and_gives_the_plain_result(
    cli, cuda, caplog, place, failure
):
    plain = cli.fit(*FOUR_EPOCHS, "--cuda_graphs=false", name="plain")
    cuda.fails_at, cuda.failure = place, failure
    assert cli.fit(*FOUR_EPOCHS).same_weights(plain)
    assert Look.n_graphs == 0 and caplog.text.count("goes on with plain steps") == 1
    assert not (cuda.is_capturing or cuda.generator.is_in_capture_mode or cuda.refusal)


def test_ctrl_c_ends_a_capture(cli, cuda, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    cuda.fails_at, cuda.failure = "at the first draw", KeyboardInterrupt
    with pytest.raises(SystemExit):
        cli.fit(*FOUR_EPOCHS)
    assert not (cuda.is_capturing or cuda.generator.is_in_capture_mode)


def test_a_model_that_waits_for_the_device_never_spoils_a_capture(cli, cuda, caplog, monkeypatch):
    forward = EEGProject.forward

    def waiting(self, signals, subjects):
        return forward(self, signals / signals.std().item(), subjects)

    monkeypatch.setattr(EEGProject, "forward", waiting)
    cli.fit(*FOUR_EPOCHS)
    assert "synchronizing CUDA operation" in caplog.text
    assert cuda.n_spoiled == 0 and cuda.pytorchs_waits == []


def test_graphs_are_freed_without_the_garbage_collector(cli, cuda):
    """It could otherwise free them during a later run's capture, which CUDA forbids."""
    gc.disable()
    try:
        cli.fit(*FOUR_EPOCHS)
        assert Look.n_graphs == 2 and Look.replay() is None
    finally:
        gc.enable()
