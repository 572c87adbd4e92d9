"""The faster ways to image features: a frozen ResNet's rewriting, and half precision."""

import logging
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from fakes import TinyBackbone, extracted
from PIL import Image
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from brainalign.augmentations import GaussianBlur, Original
from brainalign.vision import OpenCLIP, Timm, clip_resnet, runner
from brainalign.vision.precision import features_hold, half_precision_of

CAT = Path(__file__).parents[1] / "reference" / "views" / "source.png"
VIEWS = {"image": Original()}


@pytest.fixture
def native_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})


@pytest.fixture
def files(study, tmp_path):
    study.write_images(tmp_path)
    return sorted(tmp_path.glob("training_images/*/*.png"))


@pytest.fixture
def tunable(monkeypatch):
    monkeypatch.setattr(TinyBackbone, "tunable", True)


def is_bfloat16(features):
    return np.array_equal(torch.from_numpy(features).bfloat16().float(), features)


@torch.no_grad()
def test_a_rewritten_resnet_gives_open_clips_output():
    from open_clip.modified_resnet import ModifiedResNet

    theirs = ModifiedResNet([1, 2, 1, 1], output_dim=12, heads=4, image_size=96, width=8).eval()
    for layer in theirs.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for values in layer.weight, layer.running_var:
                values.uniform_(0.5, 2)
            for values in layer.bias, layer.running_mean:
                values.normal_(0, 0.3)
    ours, images = deepcopy(theirs), torch.randn(3, 3, 96, 96)
    clip_resnet.speed_up(ours)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in ours.modules())
    expected, found = (network.forward_intermediates(images) for network in (theirs, ours))
    assert_close(found, expected, rtol=1e-4, atol=1e-4)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = ours.forward_intermediates(images)
    assert [maps.dtype.itemsize for maps in rounded["image_intermediates"]] == [4, 4, 2, 2, 2]
    assert rounded["image_features"].dtype == torch.float32


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ({"avx2": True, "avx512_bf16": False}, None),
        ({"avx512_f": True}, None),
        ({"avx512_bf16": True}, torch.bfloat16),
        ({"amx_bf16": True}, torch.bfloat16),
    ],
)
def test_bfloat16_is_only_for_a_cpu_that_has_it(monkeypatch, capabilities, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert half_precision_of(torch.device("cpu")) == expected
    assert half_precision_of(torch.device("mps")) is None


def test_a_large_job_takes_half_precision_and_a_small_one_does_not(files, native_bfloat16, tunable):
    large = extracted(TinyBackbone(), VIEWS, files, "large")["image"]
    small = extracted(TinyBackbone(), VIEWS, files[:8], "small")["image"]
    assert is_bfloat16(large) and not is_bfloat16(small)
    assert large[:8] == pytest.approx(small, abs=2**-8)


def test_a_backbone_must_allow_half_precision(files, native_bfloat16):
    assert not is_bfloat16(extracted(TinyBackbone(), VIEWS, files, "cache")["image"])


def test_features_that_half_precision_would_change_stay_in_float32(
    files, native_bfloat16, tunable, monkeypatch, caplog
):
    load = TinyBackbone.load

    def with_a_large_constant(self):
        network = load(self)
        network[-1].bias.data += 100
        return network

    monkeypatch.setattr(TinyBackbone, "load", with_a_large_constant)
    with caplog.at_level(logging.INFO):
        found = extracted(TinyBackbone(), VIEWS, files, "checked")["image"]
    assert "computes the view original in float32" in caplog.text
    monkeypatch.setattr(TinyBackbone, "tunable", False)
    assert np.array_equal(found, extracted(TinyBackbone(), VIEWS, files, "plain")["image"])


def test_features_in_the_cache_serve_whatever_the_precision(files, tunable, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    stored = extracted(TinyBackbone(), VIEWS, files, "cache")["image"]
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True})
    assert np.array_equal(extracted(TinyBackbone(), VIEWS, files, "cache")["image"], stored)


def test_the_progress_bar_moves_with_every_batch(files, monkeypatch):
    steps = []
    monkeypatch.setattr("tqdm.tqdm.update", lambda self, count: steps.append(count))
    extracted(TinyBackbone(), VIEWS, files, "cache")
    assert steps == [8, 8, 8, 8, 4]


class SumsInFloat32(TorchDispatchMode):
    """Multiplies bfloat16 as a CPU that has it does. Any other would take minutes."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        is_product = any(name in str(operator) for name in ("convolution", "mm.", "dot_product"))
        if not (is_product and args[0].dtype == torch.bfloat16):
            return operator(*args, **(kwargs or {}))
        result = operator(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **(kwargs or {}))
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, result)


@pytest.mark.weights
@pytest.mark.parametrize(
    "backbone", [OpenCLIP(), OpenCLIP("ViT-B-32"), Timm()], ids=lambda b: b.name
)
def test_the_published_backbones_hold_in_bfloat16(backbone, native_bfloat16, monkeypatch):
    cat, paths = Image.open(CAT), [Path(f"{number}.png") for number in range(8)]
    for number, path in enumerate(paths):
        corner = number * cat.height // 12
        cat.crop((corner, corner, cat.width, cat.height)).rotate(90 * number).save(path)
    views = VIEWS | {"blurred": GaussianBlur()}
    exact = extracted(backbone, views, paths, "exact")
    monkeypatch.setattr(runner, "FEWEST_IMAGES_FOR_HALF", 1)
    monkeypatch.setattr(runner, "_IMAGES_COMPARED", 4)
    with SumsInFloat32():
        rounded = extracted(backbone, views, paths, "rounded")
    for role in views:
        assert not np.array_equal(rounded[role], exact[role])
        assert features_hold(rounded[role], exact[role])
