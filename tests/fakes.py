"""A small made-up study that can be saved in every layout, and a backbone that loads at once."""

import json
import os
import pickle
import signal
import time
import zlib
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import torch
from lightning import Callback
from PIL import Image
from torch import nn

import brainalign
from brainalign.augmentations import FoveaBlur, GaussianBlur
from brainalign.data.features import Computation, ComputedFeatures

CHANNELS = ["Fz", "Cz", "P3", "Pz", "O1", "Oz", "O2"]
POSTERIOR = slice(2, None)
N_TIMES = 10
# As in the authors' files, the times begin before the samples do.
TIMES = np.arange(-5, N_TIMES) / 250
WIDTH = 12
SPLITS = ("train", "test")


@brainalign.register
class TinyBackbone(brainalign.Backbone):
    """Mean colours of an image's quarters."""

    def __init__(self, gain: float = 1.0):
        self.gain = gain

    @property
    def name(self):
        return "RN50"

    def load(self):
        mix = nn.Linear(WIDTH, WIDTH)
        mix.weight.data = self.gain * torch.eye(WIDTH)
        mix.bias.data.fill_(-0.5)
        return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), mix)

    def load_text(self, device):
        return lambda sentences: torch.tensor(np.array([content(each) - 0.5 for each in sentences]))


class Interrupt(Callback):
    """Stands in for Ctrl-C in the middle of an epoch, when armed."""

    epoch = None

    def on_train_batch_end(self, trainer, *_):
        if trainer.current_epoch == Interrupt.epoch:
            raise KeyboardInterrupt


class Mishap(Callback):
    """In the third epoch of a run on subject 2, does what any file named `mishap` says."""

    def on_train_batch_end(self, trainer, model, *_):
        if trainer.current_epoch == 2 and model.spec.subjects == (2,) and Path("mishap").exists():
            what = Path("mishap").read_text()
            if what == "raise":
                raise ZeroDivisionError("nobody expected this")
            if what == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            Path("pid").write_text(str(os.getpid()))
            Path("hanging").touch()
            time.sleep(600)


def options(**overrides):
    """What a DataModule needs to be made from Python."""
    views = {"semantic": FoveaBlur(), "perceptual": GaussianBlur()}
    return {"views": views, "backbone": TinyBackbone()} | overrides


def content(image):
    """The 12 numbers from 0 to 1 that an image's pixels, features and responses all come from."""
    return np.random.default_rng(zlib.crc32(image.encode())).uniform(size=WIDTH)


