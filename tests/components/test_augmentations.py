from pathlib import Path

import numpy as np
import pytest
import torch
from fakes import everything, options
from PIL import Image

from brainalign.augmentations import (
    ChannelDropout,
    ColourJitter,
    GaussianBlur,
    GaussianNoise,
    Greyscale,
    MeanOfViews,
    Mosaic,
    RandomCrop,
    SegmentColour,
    SignalNoise,
    Smoothing,
    TimeShift,
)
from brainalign.augmentations.colour import fill_regions
from brainalign.data import ThingsEEG2
from brainalign.vision.images import read_image

CAT = Path(__file__).parents[1] / "reference" / "views" / "source.png"


def cat(size=224):
    return torch.tensor(read_image(CAT, [size])[0])[None]


def test_image_noise():
    grey = torch.full((2, 3, 224, 224), 128, dtype=torch.uint8)
    grey[1, 0, 0, 0] = 127
    noise = GaussianNoise(25)(grey).float() - 128
    assert (noise.mean().item(), noise.std().item()) == pytest.approx((0, 25), abs=0.2)
    assert abs(np.corrcoef(noise.flatten(1))[0, 1]) < 0.02


@pytest.mark.parametrize("view", [GaussianNoise, ColourJitter, RandomCrop])
def test_random_views_are_seeded_by_image(view):
    image = cat(view().input_size)
    alone = view()(image)
    assert torch.equal(view()(torch.cat([image.flip(3), image]))[1:], alone)
    assert not torch.equal(view(seed=1)(image), alone)


def test_a_crop_is_a_window_on_the_larger_resize():
    large = cat(336)[0]
    crop = RandomCrop()(large[None])[0]
    corners = (large.unfold(1, 4, 1).unfold(2, 4, 1) == crop[:, None, None, :4, :4]).all((0, 3, 4))
    assert any(torch.equal(large[:, y : y + 224, x : x + 224], crop) for y, x in corners.nonzero())


def test_greyscale_and_no_jitter():
    expected = np.asarray(Image.fromarray(cat()[0].permute(1, 2, 0).numpy()).convert("L"), int)
    assert np.abs(Greyscale()(cat())[0].numpy() - expected).max() <= 1
    assert torch.equal(ColourJitter(0, 0)(cat()), cat())


def test_regions_get_their_mean_colour():
    pixels = np.arange(6.0).reshape(1, 6, 1).repeat(3, 2)
    small, large = np.array([[[0, 0, 1, 0, 0, 0]], [[0, 1, 1, 1, 1, 0]]], bool)
    assert fill_regions(pixels, [small, large])[0, :, 0] == pytest.approx(
        [2.5, 8 / 3, 2, 8 / 3, 8 / 3, 2.5]
    )


@pytest.mark.weights
def test_sam_flattens_an_object_and_its_ground():
    rows, columns = np.ogrid[:224, :224]
    radius = torch.tensor(np.hypot(rows - 112, columns - 112))
    red, blue = torch.tensor([[200.0, 40, 40], [40, 60, 200]])[..., None, None]
    image = (torch.where(radius < 70, red, blue) + 6 * torch.randn(3, 224, 224)).byte()
    viewed = SegmentColour(points_per_side=3)(image[None])[0].float()
    for region, colour in (radius < 60, red), (radius > 80, blue):
        assert (viewed - colour).abs()[:, region].mean() < 2


def test_a_mean_of_views_shares_its_parts_features(things, study):
    parts = {"blur": GaussianBlur(71), "mosaic": Mosaic(50), "crop": RandomCrop()}
    data = ThingsEEG2(**options(views=parts | {"mean": MeanOfViews(list(parts.values()))}))
    features = data.prepare().stages["test"].features
    assert features["mean"] == pytest.approx(sum(features[role] for role in parts) / 3, abs=1e-6)
    assert len(list(Path("cache/features/v1").iterdir())) == 3


def test_smoothing_and_dropout_take_whole_channels():
    signals = torch.randn(200, 20, 30)
    for augmentation, share in (Smoothing(), 0.3), (ChannelDropout(), 0.1):
        changed = augmentation.apply(signals) != signals
        assert torch.equal(changed.any(2), changed.all(2))
        assert changed.float().mean().item() == pytest.approx(share, abs=0.025)
    assert not ChannelDropout(1).apply(signals).any()


def test_each_response_is_shifted_as_a_whole():
    signals = torch.randn(200, 3, 20)
    shifted = TimeShift().apply(signals)
    matches = torch.stack([(shifted == signals.roll(by, 2)).all((1, 2)) for by in range(-5, 6)])
    assert (matches.sum(0) == 1).all() and matches.any(1).all()


@pytest.mark.parametrize("placement", ["device", "stream"])
@pytest.mark.parametrize("once", [True, False])
def test_drawn_once_or_at_every_step_and_never_for_testing(things, once, placement):
    def rows(loader):
        batches = list(loader)
        return everything(batches)[0][torch.cat([batch.rows for batch in batches]).argsort()]

    plain = ThingsEEG2(**options(val_fraction=0.2))
    noisy = ThingsEEG2(
        **options(val_fraction=0.2, augmentations=[SignalNoise(0.5, once)], placement=placement)
    )
    loader = noisy.train_dataloader()
    assert (rows(loader) - rows(plain.train_dataloader())).std() == pytest.approx(0.5, abs=0.03)
    assert np.array_equal(rows(loader), rows(loader)) == once
    assert np.array_equal(rows(loader), rows(noisy.train_dataloader())) == once
    assert np.array_equal(rows(noisy.val_dataloader()), rows(plain.val_dataloader()))
    assert np.array_equal(rows(noisy.test_dataloader()), rows(plain.test_dataloader()))
