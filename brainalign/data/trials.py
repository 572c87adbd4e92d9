"""The table of trials, which every reader returns and all else reads.

A row is one showing of an image. These are its columns:

    subject   The subject's number or label.
    session   Such as ses-01, or `all` where the files name none.
    file      The file that holds its signals, by a name that stays when the data move. Marks
              without a row are under "FILE marks", and codes that never came under "FILE codes".
    number    Its row in that file or in the file's table. With `file`, this identifies it.
    order     Its place in the order in which the file's images were shown, or NaN if unknown.
    onset     The seconds from the start of a continuous recording to the image, or else NaN.
    image     The image's id. It is empty for a row or mark that is no trial.
    concept   What the image shows.
    split     train or test, where the data come with a split that uses it, and else empty.
    dropped   Why it cannot be used, or empty.

A reader may add columns whose names begin with an underscore, for its own use.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

# The session of recordings that name none, or that are whitened together.
ONE_SESSION = "all"
COLUMNS = (
    *("subject", "session", "file", "number", "order", "onset"),
    *("image", "concept", "split", "dropped"),
)
# An optional column of numbers that sort the images into the data set's own order.
IMAGE_ORDER = "_image_order"
_BETWEEN_SUBJECTS = 10**8


def trials_in_file(file: str, images: Sequence[str], **columns: Any) -> pd.DataFrame:
    """Make the table of one file's trials, without the column `subject`.

    A column's value may be one for all trials. Only `concept` has no default.
    """
    defaults = {
        "session": ONE_SESSION,
        "number": np.arange(len(images)),
        "order": np.nan,
        "onset": np.nan,
        "split": "",
        "dropped": "",
    }
    given = defaults | {"file": file, "image": images} | columns
    return pd.DataFrame({name: _column(values, len(images)) for name, values in given.items()})


def trial_ids(trials: pd.DataFrame) -> list[str]:
    """Name each trial, as in `sub-01_ses-02_eeg.fif:17`."""
    pairs = zip(trials["file"].tolist(), trials["number"].tolist(), strict=True)
    return [f"{file}:{number}" for file, number in pairs]


def positions_of(trials: pd.DataFrame, subject_number: int) -> np.ndarray:
    """Place one subject's trials (trials,) on a line that counts the images as they were shown.

    The files follow one another, and an image that is shown again at once keeps its place. A trial
    whose order is not known gets NaN.
    """
    in_order = np.lexsort((trials["order"], pd.factorize(trials["file"])[0]))
    images, positions = pd.factorize(trials["image"])[0][in_order], np.empty(len(trials))
    positions[in_order] = (np.diff(images, prepend=-1) != 0).cumsum()
    return np.where(trials["order"].isna(), np.nan, positions + _BETWEEN_SUBJECTS * subject_number)


def concept_of_each_image(trials: pd.DataFrame) -> dict[str, str]:
    """Map the trials' images to their concepts, in the data set's own order of images."""
    firsts = trials.drop_duplicates("image")
    if IMAGE_ORDER in firsts:
        firsts = firsts.sort_values(IMAGE_ORDER, kind="stable")
    pairs = zip(firsts["image"].tolist(), firsts["concept"].tolist(), strict=True)
    return dict(pairs if IMAGE_ORDER in firsts else sorted(pairs))


def _column(values: Any, length: int) -> pd.Series:
    """Text is held as Python's strings, which every version of pandas treats alike."""
    first = values if np.isscalar(values) else next(iter(values), "")
    array = np.asarray(values, object if isinstance(first, str) else None)
    return pd.Series(np.broadcast_to(array, length).copy(), dtype=array.dtype)
