"""Plain arrays of responses, with their table of trials."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from brainalign.data.readers.epochs import PLAIN_RESPONSES
from brainalign.errors import UserError

_HARMLESS_SHIFT = 0.005


def epochs_from_array(
    signals: Any,
    trials: Any,
    rate: float | None = None,
    start: float = 0.0,
    channels: Sequence[str] | None = None,
) -> Any:
    """Make `mne.Epochs` of any responses, such as spike counts, for `fit`, `study` or a file.

    Every channel is used as it is. None is taken for EEG, or left out for its name.

    Args:
        signals: An array (trials, channels), or (trials, channels, samples).
        trials: A table with a row for each trial, whose columns are `image` and any others of a
            lab's table. It may be anything that `pandas.DataFrame` takes.
        rate: Samples per second. It is needed if there are several.
        start: The seconds from the stimulus to the first sample. As in MNE, it is rounded to a
            whole number of samples, though by 5 ms at most.
        channels: Their names. Default: 1, 2 and so on.
    """
    import mne

    try:
        values: np.ndarray = np.ma.array(signals, dtype=float, copy=True).filled(np.nan)
        table, start = pd.DataFrame(trials).reset_index(drop=True), float(start)
        rate = None if rate is None else float(rate)
    except (TypeError, ValueError) as error:
        raise UserError(f"This needs an array of numbers and a table of trials: {error}") from error
    values = values[..., None] if values.ndim == 2 else values
    if values.ndim != 3 or len(values) != len(table) or not values.size:
        raise UserError(
            f"The table has {len(table):,} trials, so signals must be ({len(table)}, channels) or "
            f"({len(table)}, channels, samples), and not {np.shape(signals)}."
        )
    if (rate is None and values.shape[2] > 1) or (rate is not None and not 0 < rate < np.inf):
        raise UserError("Give rate, the number of samples per second.")
    names = list(map(str, range(1, values.shape[1] + 1) if channels is None else channels))
    if len(set(names)) != len(names) or len(names) != values.shape[1]:
        raise UserError(f"channels needs {values.shape[1]:,} different names, one for each.")
    # MNE puts the first sample at a whole number of periods from the stimulus.
    rate = rate or 1000.0
    if abs(start - (nearest := round(start * rate) / rate)) > _HARMLESS_SHIFT:
        raise UserError(f"start must be a whole number of samples, such as {nearest:g} s.")
    info = mne.create_info(names, rate, "misc")
    info["description"] = PLAIN_RESPONSES
    return mne.EpochsArray(values, info, tmin=start, metadata=table, verbose="error")
