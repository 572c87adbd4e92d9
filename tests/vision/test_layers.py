from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import yaml
from fakes import TinyBackbone, extracted, options
from safetensors.torch import save_file
from torch.testing import assert_close

from brainalign.augmentations import GaussianBlur, Original, Stack
from brainalign.data import ThingsEEG2
from brainalign.errors import UserError
from brainalign.vision import Layers, OpenCLIP, Timm
from brainalign.vision.backbone import Tap

CAT = Path(__file__).parents[1] / "reference" / "views" / "original.png"


def extract(backbone, tmp_path, **views):
    found = extracted(backbone, views, [CAT], tmp_path)
    return {role: torch.from_numpy(own) for role, own in found.items()}


@pytest.mark.weights
@torch.no_grad()
def test_dinov2s_layers_are_timms_own_and_take_one_pass(tmp_path, monkeypatch):
    from PIL import Image

    model = timm.create_model(Timm().model, pretrained=True, img_size=224).eval()
    config = model.pretrained_cfg
    pixels = (np.asarray(Image.open(CAT).convert("RGB")) / 255 - config["mean"]) / config["std"]
    image = torch.tensor(pixels).permute(2, 0, 1)[None].float()
    blocks = model.get_intermediate_layers(image, range(12), return_prefix_tokens=True)
    final = model(image)

    passes, embed = [], type(model.patch_embed).forward
    monkeypatch.setattr(
        type(model.patch_embed), "forward", lambda *a: passes.append(1) or embed(*a)
    )
    views = {"tokens": Layers([7, 0, 11]), "mean": Layers(5, "mean"), "final": Original()}
    for _ in range(2):
        found = extract(Timm(), tmp_path, **views)
        assert_close(
            found["tokens"], torch.cat([blocks[n][1] for n in (7, 0, 11)], 1), rtol=0, atol=1e-4
        )
        assert_close(found["mean"], blocks[5][0].mean(1), rtol=0, atol=1e-4)
        assert_close(found["final"], final, rtol=0, atol=1e-3)
        assert len(passes) == 1
    with pytest.raises(UserError, match="no layer 12"):
        extract(Timm(), tmp_path, deep=Layers(12))


@pytest.mark.weights
@pytest.mark.parametrize("name", ["RN50", "ViT-B-32"])
@torch.no_grad()
def test_open_clips_layers_are_what_hooks_see(name):
    backbone, seen = OpenCLIP(name), []
    network, images = backbone.load().eval(), torch.rand(2, 3, 224, 224)
    part = network[-1].layer3 if name == "RN50" else network[-1].transformer.resblocks[3]
    part.register_forward_hook(lambda _, __, output: seen.append(output))
    final = network(images)
    mean, output = backbone.tap(network, images, [Tap(3, "mean"), None])
    assert_close(output, final)
    if name == "RN50":
        assert_close(mean, seen[0].mean((2, 3)))
        with pytest.raises(UserError, match="Set pooling to mean"):
            backbone.tap(network, images, [Tap(3, "class")])
    else:
        assert_close(mean, seen[0][:, 1:].mean(1))
        assert_close(backbone.tap(network, images, [Tap(3, "class")]), [seen[0][:, 0]])


@torch.no_grad()
def test_an_open_clip_tower_from_timm():
    from open_clip.timm_model import TimmModel

    network = torch.nn.Sequential(TimmModel("convnext_atto", 8, 64).eval())
    images, seen = torch.rand(2, 3, 64, 64), []
    network[0].trunk.stages[1].register_forward_hook(lambda _, __, output: seen.append(output))
    final = network(images)
    found = OpenCLIP().tap(network, images, [Tap(1, "mean"), None])
    assert_close(found, [seen[0].mean((2, 3)), final])


def test_several_backbones_in_one_run(cli, things, tmp_path):
    views = {"own": GaussianBlur(), "other": Layers(view=GaussianBlur(), backbone=TinyBackbone(2))}
    features = ThingsEEG2(**options(views=views)).prepare().stages["test"].features
    assert features["other"] + 0.5 == pytest.approx(2 * (features["own"] + 0.5), abs=1e-6)

    save_file(timm.create_model("test_resnet").state_dict(), "small.safetensors")
    small = Timm("test_resnet", 64, "small.safetensors")
    with pytest.raises(UserError, match="a role of its own"):
        extract(small, tmp_path, mixed=Stack([Layers(1, "mean"), Layers(4, "mean")]))
    backbone = {
        "class_path": "Timm",
        "init_args": {"model": "test_resnet", "weights": "small.safetensors"},
    }
    view = {
        "class_path": "Layers",
        "init_args": {"layers": 2, "pooling": "mean", "backbone": backbone},
    }
    run = cli.fit(f"--data.views.perceptual={view}", "--model.perceptual_projector.width=12")
    stored = yaml.safe_load((run.path / "config.yaml").read_text())["data"]["init_args"]["views"]
    weights = stored["perceptual"]["init_args"]["backbone"]["init_args"]["weights"]
    assert weights == str(tmp_path / "small.safetensors")
    assert f"MRR {run.metrics['mrr']:.3f}" in cli("evaluate", run.path)


@pytest.mark.parametrize("name", ["resnet10t", "vit_tiny_patch16_224"])
@torch.no_grad()
def test_a_grid_is_the_mean_in_each_cell_and_the_pass_stops_there(name):
    network = timm.create_model(name, num_classes=0).eval()
    deeper, passes = (network.layer4 if "resnet" in name else network.blocks[4]), []
    images = torch.rand(2, 3, 224, 224)
    (maps,) = network.forward_intermediates(images, indices=[3], intermediates_only=True)
    deeper.register_forward_hook(lambda *_: passes.append(1))
    wrapped = torch.nn.Sequential(torch.nn.Identity(), network)
    (found,) = Timm().tap(wrapped, images, [Tap(3, Layers(3, [2, 7]).pooling)])
    assert_close(found, maps.unflatten(3, (7, 2)).unflatten(2, (2, 7)).mean((3, 5)).flatten(1))
    assert not passes and Layers(3, 2).name == "original_layer_3_grid_2x2"
    with pytest.raises(UserError, match="only 14 x 14 positions"):
        Timm().tap(wrapped, images, [Tap(3, (15, 15))])


@pytest.mark.weights
@pytest.mark.parametrize("name", ["RN50", "ViT-B-32"])
@torch.no_grad()
def test_open_clips_pass_stops_at_the_deepest_layer(name):
    network, passes = OpenCLIP(name).load().eval(), []
    tower = network[-1]
    deeper = tower.layer3 if name == "RN50" else tower.transformer.resblocks[3]
    deeper.register_forward_hook(lambda *_: passes.append(1))
    (found,) = OpenCLIP(name).tap(network, torch.rand(1, 3, 224, 224), [Tap(2, (3, 3))])
    assert not passes and found.shape == (1, 9 * (512 if name == "RN50" else 768))
