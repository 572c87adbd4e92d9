"""Which trials are too large to be brain activity."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from brainalign.errors import UserError, listing

REJECTED = "rejected by amplitude"
# A limit this many times above the usual trial was meant in another unit.
_MOST_TIMES_USUAL = 1000


def within_limits(
    sizes: np.ndarray, kinds: np.ndarray, reject: float | Mapping[str, float], path: Path
) -> np.ndarray:
    """(trials,), from the peak-to-peak `sizes` (trials, channels) of channels of these types."""
    present = list(dict.fromkeys(kinds.tolist()))
    if not isinstance(reject, Mapping) and len(present) > 1:
        raise UserError(
            f"--data.reject: {path} has {listing(present)} channels, in different units. "
            "Give a limit for each, as in '{eeg: 150e-6, mag: 4e-12}'."
        )
    limits = reject if isinstance(reject, Mapping) else dict.fromkeys(present, reject)
    kept = np.ones(len(sizes), bool)
    for kind, limit in limits.items():
        if kind not in present:
            raise UserError(
                f"--data.reject: {path} has no {kind} channels, only {listing(present)}."
            )
        largest = sizes[:, kinds == kind].max(1)
        if 0 < _MOST_TIMES_USUAL * (usual := np.median(largest)) < limit:
            raise UserError(
                f"--data.reject: the {kind} trials of {path} span about {usual:.2g}, so {limit:g} "
                "would reject none. Give it in their unit: 150e-6 for 150 microvolts, say."
            )
        kept &= largest <= limit
    return kept
