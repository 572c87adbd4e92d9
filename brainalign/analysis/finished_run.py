"""What a run's folder can tell, and what its data can add if they are still there."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from brainalign._utils.text import one_line, read_own_table
from brainalign.analysis.probing import Probe
from brainalign.config.plugin_files import import_trusted
from brainalign.data import BrainData, templates
from brainalign.data.names import concept_of
from brainalign.data.readers.source import Source
from brainalign.data.stages import changed_parts
from brainalign.data.stimuli import Stimuli
from brainalign.errors import UserError, listing, reading
from brainalign.evaluation.metrics import ranks_of, rows_of_subject, true_columns
from brainalign.evaluation.results import marked_caveats
from brainalign.evaluation.significance import p_value
from brainalign.runs.folder import RunFolder
from brainalign.runs.reopening import check_places, data_in, device_for
from brainalign.spec import Subject
from brainalign.training.checkpoint import KEY, model_in, read_checkpoint
from brainalign.training.method import Method


class NotApplicableError(UserError):
    """An analysis lacks what it needs. A report leaves it out, and shows this one line."""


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

    @property
    def scores_and_targets(self) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self.stored["scores"]), torch.from_numpy(self.stored["targets"])

    @cached_property
    def p_value(self) -> float:
        """Runs of format 1 have none in their metrics."""
        return self.metrics.get("p_value") or p_value(*self.scores_and_targets)

    def p_value_of(self, subject: Subject) -> float:
        rows = rows_of_subject(self.stored, subject)
        return p_value(*(each[rows] for each in self.scores_and_targets))

    @property
    def has_templates(self) -> bool:
        return templates.CAVEAT in self.metrics["caveats"]

    @property
    def places(self) -> dict[str, Any]:
        """The options for whatever has moved."""
        names = {"weights": "backbone.weights"}
        return {f"data.{names.get(name, name)}": to for name, to in self._moved.items() if to}

    def with_caveats(self, table: pd.DataFrame, plain: bool = False) -> pd.DataFrame:
        """With the run's caveats in its `attrs`. A `plain` one rests on the probe's scoring."""
        scoring = {*marked_caveats({"simulated": False, "transductive": True}), templates.CAVEAT}
        table.attrs["caveats"] = [
            c for c in self.metrics["caveats"] if not (plain and c in scoring)
        ]
        return table

    def concepts(self) -> list[str]:
        """Those of the gallery's images. Without the data, their folders' names."""
        try:
            stage = self.probe.stage
        except NotApplicableError:
            return list(map(concept_of, self.stored["gallery"].tolist()))
        return [stage.concepts[number] for number in stage.concept_numbers]

    def check_repeatable(self) -> None:
        """Refuse to go on if the data or the code are no longer the run's."""
        _ = self.probe

    def history(self) -> pd.DataFrame:
        """What was logged, by epoch. Of an epoch that a resume repeated, the later one counts."""
        files = self.folder.path.glob("logs/version_*/metrics.csv")
        ordered = sorted(files, key=lambda path: (len(path.parent.name), path.parent.name))
        try:
            logs = [
                read_own_table(path).apply(pd.to_numeric) for path in ordered if path.stat().st_size
            ]
        except UserError as error:
            raise NotApplicableError(_first_line(error)) from error
        if not logs or "train_loss" not in (log := pd.concat(logs)):
            return pd.DataFrame()
        return log.groupby("epoch").last().dropna(subset="train_loss").dropna(axis=1, how="all")

    @cached_property
    def model(self) -> Method:
        try:
            return model_in(self._checkpoint, self.folder.tested_checkpoint).to(self._device)
        except UserError as error:
            raise NotApplicableError(f"The model cannot be loaded: {_first_line(error)}") from error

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
        raise NotApplicableError(self._failure)

    @cached_property
    def opened(self) -> tuple[list[Source], Stimuli]:
        """The tested subjects' files, and the images."""
        try:
            sources, stimuli = self._data.open_chosen()
        except UserError as error:
            raise NotApplicableError(_unreadable(error)) from error
        return [sources[subject] for subject in self._data.chosen_subjects()[1]], stimuli

    @cached_property
    def image_files(self) -> list[Path]:
        """One for each image of the gallery."""
        try:
            return self.opened[1].files(self.stored["gallery"].tolist(), "test")
        except (UserError, KeyError) as error:
            raise NotApplicableError(
                "The image files are not there. --data.images names them."
            ) from error

    def _is_repeated_by(self, probe: Probe) -> bool:
        """Within the rounding of half precision. A probe does without calibration and templates."""
        stored = torch.from_numpy(self.stored["scores"]).float()
        found = probe.plain_scores[: len(stored)].float()
        is_plain = not (self.metrics["transductive"] or self.has_templates)
        return not is_plain or bool((found - stored).std() <= 0.25 * stored.std())

    @property
    def record(self) -> dict[str, Any]:
        """What its checkpoint says of the model and the data."""
        try:
            return self._checkpoint[KEY]
        except UserError as error:
            raise NotApplicableError(_first_line(error)) from error

    @cached_property
    def _checkpoint(self) -> dict[str, Any]:
        return read_checkpoint(self.folder.tested_checkpoint)

    @cached_property
    def _data(self) -> BrainData:
        try:
            return data_in(self._checkpoint[KEY], self.folder.places(self._moved))
        except UserError as error:
            raise NotApplicableError(_unreadable(error)) from error


RunLike = FinishedRun | str | os.PathLike


def opened(
    run: RunLike, plugins: Any = None, accelerator: str = "auto", **moved: Any
) -> FinishedRun:
    """A run with its model and data, to load them once for several analyses.

    Args:
        run: A run, or its folder.
        plugins: The files, modules or classes that it needs, if it is someone else's.
        accelerator: auto or cpu.
        moved: New places for `root`, `images`, `features`, `cache_dir` or `weights`.
    """
    if isinstance(run, FinishedRun):
        return run
    check_places(moved)
    (folder := RunFolder(os.fspath(run))).check_started()
    folder.check_finished()
    import_trusted(plugins, folder.plugins())
    return FinishedRun(folder, moved, device_for(accelerator))


def _unreadable(error: UserError) -> str:
    return f"The run's data cannot be read, and --data.root names a new place: {_first_line(error)}"


def _first_line(error: Exception) -> str:
    return one_line(str(error).partition("\n")[0])
