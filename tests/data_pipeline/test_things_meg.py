import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from fake_meg import (
    CHANNELS,
    CONCEPTS,
    IMAGES,
    TEST,
    TIMES,
    TRAIN,
    response,
    save_fif,
    write_fif,
    write_images,
    write_table,
)
from fakes import content, everything, options

from brainalign.data import ThingsMEG
from brainalign.data.summary import summarise


def write_fif_and_table(root):
    write_fif(root, metadata=False)


def numbered(image):
    return f"{CONCEPTS.index(image.split('/')[0]) + 1:05d}_{image}"


def cropped(split):
    trials = np.array([response(image)[:, 20:221] for image in IMAGES[split]])
    return trials[:, None].repeat(4 if split == "test" else 1, axis=1)


def write_ubp(root):
    (root / "Preprocessed_data" / "sub-01").mkdir(parents=True)
    for split, images in IMAGES.items():
        stored = {"eeg": cropped(split).astype(np.float16)[::-1].copy()}
        stored["img"] = [f"{split}_images/{numbered(image)}" for image in images][::-1]
        torch.save(stored, root / "Preprocessed_data" / "sub-01" / f"{split}.pt", pickle_protocol=5)


def write_neurobridge(root, table=True):
    folder = root / "preprocessed_meg"
    (folder / "sub-01").mkdir(parents=True)
    for split, per_concept in ("train", 2), ("test", 1):
        trials = cropped(split).astype(np.float32)
        np.save(
            folder / "sub-01" / f"{split}.npy", trials.reshape(-1, per_concept, *trials.shape[1:])
        )
    (folder / "info.json").write_text(
        json.dumps({"ch_names": CHANNELS, "times": TIMES[20:221].tolist()})
    )
    if table:
        write_table(root)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "data" / "things-meg").mkdir(parents=True)
    return tmp_path / "data" / "things-meg"


def assert_own_images(data):
    """At time 0 a response shows its image's content, and so do the features."""
    for loader in data.train_dataloader(), data.test_dataloader():
        signals, features = everything(loader)
        planted = signals[:, :3, 0]
        assert features[:, ::4] == pytest.approx(planted - 0.5, abs=0.02)


@pytest.mark.parametrize("write", [write_fif, write_fif_and_table, write_ubp, write_neurobridge])
def test_every_layout_gives_the_same_rows(root, write):
    write(root)
    write_images(root)
    data = ThingsMEG(**options(window=(0, 1)))
    assert_own_images(data)
    for split, images in IMAGES.items():
        rows = data.prepare().responses[1].rows[split]
        assert rows.images == sorted(images)
        assert np.array_equal(rows.signals, [response(image)[:, 20:221] for image in rows.images])
    assert (data.prepare().spec.n_times, data.prepare().spec.sfreq) == (201, 200)


@pytest.mark.parametrize("write", [write_fif, write_ubp, write_neurobridge])
@pytest.mark.parametrize("features", ["hyfi", "features.npz"])
def test_ready_features_follow_event_order_or_file_names(root, tmp_path, write, features):
    write(root)
    (tmp_path / "hyfi").mkdir()
    values = {
        split: np.array([content(i)[:3].repeat(4) - 0.5 for i in IMAGES[split]]) for split in IMAGES
    }
    for split in IMAGES:
        for view in ("k51_g3", "gaussian_k_size31"):
            torch.save(torch.tensor(values[split]), tmp_path / "hyfi" / f"RN50_{view}_{split}.pt")
    both = np.concatenate(list(values.values()))
    np.savez(
        "features.npz",
        images=[numbered(i) for i in TRAIN + TEST],
        fovea_blur_51=both,
        gaussian_blur_31=both,
    )
    assert_own_images(ThingsMEG(**options(window=(0, 1), features=features)))


def test_only_numbered_folders_can_order_rows_without_ids(cli, root):
    write_neurobridge(root, table=False)
    write_images(root)
    assert "sample_attributes_P1.csv" in cli.error("prepare", "--config=hyfi_meg.yaml")
    write_images(root, lambda image, split: f"image_set/{split}_images/{numbered(image)}")
    assert_own_images(ThingsMEG(**options()))


def test_dropped_trials_are_reported(root):
    write_fif(root)
    write_images(root)
    summary = summarise(ThingsMEG(**options()))
    assert (
        "kept 14 training and 12 test trials; dropped 2 catch, 3 test concept in training"
        in summary
    )


@pytest.mark.parametrize("part", [1, -1], ids=["middle", "last"])
def test_a_missing_part(cli, root, part):
    write_fif(root)
    parts = sorted(root.rglob("*-epo-*.fif"))
    assert len(parts) >= 3
    parts[part].unlink()
    assert parts[part].name in cli.error("prepare", "--config=hyfi_meg.yaml")


def test_missing_images_are_listed_before_conversion(cli, root, tmp_path):
    write_fif(root)
    write_images(root)
    shutil.rmtree(root / "object_images" / "dog")
    assert "object_images/dog/dog_01s.jpg" in cli.error("prepare", "--config=hyfi_meg.yaml")
    assert not (tmp_path / "cache" / "responses").exists()


def test_the_real_trial_table(samples, root):
    """Each trial's event id is planted in its signal and in its image's features."""
    table = pd.read_csv(samples / "things_meg" / "trials_P1.csv.gz")
    signals = np.tile(table.pop("event_id").to_numpy(float)[:, None, None], (1, 1, 3))
    save_fif(root / "preprocessed_P1-epo.fif", signals, CHANNELS[:1], 0, table)
    images = table["image_path"].dropna().drop_duplicates()
    ids = signals[images.index, 0]
    np.savez("f.npz", images=images.tolist(), fovea_blur_51=ids, gaussian_blur_31=ids)

    data = ThingsMEG(**options(features="f.npz", test_repetitions=1, batch_size=10**5))
    for loader, counts in (
        (data.train_dataloader(), [1] * 19_848),
        (data.test_dataloader(), [12] * 200),
    ):
        (batch,) = loader
        assert batch.targets.bincount().tolist() == counts
        assert torch.equal(batch.signals[:, 0], batch.paired_features()["semantic"])
    prepared = data.prepare()
    assert (
        len(set(prepared.stages["train"].concepts + prepared.stages["test"].concepts)) == 1654 + 200
    )
    event_id = dict(zip(images.str.split("/").str[-1], ids[:, 0], strict=True))
    for shown in map(data.chosen_trials().shown, ("train", "test")):
        assert (np.diff([event_id[image.split("/")[1]] for image in shown]) > 0).all()
