"""The folder that holds a study: its plan, its runs and its tables."""

import json
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from brainalign._utils.files import absolute, write_json
from brainalign._utils.text import read_own_table
from brainalign.config.grid import Variant
from brainalign.data.names import subject_id, subject_label
from brainalign.errors import UserError, reading
from brainalign.runs.folder import RunFolder
from brainalign.spec import Subject
from brainalign.studies.fine_tuning import all_variants
from brainalign.studies.growth import losses, variant_folders

FORMAT_VERSION = 2


@dataclass(frozen=True)
class PlannedRun:
    """One run of a study.

    Attributes:
        subjects: Those it is scored on.
        fold: In a cross-validation, its number from 1.
        options: What it changes in its variant's configuration, by their full dotted names.
        data_key: The same for runs on the same data.
        after: The run whose weights it starts from.
    """

    variant: Variant
    subjects: list[Subject]
    seed: int
    folder: RunFolder
    fold: int | None = None
    options: dict[str, Any] = field(default_factory=dict)
    data_key: str = ""
    after: RunFolder | None = None


class StudyFolder:
    def __init__(self, path: str | PathLike) -> None:
        self.path = absolute(path)
        self.results_file = self.path / "results.csv"
        self.summary_file = self.path / "summary.md"
        self._plan_file = self.path / "study.json"

    @property
    def started(self) -> bool:
        return self._plan_file.is_file()

    def run_folder(self, variant: str, subject: Subject | None, seed: int) -> Path:
        """Without a subject, that of a model for all of them."""
        return (
            self.path
            / "runs"
            / variant
            / ("joint" if subject is None else subject_label(subject))
            / f"seed-{seed}"
        )

    def name_of(self, run: Path) -> str:
        return run.relative_to(self.path).as_posix()

    def plan(self) -> dict[str, Any]:
        with reading(self._plan_file, "a study's plan", "Restore it, or start another study."):
            stored = json.loads(self._plan_file.read_bytes())
            version = stored.pop("format_version")
            if version == 1:
                stored |= {"folds": None, "fine_tune": None}
                stored["folders"] = variant_folders(stored, None)
        if version not in range(1, FORMAT_VERSION + 1):
            raise UserError(
                f"{self.path} has study format {version}, and this release reads formats up to "
                f"{FORMAT_VERSION}. Upgrade brainalign."
            )
        return stored

    def check_plan(self, plan: dict[str, Any], runs: list[PlannedRun]) -> None:
        if not self.started:
            ours = "results.csv", "summary.md", "summary.tex", "comparisons.csv", "folds.csv"
            if self.path.is_file() or any((self.path / name).exists() for name in ours):
                raise UserError(
                    f"--study_dir: {self.path} is in use, and not by a study: it has no study.json."
                )
            return
        strays = self._strays(runs)
        changed = losses(self.plan(), plan)
        if changed or strays:
            changed = changed or f"  {self.name_of(strays[0])} -> no such run"
            raise UserError(
                f"{self.path} holds another study (stored -> now):\n{changed}\n"
                "A study may only gain seeds, subjects and variants. Choose another --study_dir."
            )

    def write_plan(self, plan: dict[str, Any]) -> None:
        write_json(self._plan_file, {"format_version": FORMAT_VERSION, **plan})

    def runs(self) -> list[PlannedRun]:
        """As the last `results.csv` lists them, without their configurations."""
        plan, remedy = self.plan(), "Repeat its `brainalign study`, which writes it again."
        listed = read_own_table(self.results_file, remedy)
        with reading(self.results_file, "a study's results", remedy):
            spanned = dict(zip(plan["folders"], all_variants(plan), strict=True))
            runs = [
                PlannedRun(
                    spanned[name.split("/")[1]],
                    [subject_id(subject) for subject in rows["subject"]],
                    int(rows["seed"].iloc[0]),
                    RunFolder(path),
                    fold,
                )
                for name, rows in listed.groupby("run", sort=False)
                for fold, path in fold_folders(self.path / name, plan["folds"]).items()
            ]
            combinations = {(self.name_of(run.folder.path).split("/")[1], run.seed) for run in runs}
            subjects = {subject for run in runs for subject in run.subjects}
            whole = len(combinations) == len(spanned) * len(plan["seeds"])
            if self._strays(runs) or not whole or subjects != set(plan["subjects"]):
                raise ValueError("it lacks some of the runs")
        return runs

    def started_runs(self) -> list[Path]:
        patterns = "runs/*/*/seed-*/run.json", "runs/*/*/seed-*/fold-*/run.json"
        return sorted(path.parent for pattern in patterns for path in self.path.glob(pattern))

    def _strays(self, runs: list[PlannedRun]) -> list[Path]:
        """The runs in the folder that are not among these."""
        return sorted(set(self.started_runs()) - {run.folder.path for run in runs})


def fold_folders(path: Path, folds: int | None) -> dict[int | None, Path]:
    """The runs of one variant, subject and seed."""
    return {fold: path / f"fold-{fold}" for fold in range(1, folds + 1)} if folds else {None: path}