class Study:
    def __init__(self, n_train=12, n_test=8, subjects=(1, 2), noise=0.1, test_name="probe"):
        self.subjects = subjects
        self.noise = noise
        self.per_concept = {"train": 3, "test": 1}
        self.repetitions = {"train": 2, "test": 4}
        self.ids = {
            split: [
                f"{concept + 1:05d}_{name}{concept}/{name}{concept}_{number:02d}s.png"
                for concept in range(count)
                for number in range(self.per_concept[split])
            ]
            for split, name, count in (("train", "thing", n_train), ("test", test_name, n_test))
        }

    def features(self, split):
        return np.array([content(image) - 0.5 for image in self.ids[split]], np.float32)

    def eeg(self, subject, split):
        """(images, repetitions, channels, samples), exact in float16."""
        mixing = np.random.default_rng(0).normal(size=(WIDTH, len(CHANNELS), N_TIMES))
        clean = np.tensordot(self.features(split), mixing, 1)[:, None]
        shape = (len(clean), self.repetitions[split], *clean.shape[2:])
        noise = np.random.default_rng([subject, SPLITS.index(split)]).normal(size=shape)
        return (clean + self.noise * noise).astype(np.float16)

    def _files(self, folder, names):
        for subject in self.subjects:
            (folder / f"sub-{subject:02d}").mkdir(parents=True, exist_ok=True)
            for split, name in zip(SPLITS, names, strict=True):
                yield folder / f"sub-{subject:02d}" / name, self.eeg(subject, split), split

    def write_images(self, root, folders=("training_images", "test_images")):
        for split, folder in zip(SPLITS, folders, strict=True):
            for image in self.ids[split]:
                pixels = (255 * content(image)).astype(np.uint8).reshape(3, 2, 2).transpose(1, 2, 0)
                (root / folder / image).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels.repeat(8, 0).repeat(8, 1)).save(root / folder / image)

    def write_metadata(self, root):
        metadata = {
            f"{split}_img_{key}": [image.split("/")[part] for image in self.ids[split]]
            for split in SPLITS
            for part, key in enumerate(("concepts", "files"))
        }
        root.mkdir(parents=True, exist_ok=True)
        np.save(root / "image_metadata.npy", metadata)

    def write_ubp(self, root, edit=lambda content, split: None):
        folder = root / "Preprocessed_data_250Hz_whiten"
        for path, eeg, split in self._files(folder, ("train.pt", "test.pt")):
            paths = np.array([f"{split}_images/{image}" for image in self.ids[split]])
            stored = {
                "eeg": eeg,
                "img": np.repeat(paths[:, None], eeg.shape[1], 1),
                "label": np.zeros(eeg.shape[:2], int),
                "ch_names": CHANNELS,
                "times": TIMES,
            }
            edit(stored, split)
            torch.save(stored, path, pickle_protocol=5)

    def write_atm(self, root, bare=False, folder="Preprocessed_data_250Hz", times=TIMES):
        names = "preprocessed_eeg_training.npy", "preprocessed_eeg_test.npy"
        for path, eeg, _ in self._files(root / folder, names):
            stored = {
                "preprocessed_eeg_data": eeg.astype(np.float64),
                "ch_names": CHANNELS,
                "times": times,
            }
            if bare:
                path.write_bytes(pickle.dumps(stored, protocol=4))
            else:
                np.save(path, stored)

    def write_nice(self, root):
        self.write_atm(root, bare=True)

    def write_neurobridge(self, root):
        folder = root / "preprocessed_eeg"
        for path, eeg, split in self._files(folder, ("train.npy", "test.npy")):
            np.save(
                path, eeg.astype(np.float32).reshape(-1, self.per_concept[split], *eeg.shape[1:])
            )
        info = {"ch_names": CHANNELS, "times": TIMES.tolist(), "sfreq": 250}
        (folder / "info.json").write_text(json.dumps(info))

    def write_npz(self, path):
        """In reverse order, so that only the ids can pair them."""
        images = (self.ids["train"] + self.ids["test"])[::-1]
        features = np.concatenate([self.features(split) for split in SPLITS])[::-1]
        np.savez(path, images=images, fovea_blur_51=features, gaussian_blur_31=2 * features)
        return path

    def write_hyfi_features(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        for split in SPLITS:
            features = torch.from_numpy(self.features(split)).half()
            torch.save(features, folder / f"RN50_k51_g3_{split}.pt")
            torch.save(2 * features, folder / f"RN50_gaussian_k_size31_{split}.pt")
        return folder

    def epochs(self, subject, unit=1e-5):
        """Single trials in volts, shuffled, with a trigger channel."""
        signals, rows = [], []
        for split in SPLITS:
            eeg = self.eeg(subject, split).astype(np.float64)
            signals += list(unit * eeg.reshape(-1, *eeg.shape[2:]))
            rows += [
                {"image": f"images/{image}", "split": split}
                for image in np.repeat(self.ids[split], eeg.shape[1])
            ]
        order = np.random.default_rng(subject).permutation(len(rows))
        signals = np.pad(np.array(signals)[order], [(0, 0), (0, 1), (0, 0)], constant_values=5)
        info = mne.create_info([*CHANNELS, "STI"], 250, ["eeg"] * len(CHANNELS) + ["stim"])
        metadata = pd.DataFrame(rows).iloc[order]
        return mne.EpochsArray(signals, info, metadata=metadata, verbose="error")

    def write_epochs(self, root, edit=lambda epochs, subject: None, unit=1e-5):
        self.write_images(root, ("images", "images"))
        for subject in self.subjects:
            epochs = self.epochs(subject, unit)
            with mne.use_log_level("error"):
                edit(epochs, subject)
                epochs.save(root / f"sub-{subject:02d}-epo.fif", overwrite=True)
        return root


def everything(batches):
    """A loader's signals and paired semantic features, as arrays."""
    batches = list(batches)
    signals = torch.cat([batch.signals for batch in batches])
    features = torch.cat([batch.paired_features()["semantic"] for batch in batches])
    return signals.numpy(), features.numpy()


def extracted(backbone, views, paths, cache, device="cpu"):
    """The features of image files, by view role."""
    how = Computation(backbone, Path(cache), torch.device(device))
    computed = ComputedFeatures(views, {}, list(paths), how)
    computed.fill()
    return computed.features()
