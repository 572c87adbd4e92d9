"""What a run's folder can tell, and what its data can add if they are still there."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from brainalign.alignment import Alignment
from brainalign.alignment.checkpoint import KEY, model_in, read_checkpoint
from brainalign.analysis.probing import Probe
from brainalign.data import BrainData
from brainalign.data.source import Source
from brainalign.data.stimuli import Stimuli
from brainalign.errors import UserError, reading
from brainalign.evaluation.metrics import ranks_of
from brainalign.report.parts import LeftOut
from brainalign.runs.folder import RunFolder
from brainalign.runs.reopening import data_in
from brainalign.text import one_line


class Evidence:
    """A finished run. `moved` gives new places for its data, by the options' names."""

    def __init__(self, folder: RunFolder, moved: Mapping[str, Any], device: torch.device) -> None:
        self.folder, self._moved, self._device = folder, moved, device
        self.metrics = folder.metrics()
        self._failure: str | None = None

    @cached_property
    def stored(self) -> dict[str, np.ndarray]:
        """`scores.npz`, with each query's own column as `targets` and its rank as `ranks`."""
        with reading(self.folder.scores_file, "scores"), np.load(self.folder.scores_file) as file:
            found = dict(file)
        column = {image: position for position, image in enumerate(found["gallery"].tolist())}
        targets = np.array([column[image] for image in found["queries"].tolist()])
        ranks, _ = ranks_of(torch.from_numpy(found["scores"]), torch.from_numpy(targets))
        return found | {"targets": targets, "ranks": ranks.numpy()}

    def history(self) -> pd.DataFrame:
        """What was logged, by epoch. Of an epoch that a resume repeated, the later one counts."""
        files = self.folder.path.glob("logs/version_*/metrics.csv")
        ordered = sorted(files, key=lambda path: (len(path.parent.name), path.parent.name))
        logs = [pd.read_csv(path) for path in ordered if path.stat().st_size]
        if not logs or "train_loss" not in (log := pd.concat(logs)):
            return pd.DataFrame()
        return log.groupby("epoch").last().dropna(subset="train_loss").dropna(axis=1, how="all")

    @cached_property
    def model(self) -> Alignment:
        try:
            return model_in(self._checkpoint, self.folder.tested_checkpoint).to(self._device)
        except UserError as error:
            raise LeftOut(f"The model cannot be loaded: {_first_line(error)}") from error

    @cached_property
    def probe(self) -> Probe:
        model, data = self.model, self._data
        if self._failure is None:
            try:
                probe = Probe(model, data)
                now, then = data.identity("test"), self.metrics["data"]["test"]
                if all(now[part] == then[part] for part in ("responses", "images")):
                    return probe
                self._failure = "The test data are no longer those that this run was scored on."
            except UserError as error:
                self._failure = _unreadable(error)
        raise LeftOut(self._failure)

    @cached_property
    def opened(self) -> tuple[list[Source], Stimuli]:
        """The tested subjects' files, and the images."""
        try:
            sources, stimuli = self._data.open_chosen()
        except UserError as error:
            raise LeftOut(_unreadable(error)) from error
        return [sources[subject] for subject in self._data.chosen_subjects()[1]], stimuli

    @cached_property
    def image_files(self) -> list[Path]:
        """One for each image of the gallery."""
        try:
            return self.opened[1].files(self.stored["gallery"].tolist(), "test")
        except (UserError, KeyError) as error:
            raise LeftOut("The image files are not there. --data.images names them.") from error

    @cached_property
    def _checkpoint(self) -> dict[str, Any]:
        return read_checkpoint(self.folder.tested_checkpoint)

    @cached_property
    def _data(self) -> BrainData:
        try:
            return data_in(self._checkpoint[KEY], self._moved)
        except UserError as error:
            raise LeftOut(_unreadable(error)) from error


def _unreadable(error: UserError) -> str:
    return f"The run's data cannot be read, and --data.root names a new place: {_first_line(error)}"


def _first_line(error: Exception) -> str:
    return one_line(str(error).partition("\n")[0])
