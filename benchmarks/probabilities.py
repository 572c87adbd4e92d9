"""The encoding model's mean probability for its first choice, beside that choice's accuracy.

Without an argument the data are simulated. A folder holds a lab's epochs with a column `split`,
and either their images or `features.npz`.
"""

import argparse
import contextlib
import io
import logging
import tempfile
from pathlib import Path
from typing import Any

import mne
import numpy as np
import pandas as pd

import brainalign

READY = {"data.views": {"image": "Original"}}


def fit(*layers: Any, **options: Any) -> brainalign.Run:
    with contextlib.redirect_stdout(io.StringIO()):
        quiet = {"trainer.enable_progress_bar": False}
        return brainalign.fit("encoding.yaml", *layers, quiet, **options)


def figures(decoder: Any, trials: mne.BaseEpochs, images: Any, count: int | None) -> list[float]:
    """Return top-1 and the mean probability, for means of `count` trials of an image, or all."""
    table = trials.metadata.reset_index(drop=True)
    group = table.groupby("image").cumcount() // (count or len(table))
    table["query"] = table["image"] + " " + group.astype(str)
    trials = trials.copy()
    trials.metadata = table
    is_whole = table.groupby("query")["image"].transform("size") >= (count or 1)
    ranked = decoder.rank(trials[is_whole.to_numpy()], images, 1, average_by="query")
    said = ranked["probability"].mean() if "probability" in ranked else np.nan
    return [ranked.attrs["accuracy"]["top1"], said]


def of_lab(root: Path, scratch: Path) -> pd.DataFrame:
    rows = []
    for file in sorted(root.glob("sub-*-epo.fif")):
        epochs = mne.read_epochs(file)
        subject = file.name.split("-")[1]
        trials = epochs["split == 'test'"]
        tested = trials.metadata["image"].unique()
        options: dict[str, Any] = {"data.images": str(root / "images")}
        images: Any = [root / "images" / name for name in tested]
        if (ready := root / "features.npz").exists():
            options, images = READY | {"data.features": str(ready)}, scratch / "tested.npz"
            with np.load(ready) as stored:
                np.savez(
                    images, **{n: stored[n][np.isin(stored["images"], tested)] for n in stored}
                )
        decoder = fit(options, epochs={subject: epochs}, run_dir=scratch / file.name).decoder()
        for count in 1, 4, None:
            rows.append([file.name, count or "all", *figures(decoder, trials, images, count)])
    return pd.DataFrame(rows, columns=["data", "trials", "top1", "probability"])


def simulated(scratch: Path, n_train: int, signal: float, seed: int) -> list[list[Any]]:
    """Train on means of 4 trials. The features explain half of the response."""
    rng, count = np.random.default_rng(seed), n_train + 200
    latent = rng.normal(size=(count, 8))
    features = latent @ rng.normal(size=(8, 32)) / 8**0.5 + 0.3 * rng.normal(size=(count, 32))
    patterns = rng.normal(size=(8, 16, 5)).repeat(4, 2) / 8**0.5
    responses = signal * np.tensordot(
        latent + 0.5**seed * rng.normal(size=latent.shape), patterns, 1
    )
    names = np.array([f"c{number}/i{number}.jpg" for number in range(count)])
    folder = Path(tempfile.mkdtemp(dir=scratch))
    np.savez(folder / "all.npz", images=names, original=features)
    np.savez(folder / "tested.npz", images=names[n_train:], original=features[n_train:])

    def epochs(shown: np.ndarray) -> mne.BaseEpochs:
        signals = responses[shown] + rng.normal(size=(len(shown), 16, 20))
        table = {"image": names[shown], "split": np.where(shown < n_train, "train", "test")}
        info = mne.create_info(16, 100, "eeg")
        return mne.EpochsArray(signals, info, metadata=pd.DataFrame(table))

    given = {1: epochs(rng.permutation(np.arange(count).repeat(4)))}
    options = READY | {"data.features": str(folder / "all.npz")}
    decoder = fit(options, epochs=given, run_dir=folder / "run").decoder()
    rows = []
    for size, n_queries in (1, 4), (4, 4), (80, 1):
        trials = epochs(np.arange(n_train, count).repeat(size * n_queries))
        found = figures(decoder, trials, folder / "tested.npz", size)
        rows.append([f"{n_train} images, signal {signal:g}", size, *found])
    return rows


def of_simulations(scratch: Path) -> pd.DataFrame:
    rows = [
        row
        for n_train in (100, 400)
        for signal in (0, 0.05, 0.1, 0.3, 1)
        for seed in range(3)
        for row in simulated(scratch, n_train, signal, seed)
    ]
    return pd.DataFrame(rows, columns=["data", "trials", "top1", "probability"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", type=Path)
    root = parser.parse_args().root
    mne.set_log_level("error")
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as scratch:
        table = of_lab(root, Path(scratch)) if root else of_simulations(Path(scratch))
    table["gap"] = table["probability"] - table["top1"]
    summary = table.groupby(["data", "trials"], sort=False).agg(
        top1=("top1", "mean"),
        probability=("probability", "mean"),
        widest_gap=("gap", lambda gaps: max(gaps, key=abs)),
    )
    print(summary.round(3).unstack(sort=False).to_string())


if __name__ == "__main__":
    main()
