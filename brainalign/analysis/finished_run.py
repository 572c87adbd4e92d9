"""What a run's folder can tell, and what its data can add if they are still there."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from brainalign._utils.text import one_line, read_own_table
from brainalign.analysis.probing import Probe
from brainalign.caveats import sentences, without
from brainalign.data import BrainData
from brainalign.data.identity import changed_parts
from brainalign.data.readers.source import Source
from brainalign.data.stimuli import Stimuli
from brainalign.errors import UserError, listing, reading
from brainalign.evaluation.metrics import ranks_of, rows_of_subject, true_columns
from brainalign.evaluation.presentation import Scored
from brainalign.evaluation.results import caveats_in, tested_from_file
from brainalign.evaluation.significance import against_chance
from brainalign.runs.reopening import StoredRun, device_for
from brainalign.spec import Subject
from brainalign.training.method import Method


class NotApplicableError(UserError):
    """An analysis lacks what it needs. A report leaves it out, and shows this one line."""


class FinishedRun:
    """A finished run as analyses see it. What cannot be had raises `NotApplicableError`.

    Attributes:
        reopened: Rebuilds the model and the data.
    """

    def __init__(self, reopened: StoredRun, device: torch.device) -> None:
        self.reopened, self.folder, self._device = reopened, reopened.folder, device
        self.metrics = self.folder.metrics()
        self._failure: str | None = None

    @cached_property
    def stored(self) -> dict[str, np.ndarray]:
        """The arrays of `scores.npz`, and each query's true column (`targets`) and `ranks`."""
        found = self.folder.scores()
        with reading(self.folder.scores_file, "scores"):
            targets = true_columns(found).numpy()
            ranks, _ = ranks_of(torch.from_numpy(found["scores"]), torch.from_numpy(targets))
        return found | {"targets": targets, "ranks": ranks.numpy()}

    @property
    def scores_and_targets(self) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self.stored["scores"]), torch.from_numpy(self.stored["targets"])

    @cached_property
    def scored(self) -> Scored:
        """The stored scores, with the concepts and the order of their queries."""
        return Scored.stored_in(self.stored)

    @cached_property
    def p_value(self) -> float:
        """The result of the test against chance, which is computed if the metrics lack it."""
        return self.metrics.get("p_value") or tested_from_file(self.stored).figures["p_value"]

    def p_value_of(self, subject: Subject) -> float:
        rows = rows_of_subject(self.stored, subject)
        return against_chance(self.scored.of_queries(rows)).p_value

    @property
    def has_templates(self) -> bool:
        return any(caveat.code == "templates" for caveat in caveats_in(self.metrics))

    @property
    def places(self) -> dict[str, Any]:
        """The options for whatever has moved."""
        names = {"weights": "backbone.weights"}
        moved = self.reopened.moved
        return {f"data.{names.get(name, name)}": place for name, place in moved.items() if place}

    def with_caveats(self, table: pd.DataFrame, plain: bool = False) -> pd.DataFrame:
        """Put the run's caveats in a table's `attrs`. A `plain` table rests on the probe."""
        caveats = caveats_in(self.metrics)
        if plain:
            caveats = without(caveats, "transductive", "templates")
        table.attrs["caveats"] = sentences(caveats)
        return table

    def check_repeatable(self) -> None:
        """Refuse to go on if the data or the code are no longer the run's."""
        _ = self.probe

    def history(self) -> pd.DataFrame:
        """Read the logged values by epoch. Of an epoch that a resume repeated, the later counts."""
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
            return self.reopened.model().to(self._device)
        except UserError as error:
            raise NotApplicableError(f"The model cannot be loaded: {_first_line(error)}") from error

    @cached_property
    def probe(self) -> Probe:
        model, data = self.model, self._data
        if self._failure is None:
            try:
                probe = Probe(model, data)
                changed = changed_parts(
                    self.metrics["data"]["test"], data.prepared.identities["test"]
                )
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
            chosen = self._data.chosen_trials()
        except UserError as error:
            raise NotApplicableError(_unreadable(error)) from error
        return [selection.source for selection in chosen.on("test").values()], chosen.stimuli

    @cached_property
    def image_files(self) -> list[Path]:
        """The file of each image in the gallery."""
        try:
            return self.opened[1].files(self.stored["gallery"].tolist(), "test")
        except (UserError, KeyError) as error:
            raise NotApplicableError(
                "The image files are not there. --data.images names them."
            ) from error

    def _is_repeated_by(self, probe: Probe) -> bool:
        """Tell whether a probe gives the stored scores, within the rounding of half precision."""
        stored = torch.from_numpy(self.stored["scores"]).float()
        found = probe.plain_scores[: len(stored)].float()
        is_plain = not (self.metrics["transductive"] or self.has_templates)
        return not is_plain or bool((found - stored).std() <= 0.25 * stored.std())

    @property
    def record(self) -> dict[str, Any]:
        """What its checkpoint says of the model and the data."""
        try:
            return self.reopened.record
        except UserError as error:
            raise NotApplicableError(_first_line(error)) from error

    @cached_property
    def _data(self) -> BrainData:
        try:
            return self.reopened.data()
        except UserError as error:
            raise NotApplicableError(_unreadable(error)) from error


RunLike = FinishedRun | str | os.PathLike


def opened(
    run: RunLike, plugins: Any = None, accelerator: str = "auto", **moved: Any
) -> FinishedRun:
    """Open a run once, so that several analyses share its model and data.

    Args:
        run: A run, or its folder.
        plugins: The files, modules or classes that it needs, if it is someone else's.
        accelerator: auto or cpu.
        moved: New places for `root`, `images`, `features`, `cache_dir` or `weights`.
    """
    if isinstance(run, FinishedRun):
        return run
    reopened = StoredRun(run, moved)
    reopened.folder.check_started()
    reopened.folder.check_finished()
    reopened.import_plugins(plugins)
    return FinishedRun(reopened, device_for(accelerator))


def _unreadable(error: UserError) -> str:
    return f"The run's data cannot be read, and --data.root names a new place: {_first_line(error)}"


def _first_line(error: Exception) -> str:
    return one_line(str(error).partition("\n")[0])
