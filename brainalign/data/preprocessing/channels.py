"""Choose channels by name or group, and give them their reference."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from brainalign.data.readers.source import Trials
from brainalign.errors import UserError, listing, suggestion

# The 10-10 positions as THINGS-EEG2 orders them: front to back, left to right.
STANDARD_ORDER = tuple(
    re.findall(
        r"\w+",
        """Fp1 Fp2 AF7 AF3 AFz AF4 AF8 F7 F5 F3 F1 F2 F4 F6 F8 FT9 FT7 FC5 FC3 FC1 FCz FC2 FC4 FC6
        FT8 FT10 T7 C5 C3 C1 Cz C2 C4 C6 T8 TP9 TP7 CP5 CP3 CP1 CPz CP2 CP4 CP6 TP8 TP10
        P7 P5 P3 P1 Pz P2 P4 P6 P8 PO7 PO3 POz PO4 PO8 O1 Oz O2""",
    )
)
# Each group's 10-10 prefixes.
CHANNEL_GROUPS = {
    "frontal": "Fp|AF|F",
    "central": "FC|C|CP",
    "temporal": "FT|T|TP",
    "parietal": "P",
    "occipital": "PO|O",
    "posterior": "P|PO|O",
}

Channels = Sequence[str] | str | None


def pick_channels(wanted: Channels, available: Sequence[str], path: Path) -> list[int]:
    """Positions in `available` of the channels and groups in `wanted`. None takes them all."""
    if wanted is None:
        return [index for index, name in enumerate(available) if name.casefold() != "stim"]
    picks: list[int] = []
    for name in [wanted] if isinstance(wanted, str) else wanted:
        if name.casefold() in CHANNEL_GROUPS:
            picks += _group(name.casefold(), available, path)
        elif (found := positions_in(available, [name])) != [-1]:
            picks += found
        else:
            raise UserError(
                f"--data.channels: {path} has no channel {name}. "
                + suggestion(name, [*available, *CHANNEL_GROUPS])
            )
    if not picks:
        raise UserError("--data.channels names no channel. Set it to null to use them all.")
    return list(dict.fromkeys(picks))


def _group(group: str, available: Sequence[str], path: Path) -> list[int]:
    pattern = re.compile(rf"({CHANNEL_GROUPS[group]})(z|\d+)", re.IGNORECASE)
    picks = [index for index, name in enumerate(available) if pattern.fullmatch(name)]
    if not picks:
        raise UserError(
            f"--data.channels: {path} has no {group} channels, only {listing(available)}.\n"
            "Name the channels to use, or set the option to null to use them all."
        )
    return in_standard_order(picks, available)


def in_standard_order(picks: list[int], available: Sequence[str]) -> list[int]:
    rank = {name.casefold(): index for index, name in enumerate(STANDARD_ORDER)}
    return sorted(picks, key=lambda index: rank.get(available[index].casefold(), len(rank)))


def names_in(wanted: Channels, available: Sequence[str], path: Path) -> list[str]:
    return [available[pick] for pick in pick_channels(wanted, available, path)]


def positions_in(available: Sequence[str], names: Iterable[str]) -> list[int]:
    """Where each name is, in its own case or else in any, or -1."""
    exact = {name: index for index, name in enumerate(available)}
    folded = {name.casefold(): index for index, name in enumerate(available)}
    return [exact.get(name, folded.get(name.casefold(), -1)) for name in names]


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
