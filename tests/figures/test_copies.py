"""A picture is recognised after re-encoding, resizing or rounding, and no other is taken for it."""

import zipfile
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import brainalign
from brainalign import UserError
from brainalign._utils.files import file_digest
from brainalign._utils.sketches import sketches_of
from brainalign.data.copies import PIXELS, find_copies
from brainalign.vision.pixels import PixelSketches

TINY = {"data.backbone": "TinyBackbone", "data.images": "."}
COPIES = {
    "jpeg": lambda picture, path: picture.save(path, "JPEG", quality=60),
    "webp": lambda picture, path: picture.save(path, "WEBP"),
    "smaller": lambda picture, path: picture.resize((90, 70)).save(path),
    "larger": lambda picture, path: picture.resize((500, 500)).save(path, "JPEG"),
    "fewer levels": lambda picture, path: picture.point(lambda level: level // 8 * 8 + 4).save(
        path
    ),
}


def drawn(folder, count, seed):
    Path(folder).mkdir()
    cells = np.random.default_rng(seed).integers(256, size=(count, 6, 6, 3), dtype=np.uint8)
    paths = [f"{folder}/{folder}{number}.png" for number in range(count)]
    for colours, path in zip(cells, paths, strict=True):
        Image.fromarray(colours).resize((160, 160), Image.Resampling.BICUBIC).save(path)
    return paths


def epochs_of(train, test):
    images = [*train, *test]
    table = {
        "image": images,
        "concept": images,
        "split": ["train"] * len(train) + ["test"] * len(test),
    }
    signals = np.random.default_rng(0).normal(size=(len(images), 4, 10))
    info = mne.create_info(4, 100, "eeg")
    return mne.EpochsArray(signals, info, metadata=pd.DataFrame(table), verbose=False)


def sketched(paths):
    files = {file_digest(Path(path)): Path(path) for path in paths}
    digests = [file_digest(Path(path)) for path in paths]
    return {PIXELS: PixelSketches(Path("cache")).of(digests, files)}


def test_each_kind_of_copy_is_refused_and_remembered():
    train, test = drawn("old", 30, 0), drawn("new", 10, 1)
    run = brainalign.fit("ridge.yaml", TINY, epochs=epochs_of(train, test))
    network = "hyfi.yaml", TINY, {"trainer.max_epochs": 1}
    first = brainalign.fit(*network, epochs=epochs_of(train, test))
    for number, save in enumerate(COPIES.values()):
        save(Image.open(train[number]), test[number])

    with pytest.raises(UserError, match="5 test image") as refusal:
        brainalign.fit("ridge.yaml", TINY, epochs=epochs_of(train, test))
    assert all(
        f"{test[n]} is a copy of the training image {train[n]}" in str(refusal.value)
        for n in range(5)
    )
    others = epochs_of(drawn("other", 30, 2), test)
    with pytest.raises(UserError, match=f"under whatever name: {', '.join(test[:5])}\\."):
        brainalign.fit(*network, {"init_from": str(first.export("model.pt"))}, epochs=others)
    table = run.decoder().rank(others["split == 'test'"], test)
    assert table.attrs["accuracy"]["n_trained_on"] == 5


@pytest.mark.parametrize("width", [16, 1024])
def test_features_are_recognised_after_rounding(width):
    rng = np.random.default_rng(0)
    known, new = (2 + rng.normal(size=(count, width)) for count in (2000, 200))
    new[:3] = known[10].astype(np.float16), known[11].round(2), known[12].round(1)
    found = find_copies({"view": sketches_of(known)}, {"view": sketches_of(new)})
    assert found >= {(0, 10), (1, 11)} and found <= {(0, 10), (1, 11), (2, 12)}


@pytest.mark.parametrize("ways", [1, 2, 3, 4, 6])
def test_wide_features_that_vary_in_few_ways_are_no_copies(ways):
    rng = np.random.default_rng(ways)
    rows = sketches_of(rng.normal(size=(1200, ways)) @ rng.normal(size=(ways, 64)))
    assert not find_copies({"view": rows[:1000]}, {"view": rows[1000:]})


@pytest.mark.slow
@pytest.mark.parametrize("session", ["190925", "201025", "210224", "210225", "210325"])
def test_different_real_photographs_are_no_copies(samples, session):
    """Session 210325 even has different objects before one background.

    Session 210305 is left out, since it shows each photograph again with a part blurred.
    """
    with zipfile.ZipFile(samples / "v4" / f"images_{session}.zip") as archive:
        archive.extractall("pictures")
    paths = list(
        {file_digest(path): path for path in sorted(Path("pictures").rglob("image*.jpg"))}.values()
    )
    sketches = sketched(paths)[PIXELS]
    for fold in range(7):
        is_new = np.arange(len(paths)) % 7 == fold
        assert not find_copies({PIXELS: sketches[~is_new]}, {PIXELS: sketches[is_new]})
