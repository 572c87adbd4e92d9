"""Complete the results of run formats 1 and 2."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from brainalign.caveats import MARKS, Caveat, as_records, from_records, sentences
from brainalign.config.effects import Effect, options_with
from brainalign.data import BrainData
from brainalign.evaluation.metrics import true_columns
from brainalign.evaluation.results import validation_figures
from brainalign.migrations.caveats import records_of
from brainalign.registry import option_parameters, plugins

# Format 1 kept its caveats among the notes on the data. These are their first words.
_CAVEATS_IN_NOTES = (
    *("These are the OSF release", "Only "),
    *("No list of images", "Neither images nor"),
)
# Format 2 kept only a sample of a large validation set, and a sample had more rows than this.
_SURELY_ALL_ROWS = 1000


def upgraded_metrics(
    metrics: dict[str, Any],
    config: Callable[[], dict[str, Any]],
    validation_scores: Callable[[], Mapping[str, np.ndarray]],
) -> dict[str, Any]:
    """Return today's form of `metrics.json`. The run's other files are read only if needed."""
    if "caveat_codes" in metrics:
        return metrics
    added: dict[str, Any] = {"zero_shot": True, "code": {}, "started_from": None}
    if "caveats" in metrics:
        added["caveat_codes"] = records_of(metrics["caveats"])
    else:
        notes = [note for note in metrics["data"]["notes"] if note.startswith(_CAVEATS_IN_NOTES)]
        caveats = [Caveat(mark) for mark in MARKS if metrics[mark]]
        caveats += from_records(records_of(notes))
        if config().get("init_from"):
            caveats.append(Caveat("pre_trained_on_unknown"))
        added |= {"caveats": sentences(caveats), "caveat_codes": as_records(caveats)}
    if (stored := validation_scores()) and len(stored["scores"]) <= _SURELY_ALL_ROWS:
        scores, subjects = torch.from_numpy(stored["scores"]), stored["subjects"].tolist()
        added |= validation_figures(scores, true_columns(stored), subjects)
    return added | metrics


def choice_of_trials(config: dict[str, Any]) -> dict[str, Any]:
    """Return the options that decided a run's test trials, for formats that do not list them."""
    data = config["data"]
    data_set = plugins("data").get(data["class_path"].rpartition(".")[2], BrainData)
    options = {name: option.default for name, option in option_parameters(data_set).items()}
    options |= data.get("init_args", {})
    names = "root", *options_with(Effect.CHOOSING_TRIALS, data_set)
    return {
        name: list(options[name]) if isinstance(options[name], tuple) else options[name]
        for name in names
    }
