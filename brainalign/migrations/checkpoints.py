"""Bring a checkpoint of an earlier format to the present one, in place."""

import re
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
import xxhash

from brainalign.evaluation.probabilities import Probabilities
from brainalign.migrations.caveats import records_of
from brainalign.migrations.options import earlier_reading, without_damping

_OF_A_MAP = re.compile(r"maps\.\d+\.sharpness")
_PREWHITENED = {"ThingsEEG2": "mvnn", "ThingsMEG": "zscore"}


def feature_checksums(features: np.ndarray) -> np.ndarray:
    """Compute the checksums (images,) by which formats 3 and 4 knew rows of (images, ...)."""
    rows = np.ascontiguousarray(features)
    return np.array([xxhash.xxh3_64_intdigest(row.data) for row in rows], np.uint64).view(np.int64)


def _from_format_1(record: dict[str, Any], checkpoint: dict[str, Any]) -> None:
    record["spec"]["stacks"] = {}


def _from_format_2(record: dict[str, Any], checkpoint: dict[str, Any]) -> None:
    plugin, options = record["data"]["plugin"], record["data"]["options"]
    # A baseline was only ever taken off continuous recordings, whatever the option said.
    for treatment in record["preprocessing"].values():
        treatment["continuous"] = treatment["baseline"] is not None
        as_stored = options["whitening"] == "auto" and treatment["whitening"] == "none"
        treatment["prewhitened"] = _PREWHITENED.get(plugin, "none") if as_stored else "none"
        treatment |= dict.fromkeys(("filter", "notch", "reference", "reject", "recorded"))
        treatment |= {"resampling": "mne", "whitened_with": {}}
    options |= earlier_reading(plugin)
    applied = {treatment["baseline"] for treatment in record["preprocessing"].values()}
    if options["baseline"] and (None in applied or tuple(options["baseline"]) == (-0.2, 0)):
        options["baseline"] = "auto"

    data_set = f"{plugin} (simulated)" if record["simulated"] else plugin
    record |= {
        "validated_concepts": [],
        "trained_pictures": torch.empty(0, dtype=torch.long),
        "trained_subjects": [(data_set, subject, "") for subject in record["spec"]["subjects"]],
        "caveats": [],
        "code": {},
        "started_from": None,
        "data_caveats": [],
        "feature_norms": {},
    }
    record["trained_on"] = {"train": record["trained_on"]}
    callbacks = checkpoint.get("callbacks", {})
    for name, state in list(callbacks.items()):
        if name.startswith("ModelCheckpoint") and state["best_model_path"].endswith("best.ckpt"):
            callbacks["BestCheckpoint"] = callbacks.pop(name)


def _from_format_3(record: dict[str, Any], checkpoint: dict[str, Any]) -> None:
    record.setdefault("model_channels", None)
    for name in "caveats", "data_caveats":
        record[name] = records_of(record[name])


def _from_format_4(record: dict[str, Any], checkpoint: dict[str, Any]) -> None:
    record["data"]["options"] |= without_damping(record["data"]["plugin"])
    record["sketches"] = {}
    weights, stored = checkpoint.get("state_dict", {}), record.pop("probabilities", None)
    maps = [name.removesuffix("sharpness") for name in weights if _OF_A_MAP.fullmatch(name)]
    for prefix in maps:
        sharpness = weights[f"{prefix}sharpness"]
        weights[f"{prefix}noise_shares"] = torch.zeros_like(weights[f"{prefix}offset"])
        weights[f"{prefix}usual_trials"] = torch.ones_like(sharpness)
        weights[f"{prefix}sharpness"] = sharpness.repeat(4)
    # An encoding model did not note for how many trials its probabilities held, so it loses them.
    if maps:
        record["probabilities"] = {}
    elif stored:
        calibrated = asdict(Probabilities.for_means_of(stored["repetitions"], stored["sharpness"]))
        record["probabilities"] = dict.fromkeys(record["spec"]["subjects"], calibrated)


def _from_format_5(record: dict[str, Any], checkpoint: dict[str, Any]) -> None:
    record |= {"file_names": [], "trained_sessions": []}


# By the format that each reads. It takes our record, and the checkpoint around it, to the next.
MIGRATIONS: dict[int, Callable[[dict[str, Any], dict[str, Any]], None]] = {
    1: _from_format_1,
    2: _from_format_2,
    3: _from_format_3,
    4: _from_format_4,
    5: _from_format_5,
}
