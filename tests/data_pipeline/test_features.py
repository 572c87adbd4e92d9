import numpy as np
import pytest
import torch
from fakes import TinyBackbone, options
from PIL import Image

from brainalign.augmentations import (
    GaussianBlur,
    GaussianNoise,
    LowResolution,
    MeanOfViews,
    Mosaic,
    Stored,
)
from brainalign.data import ThingsEEG2
from brainalign.errors import UserError
from brainalign.vision import MERU, HyCoCLIP, OpenCLIP, extraction
from brainalign.vision.images import read_image


@pytest.fixture
def decoded(monkeypatch):
    """The files that extraction decodes."""
    paths = []
    monkeypatch.setattr(
        "brainalign.vision.images.read_image",
        lambda path, sizes: paths.append(path) or read_image(path, sizes),
    )
    return paths


def features(stage="train", role="semantic", **overrides):
    return ThingsEEG2(**options(**overrides)).prepare().stages[stage].features[role]


def test_each_image_is_decoded_once_for_all_views_and_runs(things, decoded):
    cold = features()
    assert len(decoded) == len(set(decoded)) == 44
    assert np.array_equal(features(), cold)
    assert len(decoded) == 44


def test_an_edited_image_is_extracted_again_and_no_other(things, study, decoded):
    before, path = features(), things / "training_images" / study.ids["train"][4]
    decoded.clear()
    Image.new("RGB", (16, 16), "white").save(path)
    after = features()
    assert decoded == [path]
    assert after[4] == pytest.approx(0.5)
    assert np.array_equal(np.delete(after, 4, 0), np.delete(before, 4, 0))


def test_other_weights_and_views_are_never_served_stale(things, monkeypatch):
    before = features(role="perceptual")
    assert features(role="perceptual", backbone=TinyBackbone(2)) == pytest.approx(
        2 * before + 0.5, abs=1e-6
    )
    assert not np.array_equal(features(views={"semantic": GaussianBlur(71)}), before)
    with monkeypatch.context() as patch:
        patch.setattr(GaussianBlur, "apply", lambda self, images: 0 * images)
        assert features(role="perceptual") == pytest.approx(-0.5)
    load = TinyBackbone.load
    monkeypatch.setattr(TinyBackbone, "load", lambda self: load(self).append(torch.nn.ReLU()))
    assert np.array_equal(features(role="perceptual"), before.clip(0))


def test_extraction_continues_after_an_interruption(things, study, decoded, monkeypatch):
    monkeypatch.setattr(extraction, "IMAGES_PER_SHARD", 10)
    path = things / "training_images" / study.ids["train"][25]
    whole = path.read_bytes()
    path.write_bytes(whole[:50])
    with pytest.raises(UserError, match=path.name):
        features()
    path.write_bytes(whole)
    decoded.clear()
    resumed = features()
    assert len(decoded) == 44 - 20
    assert resumed == pytest.approx(features(cache_dir="other"), abs=1e-6)


def test_a_damaged_shard_is_replaced(things, tmp_path):
    before = features()
    for shard in (tmp_path / "cache" / "features").rglob("*.npz"):
        shard.write_bytes(shard.read_bytes()[:200])
    assert np.array_equal(features(), before)


def test_a_file_that_is_no_image_is_refused_before_any_work(things, study, decoded):
    (things / "test_images" / study.ids["test"][-1]).write_text("<html>")
    with pytest.raises(UserError, match=r"probe7_00s\.png cannot be read as an image"):
        features()
    assert not decoded


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("L", 77, "png", (77, 77, 77)),
        ("I;16", 77 * 257, "png", (77, 77, 77)),
        ("RGBA", (10, 20, 30, 255), "PNG", (10, 20, 30)),
        ("RGBA", (10, 20, 30, 0), "png", (255, 255, 255)),
        ("CMYK", (255, 0, 0, 0), "JPG", (0, 255, 255)),
        ("P", (9, 8, 7), "gif", (9, 8, 7)),
    ],
)
def test_colour_modes(tmp_path, mode, colour, suffix, expected):
    Image.new(mode, (30, 20), colour).save(tmp_path / f"a.{suffix}")
    (pixels,) = read_image(tmp_path / f"a.{suffix}", [224])
    assert pixels.shape == (3, 224, 224)
    assert (pixels == np.reshape(expected, (3, 1, 1))).all()


def test_exif_rotation_is_undone(tmp_path):
    upright = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
    )
    upright.save(tmp_path / "upright.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    assert np.array_equal(
        read_image(tmp_path / "turned.png", [9]), read_image(tmp_path / "upright.png", [9])
    )


@pytest.mark.parametrize("side", [9_000, 20_000])
def test_an_enormous_image_is_refused(tmp_path, side):
    (tmp_path / "huge.pgm").write_bytes(b"P5 %d %d 255\n" % (side, side))
    with pytest.raises(UserError, match=r"huge\.pgm has over 80,000,000 pixels"):
        read_image(tmp_path / "huge.pgm", [224])


