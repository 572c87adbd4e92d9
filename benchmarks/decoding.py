"""The time for one trial against a prepared gallery, and time and memory as the gallery grows.

The galleries are ready features. Needs about 5 GB in the temporary folder.
"""

import resource
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from generated import N_TIMES, N_TRAIN, WIDTH, write_recordings
from measuring import in_new_process, measure, report, scratch_folder

ALL_THINGS = 26_107


def write_gallery(path: Path, size: int) -> None:
    import numpy as np

    features = 0.06 * np.random.default_rng(0).standard_normal((size, WIDTH), np.float32)
    images = [f"concept{number // 14}/{number}.jpg" for number in range(size)]
    np.savez(path, images=images, fovea_blur_51=features, gaussian_blur_31=features)


def noise_epochs(decoder: Any, count: int) -> Any:
    import mne
    import numpy as np

    info = mne.create_info(list(decoder.spec.channels), 250, "eeg")
    signals = np.random.default_rng(0).normal(size=(count, decoder.spec.n_chans, N_TIMES))
    return mne.EpochsArray(signals, info, verbose="error")


def time_ranking(folder: Path, size: int, n_trials: int, repeats: int) -> dict[str, float]:
    import brainalign

    decoder = brainalign.load(folder / "run", cache_dir=folder)
    epochs, start = noise_epochs(decoder, n_trials), time.perf_counter()
    gallery = decoder.gallery(folder / f"{size}.npz")
    prepared, times = time.perf_counter() - start, []
    for _ in range(repeats):
        start = time.perf_counter()
        decoder.rank(epochs, gallery, subject=1)
        times.append(time.perf_counter() - start)
    return {
        "prepare_s": prepared,
        "rank_ms": 1000 * statistics.median(times),
        "peak_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }


if __name__ == "__main__":
    figures = {}
    with scratch_folder() as scratch, tempfile.TemporaryDirectory() as temporary:
        root, folder = scratch / f"{N_TRAIN // 10}_by_17", Path(temporary)
        in_new_process(write_recordings, root, 10, 17, N_TRAIN // 10)
        data = f"--data.root={root}", f"--data.features={root}/features.npz"
        run = f"--data.cache_dir={folder}", f"--run_dir={folder}/run", "--trainer.max_epochs=1"
        measure(["fit", "--config=hyfi.yaml", *data, *run])
        for size, n_trials, repeats in (
            (200, 1, 200),
            (ALL_THINGS, 200, 5),
            (10 * ALL_THINGS, 200, 5),
        ):
            in_new_process(write_gallery, folder / f"{size}.npz", size)
            name = f"{n_trials} x {size:,} images"
            figures[name] = in_new_process(time_ranking, folder, size, n_trials, repeats)
    report("Decoding on a CPU with hyfi.yaml, generated data", figures)
