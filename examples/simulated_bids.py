"""Write a small simulated BIDS data set, for the tutorial. No real data.

    python examples/simulated_bids.py DIR

One subject sees drawn pictures on two days, and new pictures on a third with another cap gain.
"""

import sys
from pathlib import Path

import mne
import mne_bids
import numpy as np
import pandas as pd

from brainalign.data.readers.recordings.reader import SIMULATION_MARKER
from brainalign.data.readers.simulation import eeg, pictures

N_SEEN, N_NEW, REPETITIONS = 200, 20, 4


def write_pictures(folder: Path, rng: np.random.Generator) -> pd.DataFrame:
    rows = []
    for count, number in enumerate(rng.permutation(len(pictures.CONCEPTS))[: N_SEEN + N_NEW]):
        concept = pictures.CONCEPTS[number]
        picture, group = pictures.draw(concept, rng), "seen" if count < N_SEEN else "new"
        name = f"{group}/{concept.name}/{concept.name}.png"
        (folder / name).parent.mkdir(parents=True)
        picture.save(folder / name)
        rows.append((name, group, eeg.source_strengths(picture, concept)))
    return pd.DataFrame(rows, columns=["picture", "group", "strengths"])


def write_session(
    root: Path, session: int, shown: pd.DataFrame, trials: np.ndarray, gain: float
) -> None:
    """The trials (n, channels, samples) end to end, with mains and drift."""
    signals = np.pad(np.hstack(list(trials)), [(0, 0), (500, 500)])
    seconds = np.arange(signals.shape[1]) / eeg.SFREQ
    signals += 5e-5 * np.sin(2 * np.pi * 50 * seconds) + 2e-4 * np.sin(seconds / 30)
    info = mne.create_info(eeg.CHANNELS, eeg.SFREQ, "eeg")
    path = mne_bids.BIDSPath("01", f"{session:02d}", "view", datatype="eeg", root=root)
    raw = mne.io.RawArray(gain * signals, info)
    mne_bids.write_raw_bids(raw, path, format="EDF", allow_preload=True)
    onsets = (500 + trials.shape[2] * np.arange(len(trials))) / eeg.SFREQ - eeg.TIMES[0]
    events = shown[["picture"]].assign(onset=onsets.round(3), duration=0.1)
    table = path.update(suffix="events", extension=".tsv").fpath
    events[["onset", "duration", "picture"]].to_csv(table, sep="\t", index=False)


def write(root: Path) -> None:
    rng = np.random.default_rng(0)
    known = write_pictures(root / "stimuli", rng)
    days = [
        pd.concat([known[known["group"] == group]] * REPETITIONS).sample(frac=1, random_state=rng)
        for group in ("seen", "seen", "new")
    ]
    trials = eeg.simulate(np.stack(pd.concat(days)["strengths"].tolist()), seed=0, subject=1)
    parts = np.split(trials, np.cumsum([len(day) for day in days])[:-1])
    for session, (shown, part) in enumerate(zip(days, parts, strict=True), start=1):
        write_session(root, session, shown, part, gain=1.5 ** (session - 1))
    (root / SIMULATION_MARKER).write_text("{}\n")


if __name__ == "__main__":
    mne.set_log_level("error")
    write(Path(sys.argv[1]))
