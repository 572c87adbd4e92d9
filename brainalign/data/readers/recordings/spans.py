"""The annotations that mark a bad stretch of a recording, or a break in it."""

import re
from collections.abc import Collection

import pandas as pd

from brainalign.vision.images import SUFFIXES

BREAK = re.compile(r"(BAD |EDGE )?boundary$|New Segment|BAD_ACQ_SKIP", re.IGNORECASE)
_SURELY_BAD = re.compile(r"BAD|[Bb]ad([\W_]|$|blink|seg|span|interval)")
# These mark a moment. EEGLAB gives one the length of what was cut out, which is not in the file.
_MOMENT = re.compile(r"boundary$|New Segment")


def is_span(code: str) -> bool:
    """Tell whether a code marks a bad stretch or a break, whatever else is known of it."""
    return bool(BREAK.match(code) or _SURELY_BAD.match(code)) and not _is_picture(code)


def spans_among(marks: pd.DataFrame, stimuli: Collection[str]) -> pd.DataFrame:
    """Keep the breaks, and as in MNE each mark whose `code` begins with bad.

    Args:
        stimuli: Codes that are known to name what was shown, such as badger.
    """
    codes = [
        code
        for code in marks["code"].unique()
        if (BREAK.match(code) or code.lower().startswith("bad"))
        and not (code in stimuli or _is_picture(code))
    ]
    spans = marks[marks["code"].isin(codes)]
    return spans.assign(duration=spans["duration"].mask(is_among(spans["code"], _MOMENT), 0))


def is_among(codes: pd.Series, kind: re.Pattern[str]) -> pd.Series:
    return codes.map(lambda code: bool(kind.match(code))).astype(bool)


def _is_picture(code: str) -> bool:
    return code.lower().endswith(SUFFIXES)
