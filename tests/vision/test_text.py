"""Text as a view, ready and computed views in one run, concept templates and depth."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import stand_ins
import torch
from commands import configured, held_out_epochs, scores
from fakes import SPLITS, TinyBackbone, content
from PIL import Image
from torch.nn.functional import normalize

import brainalign
from brainalign.augmentations import Depth
from brainalign.data.captions import sentences_of
from brainalign.errors import UserError
from brainalign.vision import OpenCLIP, Text
from brainalign.vision.text import TextTower

CPU = torch.device("cpu")
CONTRAST = "--model.terms=[{class_path: ViewContrast, init_args: {view: text}}]"
CONCEPTS = {"ice_cream/a.jpg": "ice_cream", "dog/b.jpg": "dog"}


def from_table(text, template="{caption}"):
    Path("captions.csv").write_text(text)
    return sentences_of(Text(template), CONCEPTS, [Path()])


def test_sentences():
    assert sentences_of(Text(), CONCEPTS, []) == ["a photo of ice cream", "a photo of dog"]
    table = 'Image;Caption\nC:\\x\\dog\\b.jpg;"a  dog; wet"\na.jpg;{concept} 100%\nc.jpg;\n'
    expected = ["ice cream: {concept} 100%", "dog: a dog; wet"]
    assert from_table(table, "{concept}: {caption}") == expected


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Text("a photo"), "must have"),
        (lambda: Text("{concept.__class__}"), "must have"),
        (lambda: Text("{concept}", "captions.csv"), "unused"),
        (lambda: sentences_of(Text(), {"images/1.png": "images/1.png"}, []), "has no name"),
        (lambda: sentences_of(Text("{caption}"), CONCEPTS, [Path()]), "no captions.csv"),
        (lambda: from_table("image,caption\na.jpg,x\nb.jpg,\n"), "no caption for 1 images: dog"),
        (lambda: from_table("image,caption\na.jpg,x\nb.jpg,y\nb.jpg,z\n"), "more than one"),
        (lambda: from_table("image,text\na.jpg,x\n"), "no column named caption"),
    ],
)
def test_mistakes(attempt, message):
    with pytest.raises(UserError, match=message):
        attempt()


def test_each_sentence_is_embedded_once(tmp_path, monkeypatch):
    first = TextTower(TinyBackbone(), tmp_path, CPU).features(["bb", "a", "bb"])
    assert np.allclose(first, [content(each) - 0.5 for each in ("bb", "a", "bb")])
    monkeypatch.setattr(TinyBackbone, "load_text", None)
    assert np.array_equal(TextTower(TinyBackbone(), tmp_path, CPU).features(["a"]), first[1:2])


@torch.no_grad()
def test_the_text_tower_leaves_out_the_padding_in_every_version_of_open_clip(monkeypatch):
    import open_clip

    text = {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 2}
    monkeypatch.setattr(open_clip, "get_model_config", lambda _: {"embed_dim": 8, "text_cfg": text})
    whole = open_clip.model._build_text_tower(8, text, True).eval()
    torch.save(whole.state_dict(), "text.pt")
    embed = OpenCLIP(weights="text.pt").load_text(CPU)
    for sentences in ["a cat"], ["a dog", "a ship that lies far out at sea"]:
        torch.testing.assert_close(embed(sentences), whole(open_clip.tokenize(sentences)))


@pytest.mark.weights
def test_the_text_tower_is_open_clips(tmp_path):
    import open_clip

    sentences = ["a photo of a cat", "This picture is aircraft carrier, far out at sea", "naïve"]
    model = open_clip.create_model("RN50-quickgelu", "openai").eval()
    expected = model.encode_text(open_clip.tokenize(sentences)).detach().numpy()
    tower = TextTower(OpenCLIP(), tmp_path, CPU)
    assert tower.features(sentences) == pytest.approx(expected, abs=1e-4)
    with pytest.raises(UserError, match="up to 75 tokens"):
        tower.features(["cat " * 76])


def test_text_is_computed_beside_ready_features_without_any_image(cli, study, tmp_path):
    study.write_ubp(tmp_path / "data" / "things-eeg2")
    words = f"--data.features={study.write_npz('ready.npz')}", "--data.views.text=Text", CONTRAST
    run = cli.fit(*words)
    assert "lacks text_a_photo_of_concept: computed" in run.output
    data = configured(*cli.SMALL, *words).data.prepare().stages["test"]
    assert data.features["text"][3] == pytest.approx(content("a photo of probe3") - 0.5)
    # The term's view is no part of decoding.
    table = brainalign.load("run").rank(held_out_epochs(study, unit=1), "ready.npz")
    assert table["image"].notna().all()
    message = cli.fit_error(*words, "--data.views.perceptual=Mosaic", name="other")
    assert "has no mosaic_5, which must then be computed" in message


def test_a_view_that_the_file_lacks_is_computed(cli, things, study):
    ready = f"--data.features={study.write_npz('ready.npz')}"
    mixed, computed = (
        configured(*cli.SMALL, "--data.views.perceptual=Mosaic", *words).data.prepare()
        for words in ([ready], [])
    )
    ours, theirs = (each.stages["test"].features for each in (mixed, computed))
    assert np.array_equal(ours["perceptual"], theirs["perceptual"])
    assert np.array_equal(ours["semantic"], study.features("test"))
    np.savez("grid.npz", **np.load("ready.npz"), original_layer_1_grid_3x3=np.ones((44, 12)))
    grid = "--data.views.perceptual={class_path: Layers, init_args: {layers: 1, pooling: 3}}"
    assert "no grid of that size" in cli.fit_error("--data.features=grid.npz", grid)
    unused = "--data.views={semantic: Original, perceptual: Mosaic}"
    assert "has no array original" in cli.fit_error(ready, unused)


def test_captions_rank_decode_and_may_repeat_across_the_split(cli, things, study):
    images = [image for split in SPLITS for image in study.ids[split]]
    table = pd.DataFrame({"image": images, "caption": [*images[:-1], images[0]]})
    table.to_csv(things / "captions.csv", index=False)
    words = "--model=BranchAlignment", "--model.views=[semantic,perceptual]"
    words += ("--data.views.perceptual={class_path: Text, init_args: {template: '{caption}'}}",)
    run = cli.fit(*words)
    decoder = brainalign.load("run")
    ranked = decoder.rank(
        held_out_epochs(study, unit=1),
        things / "test_images",
        8,
        average_by="image",
        preprocessed=True,
    )
    assert sorted(ranked["score"]) == pytest.approx(sorted(scores(run).ravel()), abs=1e-4)
    table.assign(caption=table["caption"] + "!").to_csv(things / "captions.csv", index=False)
    assert "out of date" in cli.fit_error(*words)


@pytest.fixture
def others(things, study):
    """For each test concept: the image that was shown, a copy of it, and two more."""
    found = []
    for image in study.ids["test"]:
        folder = Path("all", image[6:]).parent
        folder.mkdir(parents=True)
        for name in Path(image).name, "copy.png":
            shutil.copy(things / "test_images" / image, folder / name)
        pixels = (255 * np.array([content(image + n) for n in "ab"])).astype(np.uint8)
        for name, each in zip("ab", pixels.reshape(2, 3, 2, 2), strict=True):
            large = each.transpose(1, 2, 0).repeat(112, 0).repeat(112, 1)
            Image.fromarray(large).save(folder / f"{name}.png")
        found.append(pixels / 255 - 0.5)
    return torch.tensor(np.array(found), dtype=torch.float32)


def test_templates_are_the_plain_mean_of_the_other_images(cli, study, others):
    words = (
        "-c=euclidean.yaml",
        "--model.image_projector=Identity",
        "--data.views.semantic=Original",
    )
    run = cli.fit(*words, "--data.templates=all")
    signals = torch.tensor(study.eeg(1, "test")[:, :, 2:]).float().mean(1)
    brain = brainalign.load_model(run.last).embed_responses(signals, torch.zeros(8).long())
    expected = normalize(brain) @ normalize(others, dim=2).mean(1).T
    assert scores(run) == pytest.approx(expected.numpy(), abs=1e-4)
    assert "concept templates" in run.metrics["caveats"][0]
    assert "does not repeat" not in cli("evaluate", "run")
    plain = cli.fit(*words, name="plain")
    assert plain.same_weights(run) and plain.metrics["data"]["test"] != run.metrics["data"]["test"]
    later = cli("test", "-c=plain/config.yaml", "--run_dir=plain", "--data.templates=all")
    assert f"MRR {run.metrics['mrr']:.3f}" in later and "concept templates" in later
    shutil.rmtree("all/probe2")
    assert "no other images of probe2" in cli.fit_error(*words, "--data.templates=all", name="c")


@pytest.mark.slow
def test_depth_on_a_small_untrained_model():
    import transformers
    from matplotlib import colormaps

    sizes = {"hidden_size": 12, "num_hidden_layers": 4, "num_attention_heads": 1}
    backbone = transformers.Dinov2Config(
        **sizes, out_indices=[1, 2, 3, 4], reshape_hidden_states=False
    )
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=12,
        neck_hidden_sizes=[4] * 4,
        fusion_hidden_size=8,
        initializer_range=0.3,
    )
    model = transformers.DepthAnythingForDepthEstimation(config)
    model.head.conv3.weight.data.abs_()
    model.save_pretrained("depth")
    transformers.DPTImageProcessor(size={"height": 56, "width": 56}).save_pretrained("depth")
    drawn = Depth("depth")(torch.randint(256, (2, 3, 224, 224), dtype=torch.uint8))
    palette = set(map(tuple, colormaps["inferno"](np.arange(256), bytes=True)[:, :3].tolist()))
    for picture in drawn:
        colours = set(map(tuple, picture.flatten(1).T.tolist()))
        assert colours <= palette and {(0, 0, 3), (252, 254, 164)} <= colours
    assert len(Depth("depth").fingerprint()) == 64


def test_a_stack_of_layers_is_computed_beside_ready_features(cli, things, study, monkeypatch):
    stand_ins.put_in(monkeypatch.setattr)
    layers = "--data.views.perceptual={class_path: Layers, init_args: {layers: [0, 1]}}"
    words = "-c=hyfi.yaml", f"--data.features={study.write_npz('ready.npz')}", layers
    assert configured(*words).data.prepare().spec.stacks == {"perceptual": 2}
