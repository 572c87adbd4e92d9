"""The folder that holds a study: its plan, its runs and its tables."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from brainalign._utils.files import absolute, write_json
from brainalign.config.grid import Variant
from brainalign.errors import UserError, reading
from brainalign.migrations.studies import listed_runs, upgraded_plan
from brainalign.runs.folder import RunFolder
from brainalign.spec import Subject
from brainalign.studies.fine_tuning import all_variants
from brainalign.studies.growth import removed_from_plan

FORMAT_VERSION = 3
_RESTORE = "Restore it, or start another study."


@dataclass(frozen=True)
class PlannedRun:
    """One run of a study, as its tables know it.

    Attributes:
        variant_folder: The name of its variant's folder.
        subjects: The subjects that it is scored on.
        fold: The name of its fold, if the study runs several.
        is_for_testing: False if the study tests only a chosen variant, and this is not that.
    """

    variant: Variant
    variant_folder: str
    subjects: list[Subject]
    seed: int
    folder: RunFolder
    fold: str | None
    is_for_testing: bool

    @property
    def has_test_result(self) -> bool:
        return self.is_for_testing and self.folder.finished


class StudyFolder:
    def __init__(self, path: str | PathLike) -> None:
        self.path = absolute(path)
        self.results_file = self.path / "results.csv"
        self.summary_file = self.path / "summary.md"
        self._plan_file = self.path / "study.json"

    @property
    def started(self) -> bool:
        return self._plan_file.is_file()

    def run_folder(self, variant: str, subjects: str, seed: int, fold: str | None) -> Path:
        path = self.path / "runs" / variant / subjects / f"seed-{seed}"
        return path if fold is None else path / f"fold-{fold}"

    def name_of(self, run: Path) -> str:
        return run.relative_to(self.path).as_posix()

    def plan(self) -> dict[str, Any]:
        with reading(self._plan_file, "a study's plan", _RESTORE):
            stored = json.loads(self._plan_file.read_bytes())
            if (version := stored.pop("format_version")) not in range(1, FORMAT_VERSION + 1):
                raise UserError(
                    f"{self.path} has study format {version}, and this release reads formats up "
                    f"to {FORMAT_VERSION}. Upgrade brainalign."
                )
            return upgraded_plan(stored, version)

    def check_plan(self, plan: dict[str, Any], runs: list[PlannedRun]) -> None:
        """Refuse a folder that holds anything but an earlier state of this study."""
        if not self.started:
            ours = "results.csv", "summary.md", "summary.tex", "comparisons.csv", "folds.csv"
            if self.path.is_file() or any((self.path / name).exists() for name in ours):
                raise UserError(
                    f"--study_dir: {self.path} is in use, and not by a study: it has no study.json."
                )
            return
        strays = sorted(set(self.started_runs()) - {run.folder.path for run in runs})
        changed = removed_from_plan(self.plan(), plan)
        if changed or strays:
            changed = changed or f"  {self.name_of(strays[0])} -> no such run"
            raise UserError(
                f"{self.path} holds another study (stored -> now):\n{changed}\n"
                "A study may only gain seeds, subjects and variants. Choose another --study_dir."
            )

    def write_plan(self, plan: dict[str, Any]) -> None:
        write_json(self._plan_file, {"format_version": FORMAT_VERSION, **plan})

    def runs(self) -> list[PlannedRun]:
        """List the runs of the stored plan."""
        plan = self.plan()
        entries = listed_runs(plan, self.results_file)
        with reading(self._plan_file, "a study's plan", _RESTORE):
            return self.runs_in(plan | {"runs": entries})

    def runs_in(self, plan: dict[str, Any]) -> list[PlannedRun]:
        variant_in = dict(zip(plan["folders"], all_variants(plan), strict=True))
        return [
            PlannedRun(
                variant=variant_in[entry["variant"]],
                variant_folder=entry["variant"],
                subjects=entry["subjects"],
                seed=entry["seed"],
                folder=RunFolder(self.path / entry["folder"]),
                fold=entry["fold"],
                is_for_testing=not plan["choose_by"] or plan["chosen"] == entry["variant"],
            )
            for entry in plan["runs"]
        ]

    def started_runs(self) -> list[Path]:
        patterns = "runs/*/*/seed-*/run.json", "runs/*/*/seed-*/fold-*/run.json"
        return sorted(path.parent for pattern in patterns for path in self.path.glob(pattern))
