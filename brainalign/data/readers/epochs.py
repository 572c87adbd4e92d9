"""`mne.Epochs` as trials that are read a piece at a time."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brainalign.data.readers.source import Trials
from brainalign.errors import UserError, reading


@contextmanager
def reading_with_mne(path: Path, what: str) -> Iterator[None]:
    import mne

    with (
        reading(path, what),
        warnings.catch_warnings(action="ignore"),
        mne.use_log_level("warning"),
    ):
        # MNE only warns of a file that ends early.
        warnings.filterwarnings("error", "Invalid tag|Number of records from the header")
        yield


def open_epochs(path: Path) -> Any:
    import mne

    with reading_with_mne(path, "MNE epochs"):
        try:
            return mne.read_epochs(path, preload=False)
        except FileNotFoundError as error:
            part = re.search(r'"(.+)"', str(error))
            raise UserError(
                f"{path} continues in a part that is missing: {part[1] if part else error}.\n"
                "Copy or download it."
            ) from error


def parts_of(path: Path) -> list[Path]:
    """A FIF file and its numbered continuations up to the last one found, gaps included."""
    stem = path.name.removesuffix(".fif")
    names = (re.fullmatch(rf"{re.escape(stem)}-(\d+)\.fif", p.name) for p in path.parent.iterdir())
    last = max((int(match[1]) for match in names if match), default=0)
    return [path, *(path.with_name(f"{stem}-{number}.fif") for number in range(1, last + 1))]


def as_trials(
    epochs: Any, path: Path, images: pd.Series, shown: dict[str, str], dropped: dict[str, int]
) -> Trials:
    """The data channels of the epochs whose positions are the index of `images`."""
    import mne

    info, positions = epochs.info, images.index.to_numpy()
    kinds = dict.fromkeys(("meg", "eeg", "csd", "seeg", "ecog", "dbs"), True)
    picks = mne.pick_types(info, **kinds, ref_meg=False, exclude=())
    if not len(picks):
        raise UserError(f"{path} has no EEG or MEG channels. Set their types.")

    def read(piece: slice) -> np.ndarray:
        with reading_with_mne(path, "a recording"):
            return epochs.get_data(item=positions[piece])[:, picks]

    channels = [info["ch_names"][pick] for pick in picks]
    bad = [name for name in channels if name in info["bads"]]
    return Trials(path, images.tolist(), shown, channels, epochs.times, read, bad, dropped)
