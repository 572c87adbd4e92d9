"""Hold runs before format 4 to today's test against chance.

They stored neither their concepts nor their trials' order, so those come from their data. They
have no scores of bystanders either, but were refused or marked for blocks that only those show.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from brainalign.caveats import Caveat
from brainalign.data import BrainData
from brainalign.data.names import concept_of
from brainalign.data.trials import positions_of
from brainalign.errors import UserError
from brainalign.evaluation.results import caveat_entries, caveats_in, tested_from_file
from brainalign.evaluation.statistics import ALPHA

Arrays = dict[str, np.ndarray]

# These show one image of each test concept, in random order, so that the earlier test was sound.
_RANDOMISED = ("ThingsEEG2", "ThingsMEG", "ThingsEEG1", "Alljoined", "Simulation")


def upgraded_scores(arrays: Arrays, data_set: str, data: Callable[[], BrainData]) -> Arrays:
    """Add the concepts and the order to the arrays of `scores.npz`, as far as they can be had."""
    arrays = arrays | {
        "bystanders": np.empty((3, 0), np.int64),
        "bystander_scores": arrays["scores"][:0],
    }
    if data_set not in _RANDOMISED:
        with suppress(UserError, KeyError):
            return arrays | _presentation_in(data(), arrays)
    query_of_trial = arrays.get("query_of_trial", np.empty(0, np.int64))
    return arrays | {
        "concepts": np.array([concept_of(image) for image in arrays["gallery"].tolist()]),
        "query_of_trial": query_of_trial,
        "position_of_trial": np.full(len(query_of_trial), np.nan),
    }


def retested(metrics: dict[str, Any], scores: Callable[[], Arrays]) -> dict[str, Any]:
    """Mark the p-values in `metrics.json` that today's test does not support, and replace them."""
    if "pairwise_from_drift" in metrics or metrics["data"]["name"] in _RANDOMISED:
        return metrics
    if np.isnan((arrays := scores())["position_of_trial"]).all():
        return metrics | caveat_entries([*caveats_in(metrics), Caveat("p_value_unchecked")])
    today, caveats = tested_from_file(arrays)
    stored = metrics.get("by_subject", {})
    by_subject = {who: _retested(then, today["by_subject"][who]) for who, then in stored.items()}
    upgraded = _retested(metrics, today) | ({"by_subject": by_subject} if stored else {})
    pairs = (metrics, today), *((stored[who], today["by_subject"][who]) for who in stored)
    caveats += [Caveat("p_value_replaced")] * any(_is_overturned(*pair) for pair in pairs)
    return upgraded | caveat_entries(caveats_in(metrics) + caveats)


def _retested(then: dict[str, Any], today: Mapping[str, Any]) -> dict[str, Any]:
    names = ["pairwise_from_drift", *["p_value"] * _is_overturned(then, today)]
    return then | {name: today[name] for name in names}


def _is_overturned(then: Mapping[str, Any], today: Mapping[str, Any]) -> bool:
    return then.get("p_value", 1) < ALPHA <= today["p_value"]


def _presentation_in(data: BrainData, arrays: Arrays) -> Arrays:
    """Find the queries' trials in the data's table. A KeyError means that the data have changed."""
    chosen, parts = data.chosen_trials(), []
    for number, (subject, selection) in enumerate(chosen.on("test").items()):
        trials = selection.trials.assign(position=positions_of(selection.trials, number))
        parts.append(trials[trials["side"] == "test"].assign(subject=str(subject)))
    trials = pd.concat(parts)
    queries = pd.DataFrame({"subject": arrays["subjects"].astype(str), "image": arrays["queries"]})
    # An image's successive trials make its successive queries.
    size = data.treatment_options["repetitions"]["test"] or len(trials)
    trials["group"] = trials.groupby(["subject", "image"]).cumcount() // size
    queries["group"] = queries.groupby(["subject", "image"]).cumcount()
    found = trials.merge(queries.astype({"subject": object, "image": object}).reset_index())
    concept_of_image = chosen.shown("test")
    return {
        "concepts": np.array([concept_of_image[image] for image in arrays["gallery"].tolist()]),
        "query_of_trial": found["index"].to_numpy(),
        "position_of_trial": found["position"].to_numpy(),
    }
