"""Fits of the encoding model and of HyFI, with warm caches, on generated data.

The sizes are those of a V4 recording and of a THINGS-EEG2 subject on 17 channels.
"""

import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from generated import N_TEST, N_TRAIN, WIDTH, image_ids, write_recordings
from measuring import in_new_process, measure, report, scratch_folder

# The widths of encoding.yaml's views, by their names.
VIEWS = {
    "original_layer_1_grid_4x4": 4096,
    "original_layer_2_grid_4x4": 8192,
    "original_layer_3_grid_3x3": 9216,
    "original_layer_4_mean": 2048,
    "vit_small_patch14_dinov2.lvd142m_original_layer_5_grid_4x4": 6144,
    "fovea_blur_51": WIDTH,
    "gaussian_blur_31": WIDTH,
}
SIZES = {"V4": (1000, 63, "[0,0.004]"), "THINGS": (N_TRAIN, 17, "[0,1]")}


def write_features(root: Path, n_train: int) -> None:
    """With a trace of the responses in one cell, so that the search has something to find."""
    import numpy as np
    import torch

    from brainalign._utils.pickles import read_pickled_dict

    if (root / "layers.npz").exists():
        return
    files = (root / "sub-01" / f"{split}.pt" for split in ("train", "test"))
    eeg = np.concatenate([read_pickled_dict(file, ("eeg",))["eeg"][:, 0, :, :2] for file in files])
    trace = torch.from_numpy(eeg).float().flatten(1)[:, :32].repeat(1, 16)
    features = {name: torch.randn(len(eeg), width) for name, width in VIEWS.items()}
    features["original_layer_2_grid_4x4"][:, 5::16] += trace
    ids = image_ids("train", n_train) + image_ids("test", N_TEST)
    np.savez(root / "layers.npz", images=ids, **{n: rows.numpy() for n, rows in features.items()})


def time_call(options: list[str]) -> float:
    """The seconds for `brainalign.fit`, without those in which Python imports torch."""
    from brainalign import fit

    with tempfile.TemporaryDirectory() as run, redirect_stdout(sys.stderr):
        start = time.perf_counter()
        fit(dict(word[2:].split("=") for word in options), run_dir=run)
        return time.perf_counter() - start


if __name__ == "__main__":
    with scratch_folder() as scratch:
        for size in sys.argv[1:] or SIZES:
            n_train, n_chans, window = SIZES[size]
            root, figures = scratch / f"{n_train}_by_{n_chans}", {}
            in_new_process(write_recordings, root, 10 if n_chans == 17 else 2, n_chans, n_train)
            in_new_process(write_features, root, n_train)
            for preset in "encoding.yaml", "hyfi.yaml":
                options = [f"--config={preset}", f"--data.root={root}", "--data.channels=null"]
                options += [f"--data.features={root}/layers.npz", f"--data.cache_dir={root}/cache"]
                options += [f"--data.window={window}", "--early_stopping=null"]
                measure(["prepare", *options])
                with tempfile.TemporaryDirectory() as run:
                    figures[preset] = measure(["fit", *options, f"--run_dir={run}"])
                if size == "V4":
                    figures[preset]["python_s"] = in_new_process(time_call, options)
            report(f"The size of {size}, on generated data", figures)
