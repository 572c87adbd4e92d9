"""A made-up lab whose recordings hold a planted response, and ways to look at what was read."""

from pathlib import Path

import mne
import numpy as np
import pandas as pd
from fakes import options

from brainalign.data import Recordings

NAMES = ["O1", "Oz", "O2", "Pz", "P3", "P4"]
RATE = 100
LAB = (
    *("--config=recordings.yaml", "--data.root=lab", "--data.features=features.npz"),
    *("--data.window=[0, 0.3]", "--data.batch_size=32"),
)


class World:
    """`n` images, of which the last quarter are for testing. Writes `features.npz`."""

    def __init__(self, n=40, latent=None):
        rng = np.random.default_rng(0)
        self.latent = rng.normal(size=(n, 6)) if latent is None else latent
        self.images = [f"kind{i:03d}/picture{i:03d}.png" for i in range(len(self.latent))]
        rows = (0.2 * self.latent @ rng.normal(size=(6, 12))).astype("f4")
        np.savez("features.npz", images=self.images, fovea_blur_51=rows, gaussian_blur_31=rows)

    def recording(self, seed=0, names=NAMES, rate=RATE, noise=0.5, repeats=1):
        """One image every 1.25 s or so in a random order, and their table."""
        rng, n = np.random.default_rng([1, seed]), len(self.images)
        shown = np.concatenate([rng.permutation(n) for _ in range(repeats)])
        onsets = 3 + np.cumsum(rng.integers(11, 15, len(shown))) / 10
        signals = noise * rng.normal(size=(len(names), round(rate * (onsets[-1] + 4))))
        bump = np.sin(np.pi * np.arange(round(0.3 * rate)) / (0.3 * rate)) ** 2
        for image, onset in zip(shown, onsets, strict=True):
            start = round(onset * rate)
            signals[:6, start : start + len(bump)] += 2 * np.outer(self.latent[image], bump)
        info = mne.create_info(list(names), rate, "eeg")
        split = np.where(shown < 0.75 * n, "train", "test")
        table = pd.DataFrame(
            {"onset": onsets, "image": np.array(self.images)[shown], "split": split}
        )
        return mne.io.RawArray(1e-5 * signals, info, verbose="error"), table

    def epochs(self, seed=0, **more):
        return cut(*self.recording(seed, **more))


def cut(raw, table, baseline=None, tmin=-0.2, tmax=0.3):
    events = np.ones((len(table), 3), int)
    events[:, 0] = raw.first_samp + raw.time_as_index(table["onset"], use_rounding=True)
    return mne.Epochs(
        raw, events, None, tmin, tmax, baseline, metadata=table, preload=True, verbose="error"
    )


def write(name, signals=None, table=None, table_name=None):
    """Under `lab`. The table is a `.tsv` of the same name, or BIDS' `_events.tsv`."""
    path = Path("lab", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".fif":
        signals.save(path, fmt="double", overwrite=True, verbose="error")
    elif signals is not None:
        signals.export(path, overwrite=True, verbose="error")
    if table is not None:
        is_bids = path.stem.endswith(("_eeg", "_meg"))
        usual = f"{path.stem[:-4]}_events.tsv" if is_bids else f"{path.stem}.tsv"
        table.to_csv(path.with_name(table_name or usual), sep="\t", index=False, na_rep="n/a")
    return path


def lab(**changes):
    usual = {"root": "lab", "features": "features.npz", "window": (0, 0.3)}
    return Recordings(**options(**usual | changes))


def responses(subject=1, **changes):
    return lab(subjects=[subject], **changes).prepare().responses[subject]


def rows(**changes):
    """Both splits' rows in one array."""
    return np.concatenate([each.signals for each in responses(**changes).rows.values()])


def n_trials(**changes):
    return [each.n_trials for each in responses(**changes).rows.values()]


def pairwise(data):
    """The pairwise accuracy of a ridge regression, which is quick and needs no seed."""
    sides = []
    for name in "train", "test":
        stage = data.prepare().stages[name]
        signals = np.concatenate([block.signals[block.rows] for block in stage.blocks])
        sides.append((signals.reshape(len(stage), -1), stage.features["semantic"][stage.targets]))
    (x, y), (test_x, test_y) = sides
    centre = x.mean(0)
    gram = (x - centre) @ (x - centre).T
    weights = np.linalg.solve(gram + gram.trace() / len(x) * np.eye(len(x)), y - y.mean(0))
    scores = (test_x - centre) @ (x - centre).T @ weights @ (test_y - y.mean(0)).T
    return (scores < scores.diagonal()[:, None]).sum() / (len(scores) * (len(scores) - 1))
