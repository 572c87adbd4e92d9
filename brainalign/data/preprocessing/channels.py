"""Which channels of a recording are used."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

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
