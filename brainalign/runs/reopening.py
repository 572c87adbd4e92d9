"""The one way from a stored run, checkpoint or export back to its model and its data."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from brainalign.config.plugin_files import import_trusted
from brainalign.data import BrainData
from brainalign.data.module import PLACES
from brainalign.data.preprocessing.fitted import Preprocessing
from brainalign.errors import UserError, suggestion
from brainalign.evaluation.probabilities import Probabilities
from brainalign.registry import from_recipe
from brainalign.runs.folder import RunFolder, checkpoint_at
from brainalign.spec import Subject
from brainalign.training.checkpoint import KEY, model_in, read_checkpoint
from brainalign.training.method import Method
from brainalign.vision import Backbone

_MOVABLE = (*PLACES, "weights")


class StoredRun:
    """Rebuilds the parts of a trained run from its checkpoint, each only when it is asked for.

    Args:
        path: A run's folder, a checkpoint or an export.
        moved: New places for the data, by the options' names, and for the backbone's `weights`.
    """

    def __init__(self, path: str | os.PathLike, moved: Mapping[str, Any] | None = None) -> None:
        self.folder, self.moved = RunFolder(os.fspath(path)), moved or {}
        for name in self.moved.keys() - _MOVABLE:
            raise UserError(f"There is no option {name}. {suggestion(name, _MOVABLE)}")

    def import_plugins(self, named: Any) -> None:
        """Import the named plug-ins, and those of the run's that this user has trained with."""
        import_trusted(named, self.folder.plugins())

    @cached_property
    def checkpoint_file(self) -> Path:
        return checkpoint_at(self.folder.path)

    @cached_property
    def checkpoint(self) -> dict[str, Any]:
        return read_checkpoint(self.checkpoint_file)

    @property
    def record(self) -> dict[str, Any]:
        """What the checkpoint says of its model and its training data."""
        return self.checkpoint[KEY]

    @property
    def data_options(self) -> dict[str, Any]:
        return self.record["data"]["options"]

    @cached_property
    def preprocessing(self) -> dict[Subject, Preprocessing]:
        """Each subject's preprocessing, as training fitted it."""
        axes = self.record["spec"]["channels"], self.record["spec"]["times"]
        stored = self.record["preprocessing"].items()
        return {subject: Preprocessing.from_record(steps, *axes) for subject, steps in stored}

    def probabilities(self) -> dict[Subject, Probabilities]:
        """Return what turns each subject's scores into probabilities, where that is known."""
        stored = self.record.get("probabilities") or {}
        own = {subject: Probabilities(**values) for subject, values in stored.items()}
        return own or self.folder.probabilities()

    def model(self, **options: Any) -> Method:
        """Rebuild the model with its weights. `options` replace those in its recipe."""
        return model_in(self.checkpoint, self.checkpoint_file, **options)

    def backbone(self) -> Backbone:
        return from_recipe(self._backbone_recipe())

    def data(self) -> BrainData:
        """Rebuild the data with the run's own whitening. A leak found since is only a caveat."""
        options = self.data_options | {"backbone": self._backbone_recipe()}
        data = self.folder.data_from(self.record["data"] | {"options": options}, self.moved)
        data.adopt(self.preprocessing, refuses_leaks=False)
        return data

    def _backbone_recipe(self) -> dict[str, Any]:
        recipe = self.data_options["backbone"]
        if not (weights := self.moved.get("weights")):
            return recipe
        if "weights" not in recipe["options"]:
            raise UserError(f"The backbone {recipe['plugin']} takes no file of weights. Drop it.")
        return recipe | {"options": recipe["options"] | {"weights": str(weights)}}


def device_for(accelerator: str) -> torch.device:
    return torch.device("cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu")
