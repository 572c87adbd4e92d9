"""Cross-validate HyFI on one weak real signal, with a pre-stimulus control.

    python examples/real_sample.py SAMPLE_DIR WORK_DIR

docs/results.md describes the two files in SAMPLE_DIR. Each fold is written to WORK_DIR as a lab's
epochs, and goes through `brainalign fit`.
"""

import json
import shlex
import sys
from argparse import ArgumentParser
from contextlib import redirect_stdout
from pathlib import Path

import mne
import numpy as np
import pandas as pd

from brainalign.cli.main import main

N_FOLDS = 5
WINDOWS = {"70 to 390 ms": [0.07, 0.39], "before the stimulus": [-0.2, -0.01]}


def write_fold(sample: Path, fold: int, path: Path) -> None:
    """Hold out every fifth image, and centre each time point on the other images' mean."""
    with np.load(sample / "sub-01_channel_mean.npz") as recording:
        eeg, times, images = (recording[key] for key in ("eeg", "times", "images"))
    held_out = np.arange(len(images)) % N_FOLDS == fold
    eeg = eeg - eeg[~held_out].mean(axis=(0, 1))
    trials = pd.DataFrame({"image": images, "split": np.where(held_out, "test", "train")})
    epochs = mne.EpochsArray(
        eeg.reshape(-1, 1, len(times)),
        mne.create_info(["posterior mean"], sfreq=100, ch_types="eeg"),
        tmin=times[0],
        metadata=trials.loc[trials.index.repeat(eeg.shape[1])],
        verbose="error",
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    epochs.save(path, overwrite=True, verbose="error")


def pairwise_accuracy(
    sample: Path, root: Path, window: list[float], seed: int, preset: str = "hyfi.yaml"
) -> float:
    run_dir = root.with_name(f"{root.name}_from_{window[0]}_seed_{seed}_{Path(preset).stem}")
    arguments = [
        "fit",
        f"--config={preset}",
        "--config=recordings.yaml",
        f"--data.root={root}",
        f"--data.features={sample / 'test_features_clip_rn50.npz'}",
        f"--data.window={window}",
        f"--seed_everything={seed}",
        f"--run_dir={run_dir}",
    ]
    if preset == "encoding.yaml":
        # The sample has only CLIP's final embeddings, and no images to take layers from.
        arguments.append("--data.views={image: Original}")
    with redirect_stdout(sys.stderr):
        print("$ brainalign", shlex.join(arguments))
        if status := main(arguments):
            sys.exit(status)
    return json.loads((run_dir / "metrics.json").read_bytes())["pairwise"]


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, metavar="SAMPLE_DIR")
    parser.add_argument("work", type=Path, metavar="WORK_DIR")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--preset", default="hyfi.yaml")
    options = parser.parse_args()

    roots = [options.work / f"fold_{fold}" for fold in range(N_FOLDS)]
    for fold, root in enumerate(roots):
        write_fold(options.sample, fold, root / "sub-01-epo.fif")
    accuracies = {
        (name, seed): np.mean(
            [
                pairwise_accuracy(options.sample, root, window, seed, options.preset)
                for root in roots
            ]
        )
        for name, window in WINDOWS.items()
        for seed in options.seeds
    }
    print(f"Pairwise accuracy on real EEG, mean of {N_FOLDS} folds (chance 0.5)")
    for (name, seed), accuracy in accuracies.items():
        print(f"  {name:<20} seed {seed}   {accuracy:.3f}")
