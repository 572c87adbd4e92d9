"""The encoding model and the linear decoder."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import Run, assert_reproduces
from planted import Planted

import brainalign
from brainalign.linear import design as designs
from brainalign.linear import search
from brainalign.linear.closed_form import ClosedFormMethod
from brainalign.linear.observed import Observed
from brainalign.registry import plugins
from brainalign.testing import check_plugin

BOTH = pytest.mark.parametrize(
    "method",
    [("encoding.yaml", None), ("ridge.yaml", {"image": "signal"})],
    ids=["encoding", "ridge"],
)


def chosen(run):
    return pd.read_csv(run.path / "logs/version_0/metrics.csv").iloc[0]


@BOTH
def test_it_learns_and_serves_like_any_run(cli, method):
    world = Planted()
    epochs = world.epochs()
    run = brainalign.fit(*world.layers(*method), epochs=epochs, run_dir="run")
    assert run.metrics["pairwise"] > 0.8
    assert f"MRR {run.metrics['mrr']:.3f}" in cli("evaluate", "run")
    assert f"MRR {run.metrics['mrr']:.3f}" in cli("test", "-c", "run/config.yaml", "--run_dir=run")
    decoder = brainalign.load(run.export("model.pt"))
    table = decoder.rank(epochs["split == 'test'"], "candidates.npz", 100, average_by="image")
    assert_reproduces(table, run.scores)


@BOTH
def test_the_algebra_stays_on_the_host_beside_apples_gpu(method, monkeypatch):
    """That device lacks the decompositions. This one is only named, so any use of it raises."""
    world, on_fit_start, move = Planted(), ClosedFormMethod.on_fit_start, ClosedFormMethod.to
    apple = torch.device("mps")

    def to(self, device, *more):
        if device != apple:
            return move(self, device, *more)
        self._device = apple

    def on_apples_gpu(self):
        self.to(apple)
        on_fit_start(self)
        assert self.device == apple
        self.to("cpu")

    monkeypatch.setattr(ClosedFormMethod, "to", to)
    monkeypatch.setattr(ClosedFormMethod, "on_fit_start", on_apples_gpu)
    assert brainalign.fit(*world.layers(*method), epochs=world.epochs()).metrics["pairwise"] > 0.8


@BOTH
def test_replacing_the_test_set_changes_no_fitted_value(method):
    runs = []
    for n_test in 100, 20:
        world, other = Planted(), np.random.default_rng(n_test)
        epochs = world.epochs()
        epochs._data[800:] = other.normal(size=epochs._data[800:].shape)
        for rows in world.features.values():
            rows[200:] = other.normal(size=rows[200:].shape)
        run = brainalign.fit(*world.layers(*method), epochs=epochs[: 800 + 4 * n_test])
        runs.append(Run(run.path, ""))
    assert runs[0].same_weights(runs[1]) and runs[1].metrics["n_queries"] == 20


@BOTH
def test_shuffled_labels_give_chance(method):
    world = Planted(n_test=400)
    epochs = world.epochs(repetitions=(1, 4))
    layers, results = world.layers(*method), []
    # One shuffle leaves a chance likeness between the fitted map and the true one.
    for seed in range(8):
        epochs._data[:200] = np.random.default_rng(seed).permutation(epochs._data[:200])
        results.append(brainalign.fit(*layers, epochs=epochs).metrics)
    means = pd.DataFrame(results)[["pairwise", "top1"]].mean()
    assert means["pairwise"] == pytest.approx(0.5, abs=0.03) and means["top1"] < 0.006


def test_it_finds_the_view_and_the_bins_that_hold_the_signal():
    world = Planted(n_train=600)
    found = chosen(brainalign.fit(*world.layers(), epochs=world.epochs()))
    assert found["share_signal"] > 0.9 and found["bin_ms"] in (20, 40)


def test_it_finds_the_cell_that_the_population_looks_at():
    features = torch.randn(400, 20 * 9)
    signals = features.view(400, 20, 9)[..., 4] @ torch.randn(20, 10) + 4 * torch.randn(400, 10)
    images = torch.arange(400)
    observed = Observed(images, images, signals[..., None], signals[..., None])
    by_cell = search.solve(designs.Design.of([features], [9]), observed).design.scale.view(20, 9)
    assert by_cell[:, 4].square().sum() > 0.9 * by_cell.square().sum()


def test_a_problem_too_large_to_solve_whole_is_nearly_as_well_solved(monkeypatch):
    world = Planted(n_train=600)
    layers, epochs = world.layers(), world.epochs()
    whole = brainalign.fit(*layers, epochs=epochs).metrics["mrr"]
    monkeypatch.setattr(designs, "MOST_DIMENSIONS", 40)
    monkeypatch.setattr(search, "_MOST_IMAGES_FOR_WEIGHTS", 200)
    monkeypatch.setattr("brainalign.linear.ridge._MOST_ROWS_JUDGED", 300)
    assert brainalign.fit(*layers, epochs=epochs).metrics["mrr"] == pytest.approx(whole, abs=0.05)


def test_each_subject_has_a_map_and_a_stranger_the_shared_one():
    world = Planted()
    epochs, layers = {1: world.epochs(1), 2: world.epochs(2), 3: world.epochs(1)}, world.layers()
    alone = brainalign.fit(*layers, {"data.subjects": [1]}, epochs=epochs)
    joint = brainalign.fit(*layers, {"data.protocol": "joint"}, epochs=epochs)
    first = joint.metrics["by_subject"]["sub-01"]
    assert first["pairwise"] == pytest.approx(alone.metrics["pairwise"], abs=0.02)
    assert all(each["pairwise"] > 0.8 for each in joint.metrics["by_subject"].values())
    trials = epochs[2]["split == 'test'"]
    table = joint.decoder().rank(trials, "candidates.npz", 100, average_by="image", subject=2)
    assert_reproduces(table, joint.scores, subject=2)
    assert "probability" in table
    assert "probability" not in joint.decoder().rank(trials, "candidates.npz", subject=9)
    # Subject 3 responds as subject 1 does, and subject 2 as nobody else.
    loso = brainalign.study(*layers, epochs=epochs, protocol="loso").runs
    assert loso[2].metrics["pairwise"] > 0.7 > loso[1].metrics["pairwise"]


@pytest.mark.parametrize("train_repetitions", [None, 1])
def test_probabilities_hold_for_any_number_of_repetitions(train_repetitions):
    world = Planted(n_train=600, n_test=400, noise=1.5)
    epochs = world.epochs(repetitions=(4, 4))
    more = {"data.train_repetitions": train_repetitions}
    decoder = brainalign.fit(*world.layers(), more, epochs=epochs).decoder()
    for average_by in None, "image":
        table = decoder.rank(
            epochs["split == 'test'"], "candidates.npz", 400, average_by=average_by
        )
        assert table.groupby("epoch")["probability"].sum().to_numpy() == pytest.approx(1, abs=1e-4)
        said = table.query("rank == 1")["probability"].mean()
        assert said == pytest.approx(table.attrs["accuracy"]["top1"], abs=0.06)


def test_another_method_has_probabilities_if_it_held_concepts_out(monkeypatch):
    world = Planted(n_train=1000, n_test=300, noise=1.0)
    epochs, layers = world.epochs(), world.layers("ridge.yaml", {"image": "signal"})
    trials = epochs["split == 'test'"]
    assert "probability" not in brainalign.fit(*layers, epochs=epochs).decoder().rank(
        trials, "candidates.npz"
    )
    run = brainalign.fit(*layers, {"data.val_fraction": 0.3}, epochs=epochs)
    monkeypatch.setattr("brainalign.decoding.candidates.IMAGES_AT_ONCE", 64)
    for decoder in run.decoder(), brainalign.load(run.export("model.pt")):
        table = decoder.rank(trials, "candidates.npz", 1, average_by="image")
        assert table["probability"].mean() == pytest.approx(run.metrics["top1"], abs=0.06)
        single = decoder.rank(trials, "candidates.npz")
        assert "probability" not in single and "means of 4 to 5" in single.attrs["notes"][-1]


def test_bad_and_flat_channels_and_another_unit_change_little():
    world = Planted()
    epochs, layers = world.epochs(), world.layers()
    epochs.info["bads"], epochs._data[:, 1] = ["0"], 0
    plain = brainalign.fit(*layers, epochs=epochs)
    epochs._data *= 1e-13
    tiny = brainalign.fit(*layers, {"data.whitening": "none"}, epochs=epochs)
    assert tiny.metrics["pairwise"] == pytest.approx(plain.metrics["pairwise"], abs=0.03)
    assert plain.metrics["pairwise"] > 0.75


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data.augmentations": ["TimeShift"]}, "step by step"),
        ({"early_stopping": {"patience": 2}}, "step by step"),
        ({"init_from": "other"}, "by --borrow_from"),
        ({"trainer.limit_train_batches": 0}, "step by step"),
        ({"data.val_fraction": 0.2, "trainer.limit_val_batches": 2}, "step by step"),
        ({"trainer.precision": "bf16-mixed"}, "step by step"),
        ({"trainer": {"devices": 2, "strategy": "ddp"}, "run_dir": "run"}, "step by step"),
        ({"model.learning_rate": 0.1}, "no option"),
        ({"model.views": ["other"]}, "needs a view named other"),
        ({"data.val_fraction": 0.97}, "needs 5"),
    ],
)
def test_what_it_cannot_use_is_refused(options, message):
    world = Planted()
    with pytest.raises(brainalign.UserError, match=message):
        brainalign.fit(*world.layers(), options, epochs=world.epochs())


def test_a_subset_of_the_views():
    world = Planted(n_train=60, n_test=20)
    epochs = world.epochs()
    subset = brainalign.fit(*world.layers(), {"model.views": ["signal"]}, epochs=epochs)
    alone = brainalign.fit(*world.layers(roles={"signal": "signal"}), epochs=epochs)
    assert np.array_equal(subset.scores["scores"], alone.scores["scores"])


@pytest.mark.parametrize("protocol", ["intra", "joint"])
def test_queries_scored_together(protocol):
    world = Planted(n_train=100, n_test=30, noise=1)
    epochs = {subject: world.epochs(subject) for subject in (1, 2)}
    run = brainalign.fit(
        *world.layers(), "calibrated.yaml", {"data.protocol": protocol}, epochs=epochs
    )
    assert run.metrics["transductive"] and run.metrics["pairwise"] > 0.9
    table = brainalign.analysis.accuracy_by_queries(run, [30])
    by_subject = [figures["top1"] for figures in run.metrics["by_subject"].values()]
    assert table["top1_transductive"].tolist() == pytest.approx(by_subject)


def test_the_closed_form_method_in_the_manual(monkeypatch):
    monkeypatch.setattr("brainalign.registry._plugins", plugins())
    manual = (Path(__file__).parents[2] / "docs/plugins.md").read_text()
    code = manual.split("## A closed-form method")[1].split("```python")[1].split("run = ")[0]
    exec(code, names := {"__name__": "__main__"})
    check_plugin(names["LeastSquares"])
    world = Planted(n_train=300, n_test=30, noise=0.5)
    layers, epochs = world.layers("ridge.yaml", {"image": "signal"}), world.epochs()
    run = brainalign.fit(*layers, {"model": names["LeastSquares"]}, epochs=epochs)
    assert run.metrics["pairwise"] > 0.8
    trials = epochs["split == 'test'"]
    table = run.decoder().rank(trials, "candidates.npz", 30, average_by="image")
    assert_reproduces(table, run.scores)

    slips = {
        ('self.register_buffer("weights", ', 'setattr(self, "weights", '): "would not keep",
        ("@ targets", "@ targets / 0"): "NaN or infinite values in weights",
    }
    for slip, message in slips.items():
        exec(code.replace(*slip), names)
        with pytest.raises(brainalign.UserError, match=message):
            brainalign.fit(*layers, {"model": names["LeastSquares"]}, epochs=epochs)


@pytest.mark.slow
def test_its_report_and_its_wandb_run():
    from wandb_files import read_back

    world = Planted()
    run = brainalign.fit(
        *world.layers(), "wandb.yaml", {"wandb.offline": True}, epochs=world.epochs()
    )
    assert "share_signal" in str(read_back(run.path))
    assert "EncodingModel" in run.report().read_text()
    assert Path(run.path, "report_figures", "masked_windows.png").is_file()


@pytest.mark.gpu
@BOTH
def test_a_gpu_fits_it_too(method):
    world = Planted()
    layers, epochs = world.layers(*method), world.epochs()
    cpu, gpu = (
        brainalign.fit(*layers, {"trainer.accelerator": on}, epochs=epochs) for on in ("cpu", "gpu")
    )
    assert gpu.metrics["pairwise"] == pytest.approx(cpu.metrics["pairwise"], abs=0.02)
