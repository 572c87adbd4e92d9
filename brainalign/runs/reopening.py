"""A run's model and data, rebuilt from its checkpoint's recipes."""

from collections.abc import Mapping
from typing import Any

from brainalign.data import BrainData
from brainalign.registry import from_recipe

# The options that name where data are, and may be given anew if those have moved.
PLACES = ("root", "images", "features", "cache_dir")


def data_in(record: dict[str, Any], moved: Mapping[str, Any]) -> BrainData:
    places = {place: moved[place] for place in PLACES if moved.get(place)}
    return from_recipe(record["data"] | {"options": record["data"]["options"] | places})
