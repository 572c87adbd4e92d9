"""The one rule for whether two sets of data are the same, wherever their files are."""

from collections.abc import Mapping
from typing import Literal

StageName = Literal["train", "val", "test"]
TITLES: dict[StageName, str] = {"train": "Training", "val": "Validation", "test": "Test"}

# Digests of one stage, by these names:
#   responses, images, features: Its signals, its gallery's ids, and the gallery's features.
#   responses_origin, features_origin: The files and the options that those were computed from.
#   trials: The ids of the trials that the split gave it, before any were rejected.
#   recordings: The content of the files that hold those trials.
StageDigests = dict[str, str]
_PARTS = ("responses", "images", "features")


def changed_parts(then: StageDigests, now: StageDigests) -> list[str]:
    """Name the parts of a stage that differ.

    Another machine rounds otherwise, so values that came from the same files are the same.
    """
    return [
        part
        for part in _PARTS
        if not (_agree(then, now, part) or _agree(then, now, f"{part}_origin"))
    ]


def changed_data(
    then: Mapping[StageName, StageDigests], now: Mapping[StageName, StageDigests]
) -> list[str]:
    """Say what differs in the stages that both know, such as "the test data have changed"."""
    return [
        f"the {TITLES[stage].lower()} data have changed ({', '.join(parts)})"
        for stage in now
        if stage in then and (parts := changed_parts(then[stage], now[stage]))
    ]


def are_same_trials(first: StageDigests, second: StageDigests) -> bool:
    """Tell whether two stages hold the same trials, however each has preprocessed them."""
    if "responses" not in changed_parts(first, second):
        return True
    return _agree(first, second, "trials") and _agree(first, second, "recordings")


def _agree(first: StageDigests, second: StageDigests, name: str) -> bool:
    return name in first and first[name] == second.get(name)
