"""Each component against a value worked out by hand, or a plain implementation."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import geoopt
import numpy as np
import pandas as pd
import pytest
import torch
from commands import INTERRUPTIBLE, assert_reproduces, held_out_epochs, interrupted
from fakes import Study, options
from lightning import Callback
from scipy.linalg import fractional_matrix_power
from torch.nn import functional
from torch.testing import assert_close

import brainalign
from brainalign.alignment import CentroidAlignment, FusedScoreAlignment, InfoNCE, MultiPositiveNCE
from brainalign.augmentations import SubjectMixing
from brainalign.data import ThingsEEG2
from brainalign.encoders import EEGProject, SpatialFilters
from brainalign.evaluation import CSLS
from brainalign.geometries import Euclidean, Lorentz, Sphere
from brainalign.mixers import ViewMixer
from brainalign.projectors import Adapter, Identity
from brainalign.testing import SPEC

STACK = (
    "--data.views.perceptual={class_path: Stack, init_args: {views: [FoveaBlur, GaussianBlur]}}",
    "--model.mixer=ViewMixer",
)


def test_the_spatial_filter_encoder():
    spec = replace(SPEC, channels=tuple(map(str, range(63))), views={"image": 1024})
    encoder, signals = SpatialFilters(spec).double(), torch.randn(3, 63, 250).double()
    assert sum(parameter.numel() for parameter in encoder.parameters()) == 5_213_049
    assert [layer.p for layer in encoder.over_time[2::3]] == [0.25, 0.65]
    encoder.over_time.eval()
    mixes = torch.einsum("fc,bct->bft", encoder.filters.weight.abs(), signals)
    variance, mean = torch.var_mean(mixes, (0, 2), correction=0, keepdim=True)
    hidden = (mixes - mean) / (variance + 1e-5).sqrt()
    for layer in encoder.over_time[::3]:
        hidden = functional.elu(hidden @ layer.weight.T + layer.bias)
    expected = hidden.flatten(1) @ encoder.output.weight.T + encoder.output.bias
    assert_close(encoder(signals, None), expected)


def test_the_view_mixer():
    mixer = ViewMixer(2, 2, pseudo_views=1)
    assert not mixer.pseudo_views.any() and 0 <= mixer.logits.min() <= mixer.logits.max() <= 1
    mixer.logits.data = torch.tensor([[1.0, 1], [2, 1], [1, 2]]).log()
    mixer.pseudo_views.data = torch.tensor([[4.0, -2]])
    expected = [(0.6 + 2 * 0 + 4) / 4, (0.8 + 1 - 2 * 2) / 4]
    assert_close(mixer(torch.tensor([[[3.0, 4], [0, 7]]])), torch.tensor([expected]))


@pytest.mark.parametrize("dropout_first", [False, True])
def test_the_adapter(dropout_first):
    adapter = Adapter(1, width=2, hidden=1, dropout=0.5, dropout_first=dropout_first)
    first, last = adapter.layers[0], adapter.layers[-1]
    first.weight.data, first.bias.data = torch.ones(1, 1), torch.zeros(1)
    last.weight.data, last.bias.data = torch.tensor([[1.0], [0]]), torch.tensor([0.0, 1])
    output = adapter(-torch.ones(400, 1))
    kept = math.exp(-2) - 1 if dropout_first else 2 * (math.exp(-1) - 1)
    assert (output[:, 0] / output[:, 1]).unique().tolist() == pytest.approx([kept, 0])
    assert_close(output.norm(dim=1), torch.ones(400))


def test_score_fusion():
    model = FusedScoreAlignment(
        geometry=Sphere(),
        views=list(SPEC.views),
        image_projector=Identity,
        lift_brain=False,
        learn_brain_scale=False,
        encoder=EEGProject,
        loss=InfoNCE(1),
    )
    model.build(SPEC)
    model.teacher_logits.data = torch.tensor([1.0, 3]).log()
    brain, features = torch.randn(5, 16), {role: torch.randn(5, 16) for role in SPEC.views}
    first, second = (brain @ functional.normalize(own).T for own in features.values())
    fused = first / 4 + 3 * second / 4

    def symmetric(logits):
        return sum(functional.cross_entropy(own, torch.arange(5)) for own in (logits, logits.T)) / 2

    images = model.embed_images(features)
    expected = symmetric(first) + symmetric(second) + symmetric(fused) / 4
    assert_close(model.pair_loss(brain, images), expected)
    assert_close(model.score(brain, images), fused / brain.norm(dim=1, keepdim=True))


@pytest.mark.parametrize("make", [Euclidean, Sphere, partial(Lorentz, 0.4)])
@pytest.mark.parametrize("length", [0.1, 1, 4])
def test_the_centroid_of_two_equals_is_their_midpoint(make, length):
    geometry = make()
    u = length * torch.randn(9, 8)
    x, y = geometry.lift(u), geometry.lift(u + length * torch.randn(9, 8) / 10)
    middle = geometry.centroid(torch.stack([x, y], 1), torch.full((9, 2), 0.5))
    assert_close(middle, geometry.interpolate(x, y, torch.full((9, 1), 0.5)), rtol=1e-4, atol=1e-4)


def test_the_lorentzian_centroid_minimises_the_squared_lorentzian_distances():
    model = CentroidAlignment(Lorentz(2.0), ["a", "b", "c"], encoder=EEGProject, loss=InfoNCE())
    model.build(replace(SPEC, views={"a": 16, "b": 16, "c": 16}))
    features = {role: torch.randn(4, 16).double() for role in "abc"}
    points, weights = model.double().view_points(features), model.weights(features)
    assert_close(weights, model.gate(features["a"]).softmax(1))
    centre = model.embed_images(features).detach().requires_grad_()
    oracle = geoopt.Lorentz(k=1 / model.geometry.curvature.detach())
    x, y = (oracle.projx(functional.pad(own, (1, 0))) for own in (points, centre[:, None]))
    (weights * oracle.inner(None, x - y)).sum().backward()
    assert_close(centre.grad, torch.zeros_like(centre))


def test_with_one_positive_in_each_row_the_loss_is_infonce():
    affinities = torch.randn(6, 6, requires_grad=True)
    found, expected = MultiPositiveNCE(3).of(affinities, torch.randperm(6)), InfoNCE(3)(affinities)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(own, affinities) for own in (found, expected)))


def test_the_loss_with_several_positives():
    affinities, images = torch.randn(6, 6), [4, 4, 4, 1, 1, 0]
    terms = [
        np.mean(
            [math.log(sum(map(math.exp, row))) - row[j] for j in range(6) if images[j] == image]
        )
        for logits in (3 * affinities, 3 * affinities.T)
        for row, image in zip(logits.tolist(), images, strict=True)
    ]
    found = MultiPositiveNCE(3).of(affinities, torch.tensor(images))
    assert found.item() == pytest.approx(np.mean(terms), rel=1e-5)


def test_a_batch_holds_every_subjects_response_to_its_images():
    study = Study(subjects=(1, 2, 3))
    study.write_images(Path("data/things-eeg2"))
    study.write_ubp(Path("data/things-eeg2"))
    data = ThingsEEG2(**options(protocol="joint", group_by_image=True, batch_size=16))
    epoch = list(data.train_dataloader())
    assert [len(batch.rows) for batch in epoch] == [15] * 7 + [3]
    assert sorted(torch.cat([batch.rows for batch in epoch]).tolist()) == list(range(108))
    for batch in epoch:
        for image in batch.targets.unique():
            assert sorted(batch.subjects[batch.targets == image].tolist()) == [0, 1, 2]
    torch.manual_seed(1)
    assert not torch.equal(next(iter(data.train_dataloader())).targets, epoch[0].targets)


def test_subject_mixing():
    # Each row marks itself. The last is alone with its image, and rows 0 and 1 share a subject.
    subjects, images = torch.tensor([0, 0, 1, 2, 0, 1, 2]), torch.tensor([0, 0, 0, 0, 1, 1, 2])
    draw = partial(SubjectMixing().apply_knowing, torch.eye(7)[..., None], subjects, images)
    shares = torch.stack([draw()[..., 0] for _ in range(1000)])
    allowed = (images[:, None] == images) & (subjects[:, None] != subjects) | torch.eye(7).bool()
    assert torch.equal(shares.any(0), allowed) and ((shares > 0).sum(2) <= 2).all()
    assert_close(shares.sum(2), torch.ones(1000, 7))
    own = shares.diagonal(dim1=1, dim2=2)[:, :6]
    # Beta(0.5, 0.5) has the variance 1 / 8.
    assert (own.mean().item(), own.var().item()) == pytest.approx((0.5, 0.125), abs=0.015)


def plain_csls(queries, gallery, k):
    def whitened(points):
        covariance = np.cov(points.T)
        shrunk = 0.15 * covariance + 0.85 * np.diag(covariance).mean() * np.eye(len(covariance))
        white = (points - points.mean(0)) @ fractional_matrix_power(shrunk, -0.5)
        return white / np.linalg.norm(white, axis=1, keepdims=True)

    cosines = whitened(queries) @ whitened(gallery).T
    by_query, by_image = (np.sort(own)[:, -k:].mean(1) for own in (cosines, cosines.T))
    return 2 * cosines - by_query[:, None] - by_image


@pytest.mark.parametrize("k", [1, 2])
def test_csls(k):
    queries, gallery = torch.randn(7, 10).double() + 3, torch.randn(9, 10).double()
    expected = plain_csls(queries.numpy(), gallery.numpy(), k)
    assert CSLS(k).score(queries, gallery).numpy() == pytest.approx(expected)


def test_calibration_is_by_subject_marked_and_no_part_of_training(cli, things, study):
    words = "--data.subjects=[1,2]", "--data.val_fraction=0.25", "--select_by=val_top1"
    plain, run = cli.fit(*words, name="plain"), cli.fit(*words, "--config=calibrated.yaml")
    assert (
        run.same_weights(plain) and run.metrics["transductive"] and "(transductive)" in run.output
    )
    assert not plain.metrics["transductive"] and "transductive" not in plain.output
    decoder, stored = brainalign.load(run.path), np.load(run.path / "scores.npz")
    epochs = held_out_epochs(study, 2, unit=1)
    queries = decoder.embed_brain(
        epochs[epochs.metadata["image"].argsort().to_numpy()], average_by="image"
    )
    expected = plain_csls(queries, decoder.embed_images(things / "test_images"), 2)
    assert stored["scores"][8:] == pytest.approx(expected, abs=1e-3) and stored["transductive"]
    assert "test_top1" not in pd.read_csv(run.path / "logs/version_0/metrics.csv")
    later = "--config=plain/config.yaml", "--config=calibrated.yaml", "--run_dir=plain"
    for said in cli("test", *later), cli("evaluate", run.path):
        assert f"MRR {run.metrics['mrr']:.3f}" in said and "(transductive)" in said
    assert "(transductive)" in cli("predict", *later)
    assert np.array_equal(np.load("plain/predictions.npz")["scores"], stored["scores"])


def test_transductive_results_share_no_column(cli, things):
    cli(*cli.study(grid="model.calibration: [null, CSLS]"))
    results = pd.read_csv("study/results.csv")
    assert results["top1"].notna().tolist() == [True, True, False, False]
    assert results["top1_transductive"].notna().tolist() == results["transductive"].tolist()
    tables = Path("study/summary.md").read_text().split("Top-1 / top-5 accuracy in")[1:]
    assert [("CSLS" in own, "(transductive)" in own) for own in tables] == [
        (False,) * 2,
        (True,) * 2,
    ]
    assert pd.read_csv("study/comparisons.csv").empty


class Rates(Callback):
    def on_train_epoch_start(self, trainer, model):
        Rates.seen.append(trainer.optimizers[0].param_groups[0]["lr"])


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("cosine", [0.5, 1, 1, 0.75, 0.25]), ("constant", [0.5, 1, 1, 1, 1])],
)
def test_schedules(cli, things, monkeypatch, schedule, rates):
    monkeypatch.setattr(Rates, "seen", [], raising=False)
    words = f"--model.schedule={schedule}", "--model.warmup_epochs=2"
    unbroken = cli.fit(
        *INTERRUPTIBLE, *words, "--trainer.callbacks=test_later_methods.Rates", name="whole"
    )
    assert Rates.seen == pytest.approx([3e-4 * rate for rate in rates])
    interrupted(cli, monkeypatch, *words)
    assert cli.fit(*INTERRUPTIBLE, *words).same_weights(unbroken)


def test_a_stack_as_one_end_of_the_geodesic(cli, things, study):
    features = study.write_npz("features.npz")
    for name, images, more in (
        ("ready", features, [f"--data.features={features}"]),
        ("files", things / "test_images", []),
    ):
        run = cli.fit(*STACK, *more, name=name)
        assert run.checkpoint["state_dict"]["mixer.0.logits"].shape == (6, 12)
        epochs = held_out_epochs(study, unit=1)
        table = brainalign.load(run.path).rank(epochs, images, 99, average_by="image")
        assert_reproduces(table, np.load(run.path / "scores.npz"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (STACK[:1], "Add --model.mixer ViewMixer"),
        (STACK[1:], "no stack"),
        (["--data.augmentations=[SubjectMixing]"], "--data.group_by_image"),
        (
            ["--data.protocol=joint", "--data.group_by_image=true", "--data.batch_size=3"],
            "two images",
        ),
        (["--model.gate_input=brain", "--model.calibration=CSLS"], "one gallery"),
        (["--model=CentroidAlignment", "--model.views=[semantic]"], "two or more"),
        (["--data.views.semantic=Layers", "--data.views.semantic.layers=2"], "only its final"),
    ],
)
def test_mistakes(cli, things, words, message):
    assert message in cli.fit_error(*words)
    assert not Path("run").exists()


class WithoutFloat64(torch.Tensor):
    """As on Apple's GPUs, until it is brought to the host."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is torch.Tensor.cpu:
            return args[0].as_subclass(torch.Tensor)
        result = super().__torch_function__(function, types, args, kwargs)
        if (
            isinstance(result, cls)
            and torch.Tensor.as_subclass(result, torch.Tensor).dtype == torch.float64
        ):
            raise TypeError("this device has no float64")
        return result


def test_calibration_needs_no_float64_on_the_device():
    queries, gallery = torch.randn(9, 4), torch.randn(5, 4)
    on_device = [points.as_subclass(WithoutFloat64) for points in (queries, gallery)]
    with pytest.raises(TypeError, match="no float64"):
        on_device[0].double()
    assert torch.equal(CSLS().score(*on_device), CSLS().score(queries, gallery))
