"""The folder that holds a study: its plan, its runs and its tables."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brainalign.data.names import subject_label
from brainalign.differences import differences
from brainalign.errors import UserError, reading
from brainalign.files import absolute, write_json
from brainalign.runs.folder import RunFolder
from brainalign.spec import Subject
from brainalign.studies.grid import Variant

FORMAT_VERSION = 1


@dataclass(frozen=True)
class PlannedRun:
    """`words` are its whole `brainalign fit` command line."""

    variant: Variant
    subject: Subject
    seed: int
    folder: RunFolder
    words: list[str]


class StudyFolder:
    def __init__(self, path: str) -> None:
        self.path = absolute(path)
        self.results_file = self.path / "results.csv"
        self.summary_file = self.path / "summary.md"
        self._plan_file = self.path / "study.json"

    def run_folder(self, number: int, variant: Variant, subject: Subject, seed: int) -> Path:
        label = re.sub(r"[^A-Za-z0-9.]+", "-", "_".join(variant.labels.values()))[:60].strip("-.")
        name = f"{number:03d}_{label}".rstrip("_")
        return self.path / "runs" / name / subject_label(subject) / f"seed-{seed}"

    def check_plan(self, plan: dict[str, Any]) -> None:
        if not self._plan_file.is_file():
            if self.path.is_file() or self.results_file.exists() or self.summary_file.exists():
                raise UserError(f"--study_dir: {self.path} is in use, and not by a study.")
            return
        with reading(self._plan_file, "JSON"):
            stored = json.loads(self._plan_file.read_bytes())
            version = stored.pop("format_version")
        if version != FORMAT_VERSION:
            raise UserError(
                f"{self.path} has study format {version}, and this release reads format "
                f"{FORMAT_VERSION}. Upgrade brainalign."
            )
        if changed := differences(stored, plan):
            raise UserError(
                f"{self.path} holds another study (stored -> now):\n{changed}\n"
                "Choose another --study_dir."
            )

    def write_plan(self, plan: dict[str, Any]) -> None:
        write_json(self._plan_file, {"format_version": FORMAT_VERSION, **plan})
