"""A small THINGS-MEG."""

import mne
import numpy as np
import pandas as pd
from fakes import content
from PIL import Image

# In THINGS order, which is not the alphabet's. The last three are the test concepts.
CONCEPTS = ["camera_lens", "camera1", "camera2", "cat", "dog", "eel", "fig", "ant", "yak", "zebra"]


TRAIN = [f"{concept}/{concept}_{n:02d}s.jpg" for concept in CONCEPTS[:7] for n in (1, 2)]


TEST = [f"{concept}/{concept}_15n.jpg" for concept in CONCEPTS[7:]]


IMAGES = {"train": TRAIN, "test": TEST}


CHANNELS = [f"MLC{number}-1609" for number in range(11, 23)]


TIMES = np.arange(-20, 261) / 200


def response(image):
    """(channels, samples), exact in float16."""
    return np.outer(content(image), np.cos(9 * TIMES)).astype(np.float16).astype(float)


def trial_table():
    exp = TRAIN + [f"{concept}/{concept}_01b.jpg" for concept in CONCEPTS[7:]]
    trials = [("exp", f"images_meg/{image}", image) for image in exp]
    trials += [("test", f"images_test_meg/{image.split('/')[1]}", image) for image in TEST] * 4
    table = pd.DataFrame(
        trials + [("catch", None, None)] * 2, columns=["trial_type", "image_path", "id"]
    )
    table["things_category_nr"] = table["id"].map(
        lambda i: CONCEPTS.index(i.split("/")[0]) + 1, na_action="ignore"
    )
    return table.sample(frac=1, random_state=0, ignore_index=True)


def save_fif(path, signals, channels, tmin, metadata, **keywords):
    path.parent.mkdir(parents=True, exist_ok=True)
    info = mne.create_info(channels, 200, "mag")
    epochs = mne.EpochsArray(signals, info, tmin=tmin, metadata=metadata, verbose="error")
    epochs.save(path, verbose="error", **keywords)


def write_fif(root, subjects=(1,), metadata=True):
    table = trial_table()
    signals = np.array([response(str(image)) for image in table.pop("id")])
    for subject in subjects:
        path = root / "derivatives" / "preprocessed" / f"preprocessed_P{subject}-epo.fif"
        # MNE keeps a megabyte of each part in reserve.
        save_fif(
            path, signals, CHANNELS, -0.1, table if metadata else None, split_size=2**20 + 150_000
        )
    if not metadata:
        write_table(root)


def write_images(root, place=lambda image, split: f"object_images/{image}"):
    for split, images in IMAGES.items():
        for image in images:
            (root / place(image, split)).parent.mkdir(parents=True, exist_ok=True)
            colour = tuple((255 * content(image)[:3]).astype(int).tolist())
            Image.new("RGB", (8, 8), colour).save(root / place(image, split))


def write_table(root):
    (root / "sourcedata").mkdir(exist_ok=True)
    trial_table().drop(columns="id").to_csv(root / "sourcedata" / "sample_attributes_P1.csv")
