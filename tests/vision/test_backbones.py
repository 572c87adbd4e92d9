import hashlib
import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import omegaconf
import pooch
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from brainalign._utils.pickles import OMEGACONF_STAND_INS, read_tensors
from brainalign.errors import UserError
from brainalign.testing import check_plugin
from brainalign.vision import MERU, HyCoCLIP, OpenCLIP, Timm

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
BLOCK = {
    "attn.qkv.": "self_attn.in_proj_",
    "attn.proj.": "self_attn.out_proj.",
    "mlp.fc1.": "linear1.",
    "mlp.fc2.": "linear2.",
    "norm1.": "norm1.",
    "norm2.": "norm2.",
}


def meru_like():
    """Random weights under the documented keys, and a plain forward pass over them."""
    blocks = [
        nn.TransformerEncoderLayer(
            384, 12, 1536, 0, "gelu", 1e-5, batch_first=True, norm_first=True
        )
        for _ in range(12)
    ]
    shapes = {
        "visual.cls_token": (1, 1, 384),
        "visual.pos_embed": (1, 197, 384),
        "visual.patch_embed.proj.weight": (384, 3, 16, 16),
        "visual.patch_embed.proj.bias": (384,),
        "visual.norm.weight": (384,),
        "visual.norm.bias": (384,),
        "visual_proj.weight": (512, 384),
        "visual_alpha": (),
        "textual_proj.weight": (512, 512),
    }
    # Small, so that LayerNorm's epsilon shows.
    state = {name: 1e-3 * torch.randn(shape) for name, shape in shapes.items()}
    state["visual.patch_embed.proj.weight"] /= 30
    for number, block in enumerate(blocks):
        for theirs, ours in BLOCK.items():
            for part in ("weight", "bias"):
                state[f"visual.blocks.{number}.{theirs}{part}"] = block.state_dict()[ours + part]

    def forward(images):
        own = {name.removeprefix("visual."): value for name, value in state.items()}
        patches = functional.conv2d(
            (images - MEAN) / STD, own["patch_embed.proj.weight"], own["patch_embed.proj.bias"], 16
        )
        tokens = torch.cat([own["cls_token"], patches.flatten(2).mT], 1) + own["pos_embed"]
        first = nn.Sequential(*blocks)(tokens)[:, 0]
        normed = functional.layer_norm(first, [384], own["norm.weight"], own["norm.bias"], 1e-5)
        return normed @ own["visual_proj.weight"].T

    return state, forward


@pytest.mark.parametrize("backbone", [MERU, HyCoCLIP])
@torch.no_grad()
def test_hyperbolic_towers_on_their_documented_keys(backbone):
    state, forward = meru_like()
    settings = omegaconf.OmegaConf.create({"betas": [0.9, 0.98], "name": "adamw", "steps": 4000})
    optimizer = {"state": {}, "param_groups": [{"lr": 5e-4, "betas": settings.betas}]}
    torch.save({"model": state, "optimizer": optimizer, "iteration": 120_000}, "tower.pth")
    images = torch.rand(1, 3, 224, 224)
    expected = forward(images)
    actual = backbone(weights="tower.pth").load().eval()(images)
    assert_close(actual, expected, rtol=0, atol=1e-4 * expected.abs().max())
    check_plugin(backbone, weights="tower.pth")


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (lambda state: state.pop("visual.pos_embed"), "visual.pos_embed"),
        (lambda state: state.update({"visual_proj.bias": torch.zeros(512)}), "visual_proj.bias"),
        (
            lambda state: state.update({"visual.cls_token": torch.zeros(1, 1, 768)}),
            "visual.cls_token",
        ),
    ],
)
def test_weights_must_fit_exactly(edit, name):
    state, _ = meru_like()
    edit(state)
    torch.save({"model": state}, "tower.pth")
    with pytest.raises(UserError, match=rf"tower\.pth does not hold weights of MERU-ViT-S.*{name}"):
        MERU(weights="tower.pth").load()


@pytest.mark.parametrize("backbone", [OpenCLIP, Timm, MERU])
def test_weight_files_never_run_code(backbone):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"model": MakesAFolder()}, "weights.pth")
    with pytest.raises(UserError, match="names the callable"):
        backbone(weights="weights.pth").load()
    assert not Path("ran").exists()


@pytest.mark.weights
@torch.no_grad()
def test_dinov2_is_timms_own_at_224_pixels():
    import timm

    theirs = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224)
    images = torch.rand(2, 3, 224, 224)
    ours = Timm("timm/vit_small_patch14_dinov2.lvd142m").load().eval()
    assert_close(ours(images), theirs.eval()((images - MEAN) / STD), rtol=1e-4, atol=1e-4)


