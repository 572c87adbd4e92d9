"""The product's modules against the outputs of the authors' code."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from brainalign.alignment import InfoNCE, InterpolatedAlignment
from brainalign.augmentations import FoveaBlur, GaussianBlur, Original
from brainalign.cli.lightning import BrainalignCLI
from brainalign.encoders import EEGProject
from brainalign.files import file_digest
from brainalign.geometries import Sphere
from brainalign.spec import DataSpec
from brainalign.vision import OpenCLIP
from brainalign.vision.extraction import FeatureExtractor
from brainalign.vision.images import read_image

REFERENCE = Path(__file__).parent / "reference"
SPEC = DataSpec(("a", "b", "c"), tuple(range(10)), 1.0, (1,), {"semantic": 16, "perceptual": 16})
LAYERS = {
    "encoder_in": "encoder.head.linear",
    "encoder_residual": "encoder.head.residual",
    "encoder_norm": "encoder.head.norm",
    "semantic": "semantic_projector.linear",
    "perceptual": "perceptual_projector.linear",
    "gate": "gate",
}
VIEWS = [Original(), FoveaBlur(), GaussianBlur(31), GaussianBlur(15)]


def load(name, model):
    reference = {key: torch.from_numpy(value) for key, value in np.load(REFERENCE / name).items()}
    model.build(SPEC)
    model.double().eval()
    for theirs, ours in LAYERS.items():
        weights = {part: reference[f"{theirs}_{part}"] for part in ("weight", "bias")}
        model.get_submodule(ours).load_state_dict(weights)
    return reference


def outputs(model, reference):
    features = {role: reference[f"{role}_features"] for role in SPEC.views}
    subjects = torch.zeros(12, dtype=torch.long)
    brain, images = model.embed_brain(reference["signals"], subjects), model.embed_images(features)
    loss = model.pair_loss(brain, images)
    loss.backward()
    return {
        "encoded": model.encoder(reference["signals"], subjects),
        "t": model.position(features),
        "brain_points": brain,
        "image_points": images,
        "distances": -model(reference["signals"], subjects, features),
        "loss": loss,
    } | {
        f"grad_{name}_weight": model.get_submodule(ours).weight.grad
        for name, ours in LAYERS.items()
    }


def assert_matches(actual, reference, tolerance):
    assert {key for key in reference if key.startswith("grad_")} <= actual.keys()
    for key in actual.keys() & reference.keys():
        error = (actual[key] - reference[key]).abs().max() / reference[key].abs().max()
        assert error <= tolerance, key


def test_the_hyfi_preset_is_the_authors_model():
    model = BrainalignCLI("fit", ["--config", "hyfi.yaml"]).model
    reference = load("hyfi.npz", model)
    model.geometry.log_curvature.data = reference["curvature"].log()
    model.brain_scale.log_value.data = reference["brain_scale"].log()
    actual = outputs(model, reference) | {
        "grad_log_curvature": model.geometry.log_curvature.grad,
        "grad_log_brain_scale": model.brain_scale.log_value.grad,
    }
    assert actual.keys() <= reference.keys()
    assert_matches(actual, reference, 1e-4)


def test_the_spherical_overlay_is_the_authors_ablation():
    model = BrainalignCLI("fit", ["--config", "hyfi.yaml", "--config", "spherical.yaml"]).model
    reference = load("spherical_interpolation.npz", model)
    actual = outputs(model, reference) | {"logit_scale": model.loss.scale}
    assert_matches(actual, reference, 1e-6)


def test_python_composes_the_same_model_as_yaml():
    model = InterpolatedAlignment(
        Sphere(),
        encoder=partial(EEGProject, dropout=0.0),
        loss=InfoNCE(np.log(101).item(), learn_scale=True),
        normalize_semantic=False,
        learn_brain_scale=False,
        lift_brain=False,
    )
    reference = load("spherical_interpolation.npz", model)
    assert_matches(outputs(model, reference), reference, 1e-6)


@pytest.mark.parametrize(("n_chans", "count"), [(17, 5_404_672), (63, 17_180_672)])
def test_eeg_project_has_the_authors_size(n_chans, count):
    spec = DataSpec(("x",) * n_chans, tuple(range(250)), 250.0, (1,), {"semantic": 1024})
    assert sum(parameter.numel() for parameter in EEGProject(spec).parameters()) == count


@pytest.mark.parametrize("view", VIEWS, ids=lambda view: view.name)
def test_views(view):
    source = torch.tensor(read_image(REFERENCE / "views" / "source.png"))
    expected = np.asarray(Image.open(REFERENCE / "views" / f"{view.name}.png"), int)
    assert np.abs(view(source[None])[0].permute(1, 2, 0).numpy() - expected).max() <= 1


@pytest.mark.weights
def test_rn50_features(tmp_path):
    expected = np.load(REFERENCE / "views" / "clip_rn50_features.npz")
    paths = [REFERENCE / "views" / f"{name}.png" for name in ("source", *(v.name for v in VIEWS))]
    files = {file_digest(path): path for path in paths}
    views = {view.name: view for view in VIEWS}
    extractor = FeatureExtractor(OpenCLIP(), views, tmp_path, torch.device("cpu"))
    features = extractor.extract(list(files), files)

    def cosine(a, b):
        return a @ b / np.linalg.norm(a) / np.linalg.norm(b)

    for row, name in enumerate(views, start=1):
        assert cosine(features[name][0], expected[name]) >= 0.999
        assert cosine(features["original"][row], expected[name]) >= 0.9999
        assert np.linalg.norm(features[name][0]) == pytest.approx(
            np.linalg.norm(expected[name]), 0.01
        )
