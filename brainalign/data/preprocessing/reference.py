"""Give the EEG channels another reference."""

from collections.abc import Collection, Mapping

import numpy as np

from brainalign.data.preprocessing.channels import positions_in
from brainalign.data.readers.source import Trials
from brainalign.errors import UserError, listing

_ELECTRODES = ("eeg", "seeg", "ecog", "dbs")


class Reference:
    """Subtracts the mean of some channels, as `mne.set_eeg_reference` does.

    Args:
        wanted: `average`, channel names, or None to change nothing.
        kinds: The channels of training by type. An average is over those, whatever else is there.
        trials: What it will be applied to.
        bad: Further channels that take no part in an average.
    """

    def __init__(
        self,
        wanted: str | list[str] | None,
        kinds: Mapping[str, str],
        trials: Trials,
        bad: Collection[str],
    ) -> None:
        self._sources: list[int] = []
        if wanted is None:
            return
        kind = next((kind for kind in _ELECTRODES if kind in kinds.values()), None)
        self._targets = np.array([each == kind for each in trials.kind_of.values()])[:, None]
        unusable = set(positions_in(trials.channels, [*bad, *trials.bad_channels])) - {-1}
        if wanted == "average":
            names = [name for name in kinds if kinds[name] == kind and name not in bad]
        else:
            names = [wanted] if isinstance(wanted, str) else wanted
        found = dict(zip(names, positions_in(trials.channels, names), strict=True))
        if missing := [name for name, at in found.items() if at < 0]:
            raise UserError(
                f"--data.reference: {trials.path} has no EEG channel {listing(missing, limit=20)}."
            )
        self._sources = [at for at in found.values() if at not in unusable]
        if wanted != "average" and (broken := [name for name in found if found[name] in unusable]):
            raise UserError(f"--data.reference: {listing(broken)} is bad in {trials.path}.")
        if kind is None or not self._sources:
            raise UserError(f"--data.reference: {trials.path} has no good EEG channels. Drop it.")

    def __call__(self, epochs: np.ndarray) -> np.ndarray:
        """(n, channels, samples), in float64 if anything is changed."""
        if not self._sources:
            return epochs
        mean = epochs[:, self._sources].mean(1, keepdims=True, dtype=np.float64)
        return epochs - np.where(self._targets, mean, 0)
