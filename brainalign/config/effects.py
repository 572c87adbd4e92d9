"""What an option affects. Each option declares this once, in its annotation.

    batch_size: Annotated[int, Effect.BATCHES] = 1024

An option that declares nothing may change any result.
"""

import dataclasses
from enum import Flag, auto
from typing import Annotated

from brainalign.registry import option_parameters, plugins


class Effect(Flag):
    # It names where something is. A stored run accepts another place with the same content.
    PLACE = auto()
    # It changes no weight and no score, so a stored run accepts another value.
    INCIDENTAL = auto()
    # It acts on rows that are already prepared, so runs that differ in it share their data.
    BATCHES = auto()
    # It acts only while a model is trained.
    TRAINING = auto()
    # It acts only on training step by step, so a closed-form method refuses it.
    STEPS = auto()
    # It belongs to the optimiser, whose state a checkpoint holds.
    OPTIMISER = auto()
    # It acts only on the test stage.
    TESTING = auto()
    # It says where a recording's trials are, so `decode` takes it too.
    FINDING_TRIALS = auto()
    # It says which trials train, validate and test.
    CHOOSING_TRIALS = auto()
    # It acts on the computation of image features.
    FEATURES = auto()


Place = Annotated[str | None, Effect.PLACE]


def options_with(effects: Effect, owner: type, prefix: str = "") -> tuple[str, ...]:
    """Name the options of a plug-in or a dataclass that have any of these effects."""
    if dataclasses.is_dataclass(owner):
        annotations = {field.name: field.type for field in dataclasses.fields(owner)}
    else:
        annotations = {name: option.annotation for name, option in option_parameters(owner).items()}
    return tuple(
        prefix + name
        for name, annotation in annotations.items()
        for declared in getattr(annotation, "__metadata__", ())
        if isinstance(declared, Effect) and declared & effects
    )


def feature_files() -> tuple[str, ...]:
    """Return patterns for the places that backbones and views name, such as their weights."""
    prefixes = {"backbone": "*.backbone.", "view": "*."}
    return tuple(
        {
            pattern
            for kind, prefix in prefixes.items()
            for plugin in plugins(kind).values()
            for pattern in options_with(Effect.PLACE, plugin, prefix)
        }
    )
