"""Host memory of ten steps on a LOSO fold of THINGS-EEG1's size: 50 subjects x 24,648 trials.

The signals are generated at 250 Hz, which is what cleaning leaves of the real 1000 Hz. It needs
about 22 GB in the temporary folder. Further arguments go to `brainalign fit`.
"""

import sys
import tempfile
from pathlib import Path

from generated import WIDTH
from measuring import in_new_process, measure, report, scratch_folder

N_SUBJECTS, N_CONCEPTS, N_TESTED, N_EACH, RATE = 50, 1854, 200, 12, 250


def write(root: Path) -> None:
    """The subjects' signals are links to one file, and each is still converted on its own."""
    import mne
    import numpy as np
    import pandas as pd

    from brainalign.data.preprocessing.channels import STANDARD_ORDER

    if (root / "ready.npz").exists():
        return
    rng = np.random.default_rng(0)
    train = [f"c{c}/c{c}_{n:02d}s.jpg" for c in range(N_CONCEPTS) for n in range(N_EACH)]
    test = [f"c{c}/c{c}_99s.jpg" for c in range(N_TESTED)]
    onsets = 2 + np.arange(len(train) + N_EACH * len(test)) / 10
    signals = 1e-5 * rng.standard_normal((63, round(RATE * (onsets[-1] + 3))), np.float32)
    raw = mne.io.RawArray(signals, mne.create_info(STANDARD_ORDER, RATE, "eeg"), verbose=False)
    root.mkdir(parents=True, exist_ok=True)
    raw.save(first := root / ".signals_raw.fif", overwrite=True, verbose=False)
    for subject in range(1, N_SUBJECTS + 1):
        (folder := root / f"sub-{subject:02d}" / "eeg").mkdir(parents=True)
        (folder / f"sub-{subject:02d}_task-rsvp_eeg.fif").hardlink_to(first)
        shown = [*rng.permutation(train), *rng.permutation(N_EACH * test)]
        is_test = (np.arange(len(shown)) >= len(train)).astype(int)
        table = pd.DataFrame({"onset": onsets, "stim": shown, "isteststim": is_test})
        table.to_csv(folder / f"sub-{subject:02d}_task-rsvp_events.tsv", sep="\t", index=False)
    features = rng.standard_normal((2, len(train) + len(test), WIDTH), np.float32) / 16
    views = dict(zip(("fovea_blur_51", "gaussian_blur_31"), features, strict=True))
    np.savez(root / "ready.npz", images=train + test, **views)


if __name__ == "__main__":
    with scratch_folder() as scratch, tempfile.TemporaryDirectory() as run:
        in_new_process(write, root := scratch / "things_eeg1")
        options = [
            *("--config=hyfi_loso.yaml", "--config=things_eeg1.yaml", f"--data.root={root}"),
            *(f"--data.features={root}/ready.npz", f"--data.cache_dir={root}/cache"),
            *(f"--data.subjects={[*range(2, N_SUBJECTS + 1)]}", "--data.test_subjects=[1]"),
            *("--trainer.max_steps=10", *sys.argv[1:]),
        ]
        figures = {
            "prepare": measure(["prepare", *options]),
            "fit, 10 steps": measure(["fit", *options, f"--run_dir={run}"]),
        }
    report("hyfi_loso.yaml on generated data, 49 x 19,848 x 17 x 250", figures)
