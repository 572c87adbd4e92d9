"""The made-up study as continuous recordings."""

import mne
import numpy as np
from fakes import N_TIMES

WINDOW = (0, (N_TIMES - 1) / 250)


def recording(study, subject=1, keep=slice(None), first_samp=0):
    """The study's trials 0.4 s apart on a constant offset, and their table."""
    epochs = study.epochs(subject)[keep]
    onsets = 100 * np.arange(1, len(epochs) + 1)
    signals = np.zeros((len(epochs.ch_names), 250 * (len(epochs) // 2 + 3)))
    for onset, epoch in zip(onsets, epochs.get_data(), strict=True):
        signals[:-1, onset + 1 : onset + N_TIMES] = epoch[:-1, 1:]
    raw = mne.io.RawArray(signals + 3e-4, epochs.info, first_samp, verbose="error")
    return raw, epochs.metadata.assign(onset=onsets / 250)


def save(raw, table, path, table_name=None, **csv):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".fif":
        raw.save(path, overwrite=True, fmt="double", verbose="error")
    else:
        raw.copy().drop_channels("STI", on_missing="ignore").export(path, verbose="error")
    table.to_csv(path.with_name(table_name or f"{path.stem}.csv"), index=False, **csv)
