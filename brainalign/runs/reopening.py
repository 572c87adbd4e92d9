"""A run's model and data, rebuilt from its checkpoint's recipes."""

from collections.abc import Mapping
from typing import Any

import torch

from brainalign.data import BrainData
from brainalign.data.options import PLACES
from brainalign.data.preprocessing.fitted import Preprocessing
from brainalign.errors import UserError, suggestion
from brainalign.registry import from_recipe
from brainalign.spec import Subject


def check_places(moved: Mapping[str, Any]) -> None:
    for name in moved.keys() - {*PLACES, "weights"}:
        raise UserError(f"There is no option {name}. {suggestion(name, (*PLACES, 'weights'))}")


def device_for(accelerator: str) -> torch.device:
    return torch.device("cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu")


def data_in(record: dict[str, Any], moved: Mapping[str, Any]) -> BrainData:
    options = record["data"]["options"]
    options = options | {place: str(moved[place]) for place in PLACES if moved.get(place)}
    options["backbone"] = with_weights(options["backbone"], moved.get("weights"))
    data = from_recipe(record["data"] | {"options": options})
    data.refuses_leaks = False
    data.fitted = preprocessing_in(record)
    return data


def preprocessing_in(record: dict[str, Any]) -> dict[Subject, Preprocessing]:
    axes = record["spec"]["channels"], record["spec"]["times"]
    stored = record["preprocessing"].items()
    return {subject: Preprocessing.from_record(each, *axes) for subject, each in stored}


def with_weights(backbone: dict[str, Any], weights: object) -> dict[str, Any]:
    """A backbone's recipe, with any new place of its weights."""
    if not weights:
        return backbone
    if "weights" not in backbone["options"]:
        raise UserError(f"The backbone {backbone['plugin']} takes no file of weights. Drop it.")
    return backbone | {"options": backbone["options"] | {"weights": str(weights)}}
