"""Loss terms against plain loops and values worked out by hand, and in whole runs."""

import json
import math

import pytest
import torch
from commands import INTERRUPTIBLE, interrupted, log
from torch.nn.functional import cross_entropy, normalize
from torch.testing import assert_close
from trainings import TERMS

import brainalign
from brainalign.alignment import MSE, EntailmentCone, InfoNCE, Pairs, Prototypes, ViewContrast
from brainalign.geometries import Lorentz, PoincareBall, Sphere
from brainalign.projectors import Identity
from brainalign.registry import plugins
from brainalign.spec import DataSpec


def through(term, brain, images, geometry=None, concepts=None, epoch=None, **features):
    geometry, rows = geometry or Sphere(), torch.arange(len(brain))
    if epoch in (None, 1):
        widths = {role: each.shape[1] for role, each in features.items()}
        term.build(DataSpec((), (), 1, (1,), widths), brain.shape[1], geometry)
    term.start_epoch(epoch or 1, 5, brain.detach())
    concepts = rows if concepts is None else concepts
    return term(Pairs(brain, images, features, rows, concepts, 0 * rows, geometry, InfoNCE(3.0)))


@pytest.mark.parametrize("scale", [None, 7.0])
def test_contrast_with_a_view_is_clips_loss(scale):
    brain, text = torch.randn(2, 6, 4)
    logits, labels = (scale or 3) * brain @ normalize(text).T, torch.arange(6)
    expected = (cross_entropy(logits, labels) + cross_entropy(logits.T, labels)) / 2
    term = ViewContrast("text", scale and InfoNCE(scale), projector=Identity)
    assert_close(through(term, brain, torch.randn(6, 4), text=text), expected)


def test_the_squared_error():
    brain, images = torch.tensor([[1.0, 2], [0, 0]]), torch.tensor([[0.0, 0], [3, 0]])
    assert through(MSE(), brain, images) == (1 + 4 + 9) / 4
    text = torch.tensor([[0.0, 5], [2, 0]])
    assert through(MSE("text", Identity), brain, images, text=text) == (1 + 1 + 1) / 4


def test_prototypes_follow_a_plain_loop():
    term, concepts = Prototypes(rising_epochs=2), torch.tensor([3, 0, 3, 3, 1, 0])
    through(term, *torch.randn(2, 6, 4), concepts=concepts)
    kept = term.prototypes.clone()
    for epoch, momentum in (2, 0.745), (3, 0.99), (9, 0.99):
        brain, images = torch.randn(2, 6, 4, requires_grad=True)
        losses = []
        for concept in 0, 1, 3:
            rows = concepts == concept
            mean = brain[rows].detach().mean(0)
            kept[concept] = normalize(momentum * kept[concept] + (1 - momentum) * mean, dim=0)
            losses.append(1 - torch.cosine_similarity(images[rows], kept[concept][None]).mean())
        found = through(term, brain, images, concepts=concepts, epoch=epoch)
        assert_close(found, sum(losses) / 3)
        assert_close(term.prototypes, kept)
        assert not torch.autograd.grad(found, brain, materialize_grads=True)[0].any()


@pytest.mark.parametrize("space", [Lorentz, PoincareBall])
@pytest.mark.parametrize("k", [0.3, 1.0, 4.0])
def test_the_cone_follows_the_hyperbolic_law_of_cosines(space, k):
    geometry = space(k).double()
    apex, inner = geometry.lift(torch.randn(2, 40, 3, dtype=torch.float64) / 2)
    origin = torch.zeros_like(apex)
    a, b, c = (
        k**0.5 * geometry.distance(*pair).diagonal()
        for pair in ((origin, apex), (apex, inner), (origin, inner))
    )
    exterior = math.pi - ((a.cosh() * b.cosh() - c.cosh()) / (a.sinh() * b.sinh())).acos()
    expected = (exterior - (0.2 / a.sinh()).clamp_max(1).asin()).relu().mean()
    assert_close(through(EntailmentCone(), apex, inner, geometry), expected, atol=2e-4, rtol=0)
    turned = through(EntailmentCone("brain"), inner, apex, geometry)
    assert_close(turned, expected, atol=2e-4, rtol=0)


