"""The codes of caveats that earlier formats stored only as sentences."""

import re
from collections.abc import Iterable
from typing import Any

from brainalign.caveats import Caveat, as_records

# The sentences as they were released. These must not follow a rewording.
_RELEASED = {
    "simulated": r"The data are simulated, and say nothing about real brains\.",
    "transductive": r"Each subject's test queries were scored together, so this is transductive\.",
    "templates": r"The gallery holds concept templates, .*",
    "osf_release": r"These are the OSF release's data .*",
    "few_sessions": r"Only (?P<count>\d) of the data set's 4 sessions are there\.",
    "seen_images": r"The result is not zero-shot: the test images were trained on, .*",
    "in_training": r"In training: (?P<caveat>.*)",
    "in_pre_training": r"In pre-training: (?P<caveat>.*)",
    "pre_trained": r"Training started from weights that had been trained on (?P<subjects>.*)\.",
    "trained_on_simulated": r"The model was trained on simulated data\.",
    "subject_not_unseen": (
        r"The weights were trained on responses of (?P<subjects>.*), who is not unseen\."
    ),
    "features_changed": r"The training images' features differ from those that the model learned\.",
    "code_changed": r"The code of (?P<plugin>.*) has changed since the model was trained\.",
    "blocks": (
        r"Similar images were shown in blocks, such as (?P<first>.*) next to (?P<second>.*), "
        r"and the split cuts through them, .*"
    ),
    "copied_trials": r"(?P<first>.*) and (?P<second>.*) hold the same trials\.",
}


def records_of(sentences: Iterable[str]) -> list[dict[str, Any]]:
    """Turn stored sentences into records. One that is not known is kept word for word."""
    return as_records(map(_caveat_of, sentences))


def _caveat_of(sentence: str) -> Caveat:
    for code, pattern in _RELEASED.items():
        if match := re.fullmatch(pattern, sentence):
            values: dict[str, Any] = match.groupdict()
            if "caveat" in values:
                values["caveat"] = _caveat_of(values["caveat"])
            if "count" in values:
                values["count"] = int(values["count"])
            return Caveat(code, **values)
    return Caveat("other", sentence=sentence)
