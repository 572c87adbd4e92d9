"""Time and memory to filter, cut and resample a continuous recording, beside MNE by hand.

    python benchmarks/cleaning.py [MINUTES ...]

The recording is generated: BrainVision, 64 channels at 1000 Hz, with an image every second.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import mne
import numpy as np
import pandas as pd
from measuring import in_new_process, report

from brainalign.augmentations import FoveaBlur
from brainalign.data import Recordings
from brainalign.vision import OpenCLIP

RATE, N_CHANNELS, N_IMAGES = 1000, 64, 200


def write(folder: Path, minutes: int) -> None:
    rng, names = np.random.default_rng(0), [f"E{number}" for number in range(N_CHANNELS)]
    with (folder / "sub-01.eeg").open("wb") as file:
        for _ in range(minutes):
            rng.standard_normal((60 * RATE, N_CHANNELS), np.float32).tofile(file)
    (folder / "sub-01.vmrk").write_text("Brain Vision Data Exchange Marker File, Version 1.0\n")
    (folder / "sub-01.vhdr").write_text(
        "Brain Vision Data Exchange Header File Version 1.0\n[Common Infos]\nDataFile=sub-01.eeg\n"
        "MarkerFile=sub-01.vmrk\nDataFormat=BINARY\nDataOrientation=MULTIPLEXED\n"
        f"NumberOfChannels={N_CHANNELS}\nSamplingInterval={10**6 / RATE}\n[Binary Infos]\n"
        "BinaryFormat=IEEE_FLOAT_32\n[Channel Infos]\n"
        + "".join(f"Ch{number}={name},,1,uV\n" for number, name in enumerate(names, 1))
    )
    images, onsets = [f"c{n}/{n}.jpg" for n in range(N_IMAGES)], np.arange(1, 60 * minutes - 2)
    table = pd.DataFrame({"onset": onsets, "image": rng.choice(images, len(onsets))})
    table.to_csv(folder / "sub-01.csv", index=False)
    features = rng.standard_normal((N_IMAGES, 16), np.float32)
    np.savez(folder / "features.npz", images=images, fovea_blur_51=features)


def ours(folder: Path) -> None:
    Recordings(
        views={"semantic": FoveaBlur()},
        backbone=OpenCLIP(),
        root=str(folder),
        features=str(folder / "features.npz"),
        cache_dir=str(folder / "cache"),
    ).prepare()


def by_hand(folder: Path) -> None:
    raw = mne.io.read_raw(folder / "sub-01.vhdr", preload=True).filter(0.1, 40)
    table = pd.read_csv(folder / "sub-01.csv")
    events = np.ones((len(table), 3), int)
    events[:, 0] = raw.time_as_index(table["onset"])
    signals = mne.Epochs(raw, events, tmin=-0.2, tmax=1, preload=True).resample(250).get_data()
    signals = (signals - signals.mean((0, 2), keepdims=True)) / signals.std((0, 2), keepdims=True)
    np.stack([signals[rows].mean(0) for rows in table.groupby("image").indices.values()])


def timed(work: Callable[[Path], None], folder: Path) -> dict[str, float]:
    mne.set_log_level("error")
    start = time.perf_counter()
    work(folder)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": seconds, "peak_gib": peak / 2**20}


if __name__ == "__main__":
    figures = {}
    for minutes in [int(word) for word in sys.argv[1:]] or [6, 60]:
        with tempfile.TemporaryDirectory() as temporary:
            write(Path(temporary), minutes)
            for name, work in ("MNE by hand", by_hand), ("brainalign", ours), ("cached", ours):
                figures[f"{minutes} minutes, {name}"] = in_new_process(timed, work, Path(temporary))
    report("Cleaning a continuous recording, generated data", figures)
