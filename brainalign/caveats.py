"""What a reader of a figure must know, as codes with values.

Programs and stored files go by the code, so a sentence can be reworded freely.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

SENTENCES = {
    # About the data.
    "simulated": "The data are simulated, and say nothing about real brains.",
    "osf_release": (
        "These are the OSF release's data (100 Hz, whitened with test data too), not the papers' "
        "input."
    ),
    "few_sessions": "Only {count} of the data set's 4 sessions are there.",
    "no_concept_names": (
        "The images are known only by number, so training and test concepts could not be compared."
    ),
    "copied_trials": "{first} and {second} hold the same trials.",
    "unlike_test_trials": (
        "Compared with its training trials, the test trials of {recording} {how}, which can lower "
        "the figure. If they are another recording, give them a `session` of their own."
    ),
    "unclear_reading": "The files can be read in two ways. {finding}",
    "whitened_by_test_trials": (
        "The signals of {recording} are unlike those of training in gain or offset, so they were "
        "whitened by their own test trials, without their labels."
    ),
    # About the split.
    "seen_images": (
        "The result is not zero-shot: the test images were trained on, in other sessions."
    ),
    "seen_in_same_session": (
        "The result is not zero-shot: the test images were trained on, even in the same session, "
        "so slow drift can add to the score."
    ),
    "copied_pictures": (
        "The result is not zero-shot: {count:,} test image(s) have the pixels or the features of "
        "training images."
    ),
    "blocks": (
        "Similar images were shown in blocks, such as {first} next to {second}, and the split cuts "
        "through them, so slow drift alone can score above chance."
    ),
    # About the test against chance.
    "drift": (
        "Slow drift could explain most of this figure: an image also matches the responses just "
        "before and after its own."
    ),
    "order_unknown": "The trials' order is not known, so the p-value does not allow for drift.",
    "p_value_replaced": (
        "The stored p-value was below 0.05, by a test that took images as independent and did not "
        "allow for drift. Today's test does not support it, and its p-value is shown instead."
    ),
    "p_value_unchecked": (
        "The p-value is from a test that took images as independent and did not allow for drift. "
        "It cannot be checked without the run's data."
    ),
    # About the scoring.
    "transductive": "Each subject's test queries were scored together, so this is transductive.",
    "templates": (
        "The gallery holds concept templates, made of each concept's other images, and not the "
        "images that were shown. That is another task."
    ),
    "partly_scored": "Only the first {scored:,} of the {total:,} queries were scored.",
    # About the weights.
    "in_training": "In training: {caveat}",
    "in_pre_training": "In pre-training: {caveat}",
    "pre_trained": "Training started from weights that had been trained on {subjects}.",
    "borrowed": "The model borrowed from {lenders}, whose training had {subjects}.",
    "validated_on_lenders_images": (
        "A lender was trained on some of the validation concepts, so validation figures may be too "
        "high."
    ),
    "session_not_unseen": "A lender was trained on trials of {sessions}, which is not unseen.",
    "in_lender": "In a model that it borrowed from: {caveat}",
    "pre_trained_on_unknown": (
        "Training started from weights that may have met the test subjects."
    ),
    "trained_on_simulated": "The model was trained on simulated data.",
    "subject_not_unseen": (
        "The weights were trained on responses of {subjects}, who is not unseen."
    ),
    "features_changed": "The training images' features differ from those that the model learned.",
    "code_changed": "The code of {plugin} has changed since the model was trained.",
    "average_unused": (
        "Training stopped early, so StochasticWeightAveraging's average was never put in."
    ),
    "other": "{sentence}",
}
# A figure's title names these, so they need no sentence beside it.
MARKS = ("simulated", "transductive")


@dataclass(frozen=True, init=False)
class Caveat:
    """One thing that a reader must know. `str` gives its sentence.

    Attributes:
        code: A key of `SENTENCES`.
        values: The names and values that fill the sentence in. A value may be another caveat.
    """

    code: str
    values: tuple[tuple[str, Any], ...]

    def __init__(self, code: str, **values: Any) -> None:
        object.__setattr__(self, "code", code)
        object.__setattr__(self, "values", tuple(sorted(values.items())))

    def __str__(self) -> str:
        return SENTENCES[self.code].format(**dict(self.values))

    def record(self) -> dict[str, Any]:
        """Return the code and the values in plain types, to be stored."""
        return {"code": self.code} | {
            name: value.record() if isinstance(value, Caveat) else value
            for name, value in self.values
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Undo `record`."""
        values: dict[str, Any] = {
            name: cls.from_record(value) if isinstance(value, Mapping) else value
            for name, value in record.items()
        }
        return cls(**values)


def as_records(caveats: Iterable[Caveat]) -> list[dict[str, Any]]:
    return [caveat.record() for caveat in caveats]


def from_records(records: Iterable[Mapping[str, Any]]) -> list[Caveat]:
    return [Caveat.from_record(record) for record in records]


def sentences(caveats: Iterable[Caveat]) -> list[str]:
    return [str(caveat) for caveat in caveats]


def without(caveats: Iterable[Caveat], *codes: str) -> list[Caveat]:
    return [caveat for caveat in caveats if caveat.code not in codes]
