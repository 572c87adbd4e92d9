"""Responses that are a noisy linear function of ready features."""

import mne
import numpy as np
import pandas as pd


class Planted:
    """Channels that follow a quarter of the view `signal`, and nothing of the view `idle`."""

    def __init__(self, n_train=200, n_test=100, noise=2.0, n_channels=6):
        self.rng, self.noise, self.n_channels = np.random.default_rng(0), noise, n_channels
        self.splits = np.array(["train"] * n_train + ["test"] * n_test)
        self.images = np.array([f"c{n // 2:04d}/{n:04d}.png" for n in range(len(self.splits))])
        self.features = {
            name: self.rng.normal(size=(len(self.images), 32)) for name in ("signal", "idle")
        }

    def epochs(self, subject=1, repetitions=(4, 4)):
        weights = np.random.default_rng(subject).normal(size=(8, self.n_channels, 2)).repeat(4, 2)
        shown = np.repeat(
            np.arange(len(self.images)), np.where(self.splits == "train", *repetitions)
        )
        signals = np.tensordot(self.features["signal"][shown, :8], weights, 1) / 8**0.5
        signals += 2 * self.noise * self.rng.normal(size=signals.shape)
        table = pd.DataFrame({"image": self.images[shown], "split": self.splits[shown]})
        return mne.EpochsArray(
            signals, mne.create_info(self.n_channels, 100, "eeg"), metadata=table, verbose=False
        )

    def layers(self, preset="encoding.yaml", roles=None):
        np.savez("planted.npz", images=self.images, **self.features)
        tested = self.splits == "test"
        candidates = {name: rows[tested] for name, rows in self.features.items()}
        np.savez("candidates.npz", images=self.images[tested], **candidates)
        views = {
            role: {"class_path": "Stored", "init_args": {"name": name}}
            for role, name in (roles or {name: name for name in self.features}).items()
        }
        return preset, {"data.features": "planted.npz", "data.views": views}
