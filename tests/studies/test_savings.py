"""How much recording reaches an accuracy."""

import pandas as pd
import pytest

from brainalign.studies.savings import curves_in

POINTS = pd.DataFrame(
    [
        ("other subjects", "0", 0.0, 0.2),
        ("other subjects", "0.5", 4.0, 0.4),
        ("other subjects", "1", 8.0, 0.5),
        ("scratch", "0.5", 4.0, 0.15),
        ("scratch", "1", 8.0, 0.35),
    ],
    columns=["start", "share", "minutes", "top1"],
)


@pytest.mark.parametrize(
    ("start", "top1", "expected"),
    [
        ("other subjects", 0.1, "0 minutes"),
        ("other subjects", 0.35, "3 minutes"),
        ("other subjects", 0.5, "8 minutes"),
        ("scratch", 0.1, "4 minutes or less"),
        ("scratch", 0.2, "5 minutes"),
        ("scratch", 0.4, "not reached"),
    ],
)
def test_the_recording_that_reaches_an_accuracy(start, top1, expected):
    (curves,) = curves_in(POINTS, ["start", "share"])
    assert curves.needed(start, top1) == expected
    assert curves.levels() == [0.1, 0.2, 0.3, 0.35, 0.4, 0.5]


def test_without_minutes_it_is_a_share():
    (curves,) = curves_in(POINTS.assign(minutes=float("nan")), ["start", "share"])
    assert curves.needed("other subjects", 0.3) == "25 % of the images"
