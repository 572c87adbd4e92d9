"""Time and memory of preparing raw THINGS-EEG2 and THINGS-MEG, on generated data.

Needs about 14 GB in the temporary folder, and 16 GiB of memory to make the files and to run the
plain recipe.
"""

import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from measuring import in_new_process, measure, report

SIZES = (0.1, 0.25, 1.0)
REPEATS = 3
# Above this share of a session, the plain recipe's float64 epochs need too much memory.
LARGEST_PLAIN = 0.25


def write_features(path: Path, images: list[str]) -> None:
    import numpy as np

    features = np.random.default_rng(0).standard_normal((len(images), 1024), np.float32)
    np.savez(path, images=images, fovea_blur_51=features, gaussian_blur_31=features)


def write_session(root: Path, size: float) -> None:
    """At full size: 8,270 training images twice and 200 test images 20 times, 345 ms apart."""
    import numpy as np

    from brainalign.data.preprocessing.channels import STANDARD_ORDER

    rng, folder, images = np.random.default_rng(0), root / "sub-01" / "ses-01", []
    folder.mkdir(parents=True)
    for split, name, count, repetitions, per_concept in (
        ("train", "training", round(8270 * size), 2, 10),
        ("test", "test", round(200 * size), 20, 1),
    ):
        codes = rng.permutation(np.arange(1, count + 1).repeat(repetitions))
        recording = rng.normal(0, 1e-5, (64, 345 * len(codes) + 2000))
        recording[1:63] += recording[0]
        recording[63] = 0
        recording[63, 500 + 345 * np.arange(len(codes))] = codes
        stored = {"raw_eeg_data": recording, "ch_names": [*STANDARD_ORDER, "stim"], "sfreq": 1000}
        np.save(folder / f"raw_eeg_{name}.npy", stored)
        images += [
            f"{split}_{i // per_concept + 1:05d}/{i % per_concept + 1:03d}" for i in range(count)
        ]
    write_features(root / "features.npz", images)


def write_participant(root: Path, size: float) -> None:
    """At full size: 27,048 epochs of 271 x 281, in parts of 2 GB."""
    import mne
    import numpy as np
    import pandas as pd

    rng, n_concepts, n_test = np.random.default_rng(0), round(1854 * size), round(200 * size)
    rows = [("exp", c, f"c{c}/c{c}_{n:02d}s.jpg") for c in range(n_concepts) for n in range(12)]
    rows += [("test", c, f"c{c}/c{c}_15n.jpg") for c in range(n_test)] * 12
    rows += [("catch", None, None)] * (12 * n_test)
    table = pd.DataFrame(rows, columns=["trial_type", "things_category_nr", "image_path"])
    # Epochs one sample apart, so that the recording behind them is small.
    info = mne.create_info(271, 200, "mag")
    raw = mne.io.RawArray(rng.standard_normal((271, len(table) + 400)), info, verbose="error")
    events = np.ones((len(table), 3), int)
    events[:, 0] = 50 + np.arange(len(table))
    shuffled = table.sample(frac=1, random_state=0)
    epochs = mne.Epochs(raw, events, None, -0.1, 1.3, None, metadata=shuffled, verbose="error")
    root.mkdir(parents=True)
    epochs.save(root / "preprocessed_P1-epo.fif", verbose="error")
    write_features(root / "features.npz", table["image_path"].dropna().unique().tolist())


def plain_recipe(folder: Path) -> list:
    """`mne.Epochs`, `resample`, and one scikit-learn covariance for each training epoch."""
    import mne
    import numpy as np
    from scipy.linalg import fractional_matrix_power
    from sklearn.covariance import ledoit_wolf

    splits = []
    for name in ("training", "test"):
        stored = np.load(folder / f"raw_eeg_{name}.npy", allow_pickle=True).item()
        info = mne.create_info(stored["ch_names"], stored["sfreq"], ["eeg"] * 63 + ["stim"])
        raw = mne.io.RawArray(stored["raw_eeg_data"], info)
        events = mne.find_events(raw)
        epochs = mne.Epochs(raw, events, tmin=-0.2, tmax=1.0, picks="eeg", preload=True)
        signals, codes = epochs.resample(250).get_data()[..., -250:], events[:, 2]
        splits.append(np.array([signals[codes == code] for code in np.unique(codes)]))
    covariances = [
        ledoit_wolf(epoch.T / epoch.std(1))[0] * np.outer(epoch.std(1), epoch.std(1))
        for epoch in splits[0].reshape(-1, 63, 250)
    ]
    matrix = fractional_matrix_power(np.mean(covariances, axis=0), -0.5)
    return [(matrix @ split).mean(1) for split in splits]


def time_preparation(root: Path, dataset: str, beside_plain: bool) -> dict[str, float]:
    """Files to cache through the DataModule, on all channels, not counting imports."""
    import mne
    import numpy as np

    from brainalign import data
    from brainalign._utils.resources import reuse_freed_memory
    from brainalign.augmentations import FoveaBlur
    from brainalign.vision import OpenCLIP

    reuse_freed_memory()
    mne.set_log_level("error")
    mne.filter.resample(np.zeros(8), 1, 2), mne.read_epochs  # MNE imports these on first use.
    seconds, user_start = [], os.times().user
    for _ in range(REPEATS):
        module = getattr(data, dataset)(
            views={"semantic": FoveaBlur()},
            backbone=OpenCLIP(),
            root=str(root),
            features=str(root / "features.npz"),
            cache_dir=str(root.with_name("timed_cache")),
            window=(0, 1),
        )
        start = time.perf_counter()
        ours = module.prepare().responses[1].rows
        seconds.append(time.perf_counter() - start)
        shutil.rmtree(module.cache_dir)
    figures = {
        "seconds": statistics.median(seconds),
        "user_cpu_s": (os.times().user - user_start) / REPEATS,
    }
    if beside_plain:
        start = time.perf_counter()
        plain = plain_recipe(root / "sub-01" / "ses-01")
        figures["plain_seconds"] = time.perf_counter() - start
        figures["speed_up"] = figures["plain_seconds"] / figures["seconds"]
        figures["relative_difference"] = max(
            np.abs(rows.signals - theirs).max() / np.abs(theirs).max()
            for rows, theirs in zip(ours.values(), plain, strict=True)
        )
    return figures


if __name__ == "__main__":
    for title, dataset, preset, write in (
        ("A raw THINGS-EEG2 session", "ThingsEEG2", "hyfi.yaml", write_session),
        ("A THINGS-MEG participant", "ThingsMEG", "hyfi_meg.yaml", write_participant),
    ):
        figures = {}
        for size in SIZES:
            with tempfile.TemporaryDirectory() as scratch:
                root = Path(scratch, "data")
                in_new_process(write, root, size)
                beside_plain = write is write_session and size <= LARGEST_PLAIN
                figures[f"{size:g} of the real size"] = in_new_process(
                    time_preparation, root, dataset, beside_plain
                )
                if size == 1:
                    places = {"root": root, "features": root / "features.npz", "cache_dir": scratch}
                    options = [f"--data.{name}={path}" for name, path in places.items()]
                    figures["the whole prepare command"] = measure(
                        ["prepare", f"--config={preset}", "--data.channels=null", *options]
                    )
        report(f"{title}, generated", figures)