def test_unknown_models_and_weights_get_the_nearest_name():
    with pytest.raises(UserError, match="Did you mean ViT-B-32"):
        OpenCLIP("ViT-B/32").fingerprint()
    with pytest.raises(UserError, match="Did you mean openai"):
        OpenCLIP(pretrained="opnai").fingerprint()


def test_an_npz_is_paired_by_id(things, study, tmp_path):
    path = str(study.write_npz(tmp_path / "features.npz"))
    assert np.array_equal(features(features=path), study.features("train"))
    assert np.array_equal(features("test", "perceptual", features=path), 2 * study.features("test"))


def test_hyfis_files_are_paired_in_a_stated_order(things, study, tmp_path):
    study.write_hyfi_features(tmp_path / "hyfi" / "Image_feature")
    prepared = ThingsEEG2(**options(features="hyfi")).prepare()
    assert prepared.stages["train"].features["perceptual"] == pytest.approx(
        2 * study.features("train"), abs=1e-3
    )
    assert prepared.notes == [
        "Feature files have no image ids: assumed sorted folders, then sorted files."
    ]


def test_full_feature_files_serve_a_subset_of_the_trials(things, study, tmp_path):
    study.write_hyfi_features(tmp_path / "hyfi")
    study.write_ubp(
        things, lambda stored, _: stored.update({k: stored[k][3:] for k in ("eeg", "img")})
    )
    assert features(features="hyfi") == pytest.approx(study.features("train")[3:], abs=1e-3)


def test_neurobridges_folder(things, study, tmp_path):
    mean = "GaussianBlur-GaussianNoise-LowResolution-Mosaic"
    for split in ("train", "test"):
        values = study.features(split).reshape(-1, study.per_concept[split], 12)
        for name, stored in {
            f"image_{split}.npy": values,
            f"GaussianBlur/{split}.npy": 2 * values[None],
            f"{mean}/{split}.npy": 3 * values[None],
        }.items():
            (tmp_path / "nb" / "RN50" / name).parent.mkdir(parents=True, exist_ok=True)
            np.save(tmp_path / "nb" / "RN50" / name, stored)
    four = MeanOfViews([GaussianBlur(15), GaussianNoise(), LowResolution(), Mosaic()])
    two = MeanOfViews([Stored("original"), GaussianBlur(15)])
    for factor, view in {1: Stored("original"), 2: GaussianBlur(15), 3: four, 1.5: two}.items():
        found = features(features="nb/RN50", views={"semantic": view})
        assert found == pytest.approx(factor * study.features("train"))
    with pytest.raises(UserError, match="no train features of the view fovea_blur_51"):
        features(features="nb")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda a: [a.pop("fovea_blur_51"), a.pop("gaussian_blur_31")], "no array fovea_blur_51"),
        (lambda a: a.update(images=a["images"][1:]), "names 43 images, but fovea_blur_51"),
        (lambda a: a.update({k: v[1:] for k, v in a.items()}), "no features for 1 of the trials"),
        (lambda a: a["images"].put(0, a["images"][1]), "more than once"),
        (
            lambda a: a["gaussian_blur_31"].put(0, np.nan),
            "NaN or infinite features for 00008_probe7",
        ),
        (lambda a: a.update(images=a["images"].astype(object)), "plain arrays"),
    ],
)
def test_an_npz_that_does_not_match(things, study, tmp_path, edit, message):
    arrays = dict(np.load(study.write_npz(tmp_path / "features.npz")))
    edit(arrays)
    np.savez(tmp_path / "features.npz", **arrays)
    with pytest.raises(UserError, match=rf"features\.npz .*{message}"):
        features(features="features.npz")


def test_feature_files_of_another_length(things, study, tmp_path):
    torch.save(
        torch.ones(35, 12), study.write_hyfi_features(tmp_path / "hyfi") / "RN50_k51_g3_train.pt"
    )
    with pytest.raises(UserError, match=r"RN50_k51_g3_train\.pt has features of 35 images.*36 in"):
        features(features="hyfi")


@pytest.mark.parametrize(
    ("backbone", "stem"),
    [
        (OpenCLIP("ViT-B-32"), "ViT_B_32"),
        (OpenCLIP("ViT-H-14", "laion2b_s32b_b79k"), "ViT_H_14"),
        (MERU(), "meru_vit_s"),
        (HyCoCLIP("base"), "hycoclip_vit_b"),
    ],
)
def test_hyfis_names_for_each_backbone(things, study, tmp_path, backbone, stem):
    folder = study.write_hyfi_features(tmp_path / "hyfi")
    for path in list(folder.iterdir()):
        torch.save(-torch.load(path), path.with_name(path.name.replace("RN50", stem)))
    found = features(features=str(folder), backbone=backbone)
    assert found == pytest.approx(-study.features("train"), abs=1e-3)
