"""The inputs of HyFI's t, the normalisation modes, and UBP's choice of blur."""

import numpy as np
import pytest
import torch
from fakes import Study
from torch.testing import assert_close

from brainalign.alignment import (
    EuclideanAlignment,
    InfoNCE,
    InterpolatedAlignment,
    UncertaintyAlignment,
)
from brainalign.data.batches import Batch
from brainalign.encoders import EEGProject
from brainalign.geometries import Euclidean, Lorentz, Sphere
from brainalign.projectors import Identity
from brainalign.spec import DataSpec
from brainalign.testing import check_plugin

ROLES = "semantic", "perceptual", "original"


def built(model, roles=ROLES):
    model.build(DataSpec(("a", "b"), (0, 1, 2), 1.0, (1,), dict.fromkeys(roles, 6)))
    gallery = {role: torch.randn(5, 6, dtype=torch.float64) for role in roles}
    return model.double().eval(), torch.randn(5, 2, 3, dtype=torch.float64), gallery


def hyfi(geometry, gate_input):
    return built(
        InterpolatedAlignment(geometry, gate_input=gate_input, encoder=EEGProject, loss=InfoNCE(3))
    )


@pytest.mark.parametrize("gate_input", ROLES)
def test_t_follows_only_its_own_view(gate_input):
    model, _, gallery = hyfi(Lorentz(), gate_input)
    for role in ROLES:
        moved = not torch.equal(
            model.position(gallery | {role: -gallery[role]}), model.position(gallery)
        )
        assert moved == (role == gate_input)


@pytest.mark.parametrize("make", [Euclidean, Sphere, lambda: Lorentz(1.4, loss_curvature=0.07)])
@pytest.mark.parametrize("isotropic", [True, False])
def test_with_t_from_the_brain_every_pair_is_interpolated_anew(make, isotropic):
    model, signals, gallery = hyfi(make(), "brain")
    model.geometry.isotropic = isotropic
    vectors, (start, end) = model.encoder(signals, None), model.ends(gallery)
    points, t = model.geometry.lift(model.brain_scale(vectors)), model.gate(vectors).sigmoid()
    images = [model.geometry.interpolate(start, end, own.expand(5, 1)) for own in t]
    scores, affinities = (
        torch.cat([measure(point[None], own) for point, own in zip(points, images, strict=True)])
        for measure in (model.geometry.score, model.geometry.affinity)
    )
    assert_close(model(signals, None, gallery), scores)

    loss = model.pair_loss(model.embed_brain(signals, None), model.embed_images(gallery))
    learned = [parameter for parameter in model.parameters() if parameter.requires_grad]
    assert_close(loss, model.loss(affinities))
    assert_close(*(torch.autograd.grad(own, learned) for own in (loss, model.loss(affinities))))


@pytest.mark.parametrize("make", [Euclidean, Sphere, Lorentz])
def test_t_from_the_brain_with_ends_that_coincide(make):
    model = InterpolatedAlignment(
        make(), Identity, Identity, False, "brain", encoder=EEGProject, loss=InfoNCE()
    )
    model, signals, gallery = built(model)
    gallery["perceptual"] = gallery["semantic"]
    points = model.embed_brain(signals, None)[:, :-1]
    expected = model.geometry.score(points, model.geometry.lift(gallery["semantic"]))
    scores = model(signals, None, gallery)
    assert_close(scores, expected)
    scores.sum().backward()
    assert model.encoder.head.linear.weight.grad.isfinite().all()
    check_plugin(
        InterpolatedAlignment,
        geometry=make(),
        gate_input="brain",
        encoder=EEGProject,
        loss=InfoNCE(),
    )


def test_with_t_from_the_brain_unrelated_responses_score_at_chance(cli, tmp_path):
    """The ends are far apart, so that the true pair's t, if it were used, would mark its image."""
    arguments = "--model.gate_input=brain", "--model.learning_rate=0.02", "--data.batch_size=64"
    results = {}
    for name, noise in ("related", 0.1), ("unrelated", 1):
        study = Study(n_train=100, n_test=400, subjects=[1], noise=noise)

        def unrelated(stored, split):
            stored["eeg"] = np.random.default_rng(len(split)).normal(size=stored["eeg"].shape)

        study.write_ubp(tmp_path / name, unrelated if name == "unrelated" else lambda *_: None)
        arrays = dict(np.load(study.write_npz(tmp_path / "f.npz")))
        np.savez("f.npz", **arrays | {"gaussian_blur_31": -3 * arrays["fovea_blur_51"][:, ::-1]})
        data = f"--data.root={name}", "--data.features=f.npz", "--trainer.max_epochs=15"
        results[name] = cli.fit(*arguments, *data, name=f"run_{name}").metrics
    assert results["related"]["top1"] > 0.5
    assert results["unrelated"]["top1"] <= 0.015
    assert results["unrelated"]["pairwise"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("mode", "unit"),
    [
        ("image", (False, True)),
        ("brain", (True, False)),
        ("both", (True, True)),
        ("neither", (False, False)),
    ],
)
def test_normalisation_changes_the_loss_and_not_the_ranking(mode, unit):
    model, signals, gallery = built(EuclideanAlignment(mode, encoder=EEGProject, loss=InfoNCE()))
    brain, images = model.embed_brain(signals, None), model.embed_images(gallery)
    assert (
        tuple(bool(((side.norm(dim=1) - 1).abs() < 1e-9).all()) for side in (brain, images)) == unit
    )
    assert_close(
        model(signals, None, gallery), torch.cosine_similarity(brain[:, None], images, dim=2)
    )


def ubp():
    model = UncertaintyAlignment(
        view="medium", image_projector=Identity, encoder=EEGProject, loss=InfoNCE(2)
    )
    model.running_scores, model.choices = torch.ones(8), torch.ones(8, dtype=torch.long)
    return built(model, ("light", "medium", "heavy"))


def test_ubps_choice_by_hand():
    model, *_ = ubp()
    model.choose_views(torch.tensor([7, 0, 3, 4]), torch.tensor([11.0, 2.0, 0.0, -9.0]))
    # Their mean is 1 and their spread 2.13, so the bounds are -3.18 and 5.18.
    assert model.running_scores[[7, 0, 3, 4, 5]].tolist() == pytest.approx([4, 1.3, 0.7, -2, 1])
    assert model.choices.tolist() == [1, 1, 1, 1, 2, 1, 1, 0]
    model.choose_views(torch.tensor([7, 4]), torch.tensor([1.0, 1.0]))
    assert model.choices.tolist() == [1] * 8


def test_ubp_trains_on_the_chosen_views_and_tests_on_the_medium_one():
    model, signals, gallery = ubp()
    model.choices[:3] = torch.tensor([0, 2, 1])
    rows, targets = torch.tensor([1, 0, 2]), torch.tensor([4, 3, 0])
    chosen = torch.stack([gallery["heavy"][4], gallery["light"][3], gallery["medium"][0]])
    brain = model.embed_brain(signals, None)
    expected = model.loss(brain[:3] @ torch.nn.functional.normalize(chosen).T)
    assert_close(model.batch_loss(Batch(signals[:3], 0 * rows, targets, gallery, rows)), expected)
    assert_close(
        model(signals, None, gallery),
        torch.cosine_similarity(brain[:, None], gallery["medium"], dim=2),
    )