def test_local_weights_need_no_hub(cli, things, monkeypatch):
    import timm

    monkeypatch.setattr(Timm, "download", None)
    backbone = "--data.backbone=Timm", "--data.backbone.model=test_resnet.r160_in1k"
    runs = []
    for name in ("first", "second"):
        torch.save(timm.create_model("test_resnet").state_dict(), "local.pth")
        runs.append(cli.fit(*backbone, "--data.backbone.weights=local.pth", name=name))
    assert (
        runs[0].metrics["data"]["test"]["features"] != runs[1].metrics["data"]["test"]["features"]
    )
    assert str(Path("local.pth").resolve()) in (runs[0].path / "config.yaml").read_text()
    assert "gone.pth is not a file" in cli.fit_error(*backbone, "--data.backbone.weights=gone.pth")


@pytest.mark.weights
@torch.no_grad()
def test_a_local_clip_checkpoint_and_only_its_image_tower():
    fetched = OpenCLIP()
    state = {
        f"module.visual.{name}": value for name, value in fetched.read_weights("visual.").items()
    }
    torch.save({"state_dict": state | {"module.logit_scale": torch.ones(())}}, "clip.pt")
    local, images = OpenCLIP(weights="clip.pt").load().eval(), torch.rand(1, 3, 224, 224)
    assert torch.equal(local(images), fetched.load().eval()(images))
    assert sum(parameter.numel() for parameter in local.parameters()) == pytest.approx(
        38.32e6, 1e-3
    )


def test_the_stand_ins_for_omegaconf_run_nothing_and_serve_only_weights():
    class Calls:
        def __init__(self, *call):
            self.call = call

        def __reduce__(self):
            return self.call

    settings = omegaconf.OmegaConf.create({"betas": [0.9, 0.98]})
    torch.save({"settings": settings, "huge": Calls(bytes, (2**60,))}, "weights.pth")
    found = read_tensors(Path("weights.pth"), "weights", OMEGACONF_STAND_INS)
    assert [vars(own) for own in found.values()] == [{}, {}]
    with pytest.raises(UserError, match="names the callable omegaconf"):
        read_tensors(Path("weights.pth"), "a checkpoint")
    torch.save(Calls(defaultdict, (os.mkdir,)), "weights.pth")
    with pytest.raises(UserError, match="mkdir"):
        read_tensors(Path("weights.pth"), "weights", OMEGACONF_STAND_INS)


def test_torchscript_is_refused_with_the_file_to_use():
    torch.jit.save(torch.jit.trace(nn.Linear(2, 2), torch.ones(2)), "RN50.pt")
    with pytest.raises(UserError, match=r"RN50\.pt is TorchScript") as refusal:
        OpenCLIP(weights="RN50.pt").load()
    assert "safetensors from https://huggingface.co/timm/resnet50_clip.openai" in str(refusal.value)
    assert "damaged" not in str(refusal.value)


def test_a_timm_model_that_is_not_on_the_hub(monkeypatch):
    import timm

    def retrieve(url, known_hash, name, folder, **_):
        assert url == release.url
        folder.mkdir(parents=True)
        torch.save(timm.create_model("test_resnet").state_dict(), folder / name)
        (folder / name).chmod(0o600)
        return folder / name

    backbone = Timm("test_resnet.r160_in1k")
    release = replace(backbone._release(), hf_hub_id=None, url="http://127.0.0.1/weights.pth")
    monkeypatch.setattr(Timm, "_release", lambda _: release)
    monkeypatch.setattr(pooch, "retrieve", retrieve)
    assert backbone.load().eval()(torch.rand(1, 3, 224, 224)).shape == (1, 96)
    Path("usual").touch()
    assert backbone.weights_file.stat().st_mode == Path("usual").stat().st_mode
    release.url = None
    with pytest.raises(UserError, match="no PyTorch weights of test_resnet"):
        Timm("test_resnet.r160_in1k").load()


def test_damaged_weights_in_the_hubs_cache_are_named(monkeypatch):
    blob = Path(hashlib.sha256(b"weights").hexdigest())
    blob.write_bytes(b"weights")
    Path("model.safetensors").symlink_to(blob)
    monkeypatch.setattr(Timm, "download", lambda _: "model.safetensors")
    assert Timm().fingerprint()
    blob.write_bytes(b"wei\0\0ts")
    with pytest.raises(UserError, match=f"{blob} is damaged"):
        Timm().fingerprint()
