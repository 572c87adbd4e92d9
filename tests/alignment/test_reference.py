"""The product's modules against the outputs of the authors' code."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import configured
from fakes import extracted
from PIL import Image

from brainalign._utils.files import file_digest
from brainalign.alignment import InfoNCE, InterpolatedAlignment
from brainalign.augmentations import (
    FoveaBlur,
    GaussianBlur,
    LowResolution,
    Mosaic,
    Original,
    Smoothing,
)
from brainalign.data.features import Computation, features_of
from brainalign.data.readers.things.eeg2_images import Eeg2Images
from brainalign.encoders import EEGProject
from brainalign.geometries import Sphere
from brainalign.spec import DataSpec
from brainalign.vision import OpenCLIP
from brainalign.vision.images import read_image

REFERENCE = Path(__file__).parents[1] / "reference"
SPEC = DataSpec(("a", "b", "c"), tuple(range(10)), 1.0, (1,), {"semantic": 16, "perceptual": 16})
LAYERS = {
    "encoder_in": "encoder.head.linear",
    "encoder_residual": "encoder.head.residual",
    "encoder_norm": "encoder.head.norm",
    "semantic": "semantic_projector.linear",
    "perceptual": "perceptual_projector.linear",
    "gate": "gate",
}
VIEWS = [
    Original(),
    FoveaBlur(),
    GaussianBlur(31),
    GaussianBlur(15),
    Mosaic(),
    LowResolution(),
    LowResolution(32, "bicubic"),
]


def load(name, model, layers=LAYERS, spec=SPEC):
    reference = {key: torch.from_numpy(value) for key, value in np.load(REFERENCE / name).items()}
    model.build(spec)
    model.double().eval()
    for theirs, ours in layers.items():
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
    model = configured("--config", "hyfi.yaml").model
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
    model = configured("--config", "hyfi.yaml", "--config", "spherical.yaml").model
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


def test_the_neurobridge_preset_is_the_authors_model():
    widths = "--model.brain_projector.width=8", "--model.image_projector.width=8"
    reference = np.load(REFERENCE / "neurobridge.npz")
    views = "gaussian_blur_15", "gaussian_noise_25", "low_resolution_bilinear_22", "mosaic_5"
    ids = [f"a/{number}" for number in range(12)]
    np.savez("f.npz", images=ids, **dict(zip(views, reference["view_features"], strict=True)))
    cli = configured("--config=neurobridge.yaml", *widths)
    model, data = cli.model, cli.data
    stimuli = Eeg2Images(Path(), None, Path("responses"))
    shown = dict.fromkeys(("train", "test"), dict.fromkeys(ids, "a"))
    how = Computation(data.backbone, Path(), torch.device("cpu"))
    features = features_of(shown, stimuli, data.views, Path("f.npz"), how).of
    gallery = {"image": torch.from_numpy(features["train"]["image"]).double()}

    layers = {name: ours for name, ours in LAYERS.items() if name.startswith("encoder")}
    layers |= {name: f"{name}.linear" for name in ("brain_projector", "image_projector")}
    reference = load("neurobridge.npz", model, layers, replace(SPEC, views={"image": 16}))
    signals = reference["signals"]
    brain = model.embed_brain(signals, None)
    loss = model.pair_loss(brain, model.embed_images(gallery))
    loss.backward()
    actual = {
        "brain_projected": brain,
        "image_projected": model.image_projector(gallery["image"]),
        "cosines": model(signals, None, gallery),
        "loss": loss,
        "smoothed_signals": Smoothing(probability=1).apply(signals),
    } | {
        f"grad_{name}_weight": model.get_submodule(ours).weight.grad
        for name, ours in layers.items()
    }
    assert actual.keys() <= reference.keys()
    assert_matches(actual, reference, 1e-6)


@pytest.mark.parametrize("view", VIEWS, ids=lambda view: view.name)
def test_views(view):
    source = torch.tensor(read_image(REFERENCE / "views" / "source.png", [224])[0])
    expected = np.asarray(Image.open(REFERENCE / "views" / f"{view.name}.png"), int)
    assert np.abs(view(source[None])[0].permute(1, 2, 0).numpy() - expected).max() <= 1


@pytest.mark.weights
@pytest.mark.parametrize(("model", "stem"), [("RN50", "rn50"), ("ViT-B-32", "vit_b_32")])
def test_clip_features(tmp_path, model, stem):
    expected = np.load(REFERENCE / "views" / f"clip_{stem}_features.npz")
    paths = [REFERENCE / "views" / f"{name}.png" for name in ("source", *(v.name for v in VIEWS))]
    files = {file_digest(path): path for path in paths}
    views = {view.name: view for view in VIEWS}
    features = extracted(OpenCLIP(model), views, files.values(), tmp_path)

    def cosine(a, b):
        return a @ b / np.linalg.norm(a) / np.linalg.norm(b)

    for row, name in enumerate(views, start=1):
        assert cosine(features[name][0], expected[name]) >= 0.999
        assert cosine(features["original"][row], expected[name]) >= 0.9999
        assert np.linalg.norm(features[name][0]) == pytest.approx(
            np.linalg.norm(expected[name]), 0.01
        )
