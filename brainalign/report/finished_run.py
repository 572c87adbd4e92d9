"""What a run's folder can tell, and what its data can add if they are still there."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from brainalign._utils.text import one_line, read_own_table
from brainalign.analysis.probing import Probe
from brainalign.data import BrainData
from brainalign.data.readers.source import Source
from brainalign.data.stages import changed_parts
from brainalign.data.stimuli import Stimuli
from brainalign.errors import UserError, listing, reading
from brainalign.evaluation.metrics import ranks_of, true_columns
from brainalign.report.parts import LeftOut
from brainalign.runs.folder import RunFolder
from brainalign.runs.reopening import data_in
from brainalign.training.checkpoint import KEY, model_in, read_checkpoint
from brainalign.training.method import Method


class FinishedRun:
    """A finished run. `moved` gives new places for its data, by the options' names."""

    def __init__(self, folder: RunFolder, moved: Mapping[str, Any], device: torch.device) -> None:
        self.folder, self._moved, self._device = folder, moved, device
        self.metrics = folder.metrics()
        self._failure: str | None = None

    @cached_property
    def stored(self) -> dict[str, np.ndarray]:
        """`scores.npz`, with each query's own column as `targets` and its rank as `ranks`."""
        found = self.folder.scores()
        with reading(self.folder.scores_file, "scores"):
            targets = true_columns(found).numpy()
            ranks, _ = ranks_of(torch.from_numpy(found["scores"]), torch.from_numpy(targets))
        return found | {"targets": targets, "ranks": ranks.numpy()}

    def history(self) -> pd.DataFrame:
        """What was logged, by epoch. Of an epoch that a resume repeated, the later one counts."""
        files = self.folder.path.glob("logs/version_*/metrics.csv")
        ordered = sorted(files, key=lambda path: (len(path.parent.name), path.parent.name))
        try:
            logs = [
                read_own_table(path).apply(pd.to_numeric) for path in ordered if path.stat().st_size
            ]
        except UserError as error:
            raise LeftOut(_first_line(error)) from error
        if not logs or "train_loss" not in (log := pd.concat(logs)):
            return pd.DataFrame()
        return log.groupby("epoch").last().dropna(subset="train_loss").dropna(axis=1, how="all")

    @cached_property
    def model(self) -> Method:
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
                changed = changed_parts(self.metrics["data"]["test"], data.identities()["test"])
                # Features that another device has extracted again may differ and still serve.
                if set(changed) <= {"features"} and self._is_repeated_by(probe):
                    return probe
                cause = f"test {listing(changed)}" if changed else "weights or the code"
                self._failure = f"The {cause} are no longer those that this run was scored with."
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

    def _is_repeated_by(self, probe: Probe) -> bool:
        """Within the rounding of half precision. A probe does without calibration and templates."""
        stored = torch.from_numpy(self.stored["scores"]).float()
        found = probe.scores(probe.signals, probe.subjects)[: len(stored)].float()
        is_plain = not (self.metrics["transductive"] or probe.stage.templates)
        return not is_plain or bool((found - stored).std() <= 0.25 * stored.std())

    @cached_property
    def _checkpoint(self) -> dict[str, Any]:
        return read_checkpoint(self.folder.tested_checkpoint)

    @cached_property
    def _data(self) -> BrainData:
        try:
            return data_in(self._checkpoint[KEY], self.folder.places(self._moved))
        except UserError as error:
            raise LeftOut(_unreadable(error)) from error


def _unreadable(error: UserError) -> str:
    return f"The run's data cannot be read, and --data.root names a new place: {_first_line(error)}"


def _first_line(error: Exception) -> str:
    return one_line(str(error).partition("\n")[0])
