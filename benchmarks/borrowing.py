"""The time of a fit that borrows from more and more models, on generated data.

It times `brainalign.fit` with warm caches and after the imports, which would hide the difference.
The features have the widths of encoding.yaml's, and every lender has something to lend.
"""

import math
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import mne
import numpy as np
import pandas as pd
from encoding import VIEWS
from measuring import report, scratch_folder

import brainalign

COUNTS, N_REPEATS = (0, 1, 5, 10, 20), 3
N_TRAIN, N_TEST, N_SOURCES = 1000, 200, 32
# Channels, samples, whether the lenders saw the borrower's training images, and whether only some
# cells of the grids matter, as in real data. Otherwise a fit alone has no relevance to learn.
KINDS = {
    "V4": (89, 2, False, True),
    "V4, all features alike": (89, 2, False, False),
    "EEG": (17, 100, True, True),
}


def write_features(path: Path, seed: int, in_some_cells: bool) -> tuple[list[str], np.ndarray]:
    """Write random images' features. Return their names and the sources that they drive."""
    rng = np.random.default_rng(seed)
    names = [f"set{seed}_{number}.png" for number in range(N_TRAIN + N_TEST)]
    sources = rng.standard_normal((len(names), N_SOURCES), np.float32)
    features = {}
    for number, (view, width) in enumerate(list(VIEWS.items())[:5]):
        loadings = np.random.default_rng([0, number]).standard_normal(
            (N_SOURCES, width), np.float32
        )
        if in_some_cells:
            loadings *= 2 * (np.arange(width) % 16 == 5)
        features[view] = 0.1 * sources @ loadings + rng.standard_normal(
            (len(names), width), np.float32
        )
    np.savez(path, images=names, **features)
    return names, sources


def epochs_of(
    seed: int, names: list[str], sources: np.ndarray, n_chans: int, n_times: int
) -> mne.BaseEpochs:
    rng = np.random.default_rng([1, seed])
    courses = np.sin(np.linspace(1, 3, n_times) * np.arange(1, N_SOURCES + 1)[:, None])
    patterns = rng.normal(size=(N_SOURCES, n_chans, 1)) * courses[:, None]
    signals = np.tensordot(sources, patterns, 1) + 10 * rng.normal(
        size=(len(names), n_chans, n_times)
    )
    table = pd.DataFrame({"image": names, "split": ["train"] * N_TRAIN + ["test"] * N_TEST})
    return mne.EpochsArray(
        signals, mne.create_info(n_chans, 100, "eeg"), metadata=table, verbose=False
    )


def seconds_to_fit(epochs: mne.BaseEpochs, options: dict, run_dir: Path | None = None) -> float:
    with tempfile.TemporaryDirectory() as temporary, redirect_stdout(sys.stderr):
        start = time.perf_counter()
        brainalign.fit("encoding.yaml", options, epochs=epochs, run_dir=run_dir or temporary)
        return time.perf_counter() - start


def measure_kind(
    folder: Path, n_chans: int, n_times: int, shares_images: bool, in_some_cells: bool
) -> dict:
    folder.mkdir(parents=True, exist_ok=True)
    ours, theirs = folder / "ours.npz", folder / "theirs.npz"
    our_images = write_features(ours, 1, in_some_cells)
    their_images = write_features(theirs, 1 if shares_images else 2, in_some_cells)
    options = {"data.cache_dir": str(folder / "cache")}
    lenders = [folder / f"lender-{number}" for number in range(max(COUNTS))]
    for seed, lender in enumerate(lenders, start=1):
        epochs = epochs_of(seed, *their_images, n_chans, n_times)
        seconds_to_fit(epochs, options | {"data.features": str(theirs)}, lender)
    epochs, figures = epochs_of(0, *our_images, n_chans, n_times), {}
    for share in 0.1, 1.0:
        given = options | {"data.features": str(ours), "data.train_fraction": share}
        # In turns, so that a slow spell of the machine falls on all the counts alike.
        seconds = dict.fromkeys(COUNTS, math.inf)
        for count in COUNTS * N_REPEATS:
            borrowing = {"borrow_from": [*map(str, lenders[:count])] or None}
            seconds[count] = min(seconds[count], seconds_to_fit(epochs, given | borrowing))
        by_count = {f"s_with_{count}": value for count, value in seconds.items()}
        figures[f"{share * N_TRAIN:,.0f} images"] = by_count | {
            "ratio_at_10": seconds[10] / seconds[0]
        }
    return figures


if __name__ == "__main__":
    with scratch_folder() as scratch:
        for kind in sys.argv[1:] or KINDS:
            figures = measure_kind(scratch / f"borrowing_{kind}", *KINDS[kind])
            report(f"Borrowing on generated data, like {kind}", figures)
