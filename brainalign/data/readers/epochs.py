"""`mne.Epochs` as trials that are read a piece at a time."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brainalign.data.readers.source import Provenance, Trials
from brainalign.errors import UserError, reading

# The description of epochs whose channels hold responses that are neither EEG nor MEG.
PLAIN_RESPONSES = "brainalign: plain responses"
_DATA_KINDS = ("eeg", "mag", "grad", "csd", "seeg", "ecog", "dbs")


@contextmanager
def reading_with_mne(path: Path, what: str) -> Iterator[None]:
    import mne

    with (
        reading(path, what),
        warnings.catch_warnings(action="ignore"),
        mne.use_log_level("warning"),
    ):
        # MNE only warns of a file that ends early.
        warnings.filterwarnings("error", "Invalid tag")
        yield


def open_fif_epochs(path: Path) -> Any:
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
    if first := re.fullmatch(r"(.+_split-)0*1(_.+)", path.name):
        pattern = re.compile(rf"{re.escape(first[1])}\d+{re.escape(first[2])}")
        return sorted(part for part in path.parent.iterdir() if pattern.fullmatch(part.name))
    stem = path.name.removesuffix(".fif")
    names = (re.fullmatch(rf"{re.escape(stem)}-(\d+)\.fif", p.name) for p in path.parent.iterdir())
    last = max((int(match[1]) for match in names if match), default=0)
    return [path, *(path.with_name(f"{stem}-{number}.fif") for number in range(1, last + 1))]


def data_kinds(info: Any) -> dict[str, str]:
    """Return the type of each channel that the file calls EEG, MEG or a plain response."""
    wanted = ("misc",) if info["description"] == PLAIN_RESPONSES else _DATA_KINDS
    kinds = zip(info["ch_names"], info.get_channel_types(), strict=True)
    return {name: kind for name, kind in kinds if kind in wanted}


def provenance_of(info: Any, baseline: Any = None) -> Provenance:
    span = baseline and (float(baseline[0]), float(baseline[1]))
    band = float(info["highpass"] or 0), float(info["lowpass"] or info["sfreq"] / 2)
    return Provenance(*band, span, bool(info["custom_ref_applied"]), compensation_of(info))


def compensation_of(info: Any) -> int | None:
    """Return the grade of a CTF recording's gradient compensation, and None for any other."""
    return info.compensation_grade if info["comps"] or info.compensation_grade else None


def as_trials(
    epochs: Any,
    path: Path,
    images: pd.Series,
    numbers: np.ndarray,
    kinds: dict[str, str] | None = None,
) -> Trials:
    """Open the epochs whose positions are the index of `images`, on the channels in `kinds`.

    `numbers` are those epochs' rows in the table of trials. By default all data channels are read.
    """
    info, positions = epochs.info, images.index.to_numpy()
    if not (kinds := kinds or data_kinds(info)):
        raise UserError(f"{path} has no EEG or MEG channels. Set their types.")
    picks = [at for at, name in enumerate(info["ch_names"]) if name in kinds]

    def read(piece: slice) -> np.ndarray:
        with reading_with_mne(path, "a recording"):
            return epochs.get_data(item=positions[piece])[:, picks]

    return Trials(
        path,
        images.tolist(),
        numbers,
        list(kinds),
        epochs.times,
        read,
        bad_channels=[name for name in kinds if name in info["bads"]],
        kinds=list(kinds.values()),
        provenance=provenance_of(info, epochs.baseline),
        sfreq=float(info["sfreq"]),
    )
