"""The marks on a trigger line, as hardware writes them."""

from collections.abc import Callable
from functools import reduce
from operator import or_

import numpy as np
import pandas as pd

# A line's bits settle within this many seconds, or within one sample.
_SETTLING = 0.002
# Among slower ones, two images this many seconds apart are more likely one pulse in two parts.
_NEAREST = 0.05
ALREADY_ON = "trigger that was on at the first sample"


def marks_on(
    levels: np.ndarray, rate: float, mask: int | None, shortest: float | None = None
) -> pd.DataFrame:
    """Find each change to a code in a line's levels (samples,).

    The table has the `sample` at which a change begins, the `code` that the line settles at, the
    code `before` it, the level `as_recorded`, with any bits that are always set, and how many
    `seconds` it lasts. A level that lasts less than `shortest` seconds counts for nothing.
    """
    levels = levels.astype(np.int64)
    if -(2**15) <= levels.min(initial=0) < 0:
        levels &= 2**16 - 1  # Neuromag's sixteenth bit is read as a sign.
    levels = np.abs(levels) & (-1 if mask is None else mask)
    starts = np.flatnonzero(np.diff(levels, prepend=-1))
    values, lengths = levels[starts], np.diff(starts, append=len(levels))
    resting = _resting_level(values, lengths)
    codes = values & ~resting
    before, after = np.r_[0, codes[:-1]], np.r_[codes[1:], 0]
    # While the bits change one by one, the level has only bits of the codes on either side.
    is_between = ((codes & ~(before | after)) == 0) & ((before & after & ~codes) == 0)
    is_ramp = is_between & (codes != 0) & (lengths <= max(1, round(_SETTLING * rate)))
    settled = np.flatnonzero(~is_ramp & (lengths >= (shortest or 0) * rate - 1e-6))
    begins = starts[np.r_[0, settled[:-1] + 1][: len(settled)]]
    found = pd.DataFrame(
        {"sample": begins, "code": codes[settled], "seconds": lengths[settled] / rate}
    )
    found = found.assign(before=found["code"].shift(fill_value=0), as_recorded=values[settled])
    return found[(found["code"] != 0) & (found["code"] != found["before"])].reset_index(drop=True)


def without_returns(marks: pd.DataFrame, is_wanted: Callable[[int], bool]) -> pd.DataFrame:
    """Drop the marks at which an image's code shows again, after a button has added its bits."""
    code, before = marks["code"], marks["before"]
    is_return = (before.shift() == code) & (code.shift() == before) & ((code & ~before) == 0)
    return marks[~(is_return & ~before.map(is_wanted).astype(bool))]


def overlap_in(marks: pd.DataFrame, is_wanted: Callable[[int], bool]) -> str:
    """Describe a place where two signals on the line may hide or feign an image's code, if any."""
    joined = marks[marks["before"] != 0]
    changes = list(zip(joined["before"].tolist(), joined["code"].tolist(), strict=True))
    # Codes that simply follow each other would not always keep, or only lose, all their bits.
    only_overlaps = all(before & code in (before, code) for before, code in changes)
    image_bits = reduce(or_, filter(is_wanted, marks["code"].unique().tolist()), 0)
    for before, code in changes:
        hides = before & code == before and not is_wanted(code) and is_wanted(code & ~before)
        # The image's code was there already, under bits that no image has.
        uncovers = before & image_bits == code and is_wanted(code)
        if ((hides or uncovers) and not is_wanted(before)) or (only_overlaps and is_wanted(code)):
            return f"goes from {before} to {code} without returning to zero"
    return ""


def glitch_in(marks: pd.DataFrame, rate: float) -> str:
    """Describe a mark that is far nearer to the last, or far shorter, than the others, if any."""
    if len(marks) < 3:
        return ""
    times, lengths = marks["sample"].to_numpy() / rate, marks["seconds"].to_numpy()
    gaps = np.diff(times, prepend=-np.inf)
    usual_gap = np.quantile(gaps[1:], 0.9)
    if len(near := np.flatnonzero(gaps < min(_NEAREST, usual_gap / 10))):
        return f"has two images' codes {1000 * gaps[near[0]]:.3g} ms apart, at {times[near[0]]:g} s"
    if len(short := np.flatnonzero(lengths <= min(_SETTLING, np.median(lengths) / 10))):
        return f"has a code of only {1000 * lengths[short[0]]:.3g} ms, at {times[short[0]]:g} s"
    return ""


def _resting_level(values: np.ndarray, lengths: np.ndarray) -> int:
    """Find the level of unused inputs that are always high, or 0."""
    distinct, which = np.unique(values, return_inverse=True)
    usual = int(distinct[np.bincount(which, lengths).argmax()])
    is_in_all = ((values & usual == usual) | (values == 0)).all()
    return usual if is_in_all and 3 * (values == usual).sum() > len(values) else 0