def test_the_cone_along_a_ray_and_at_its_edge_cases():
    near, far, origin = torch.tensor([[[1.0, 0]], [[2, 0]], [[0, 0]]])
    assert through(EntailmentCone(), near, far, Lorentz()) == 0
    behind = through(EntailmentCone(), far, near, Lorentz())
    assert behind.item() == pytest.approx(math.pi - math.asin(0.1), abs=2e-3)
    for pair in (near, near), (origin, near), (near, origin), (origin, origin), (1e4 * far, near):
        points = torch.stack(pair).requires_grad_()
        through(EntailmentCone(), *points, Lorentz()).backward()
        assert points.grad.isfinite().all()


def terms(*listed):
    return "--model.terms=" + json.dumps(
        [{"class_path": name, "init_args": options} for name, options in listed]
    )


def test_a_term_counts_by_its_weight_in_its_epochs_and_is_logged(cli, things):
    still = "--model.learning_rate=0", "--model.encoder.dropout=0", "--data.batch_size=36"
    plain = log(cli.fit(*still, "--trainer.max_epochs=4", name="plain"))["train_loss"].dropna()
    chosen = terms(("MSE", {"weight": 3, "first_epoch": 2, "last_epoch": -2}))
    found = log(cli.fit(*still, "--trainer.max_epochs=4", chosen)).dropna(subset="train_loss")
    assert (found["term_MSE"] > 0.01).all()
    added = (found["train_loss"] - plain) / found["term_MSE"]
    assert added.tolist() == pytest.approx([0, 3, 3, 0], abs=1e-3)


def test_a_term_without_weight_changes_nothing(cli, things):
    assert cli.fit(terms(("MSE", {"weight": 0}))).same_weights(cli.fit(name="plain"))


def test_early_stopping_waits_for_the_last_term(cli, things):
    hasty = "--early_stopping.min_delta=1e9", "--early_stopping.patience=2"
    run = cli.fit(*hasty, "--trainer.max_epochs=20", terms(("MSE", {"first_epoch": 6})))
    assert log(run).dropna(subset="train_loss")["epoch"].max() + 1 == 6 + 2


def test_a_resumed_run_equals_an_unbroken_one(cli, things, monkeypatch):
    unbroken = cli.fit(*INTERRUPTIBLE, *TERMS, name="unbroken")
    interrupted(cli, monkeypatch, *TERMS)
    assert cli.fit(*INTERRUPTIBLE, *TERMS).same_weights(unbroken)
    assert "does not repeat" not in cli("evaluate", "run")
    cli.fit(*TERMS, "--init_from=run", name="tuned")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([terms(("MSE", {"first_epoch": 3}))], "none of the epochs"),
        ([terms(("MSE", {"first_epoch": 2, "last_epoch": 1}))], "none of the epochs"),
        ([terms(("MSE", {"first_epoch": 0}))], "count from 1"),
        ([terms(("MSE", {"weight": -1}))], "0 or more"),
        ([terms(("ViewContrast", {"view": "text"}))], "needs a view named text"),
        (["--model.terms=[Prototype]"], "Did you mean Prototypes"),
        (["--model.terms=[EntailmentCone]", "--model.geometry=Sphere"], "hyperbolic geometry"),
        (
            ["-c=euclidean.yaml", "--model.image_projector=Identity", "--model.terms=[Prototypes]"],
            "nothing that is learned",
        ),
    ],
)
def test_mistakes(cli, things, words, message):
    assert message in cli.fit_error(*words)


def test_a_users_term_sees_the_concepts_and_subjects(cli, things, monkeypatch):
    monkeypatch.setattr("brainalign.registry._plugins", plugins())
    seen = set()

    @brainalign.register
    class Watch(brainalign.Term):
        def forward(self, pairs):
            labels = pairs.targets, pairs.concepts, pairs.subjects
            seen.update(zip(*(each.tolist() for each in labels), strict=True))
            assert pairs.brain.shape == pairs.images.shape == pairs.features["semantic"].shape
            return pairs.brain.square().mean()

    cli.fit("--model.terms=[Watch]", "--model.gate_input=brain", "--data.protocol=joint")
    assert len(seen) == 72 and {subject for *_, subject in seen} == {0, 1}
    by_concept = [{image for image, of, _ in seen if of == concept} for concept in range(12)]
    assert sorted(map(sorted, by_concept)) == [[n, n + 1, n + 2] for n in range(0, 36, 3)]
