"""The folder that holds a study: its plan, its runs and its tables."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from brainalign._utils.files import absolute, digest, write_json
from brainalign._utils.text import read_own_table
from brainalign.config.differences import differences
from brainalign.config.grid import Variant, variants
from brainalign.data.names import subject_id, subject_label
from brainalign.data.stages import changed_data
from brainalign.errors import UserError, listing, reading
from brainalign.evaluation.results import unmarked
from brainalign.runs.folder import RunFolder
from brainalign.runs.inputs import Inputs, stored_inputs
from brainalign.spec import Subject

FORMAT_VERSION = 1


@dataclass(frozen=True)
class PlannedRun:
    """One run of a study.

    Attributes:
        subjects: Those it is scored on.
        config: Its whole configuration, in plain values.
        data_key: The same for runs on the same data.
    """

    variant: Variant
    subjects: list[Subject]
    seed: int
    folder: RunFolder
    config: dict[str, Any] = field(default_factory=dict)
    data_key: str = ""


class StudyFolder:
    # Columns of `results_of` that say which rows may be pooled.
    HIDDEN_COLUMNS = ("_variant", "_data_set", "_gallery", "_content")

    def __init__(self, path: str | PathLike) -> None:
        self.path = absolute(path)
        self.results_file = self.path / "results.csv"
        self.summary_file = self.path / "summary.md"
        self._plan_file = self.path / "study.json"

    @property
    def started(self) -> bool:
        return self._plan_file.is_file()

    def run_folder(self, number: int, variant: Variant, subject: Subject | None, seed: int) -> Path:
        """Without a subject, that of a model for all of them."""
        label = re.sub(r"[^A-Za-z0-9.]+", "-", "_".join(variant.labels.values()))[:60].strip("-.")
        name = f"{number:03d}_{label}".rstrip("_")
        fold = "joint" if subject is None else subject_label(subject)
        return self.path / "runs" / name / fold / f"seed-{seed}"

    def name_of(self, run: Path) -> str:
        return run.relative_to(self.path).as_posix()

    def plan(self) -> dict[str, Any]:
        with reading(self._plan_file, "a study's plan", "Restore it, or start another study."):
            stored = json.loads(self._plan_file.read_bytes())
            version = stored.pop("format_version")
        if version != FORMAT_VERSION:
            raise UserError(
                f"{self.path} has study format {version}, and this release reads format "
                f"{FORMAT_VERSION}. Upgrade brainalign."
            )
        return stored

    def axes(self) -> list[str]:
        return list(self.plan()["grid"])

    def check_plan(self, plan: dict[str, Any], runs: list[PlannedRun]) -> None:
        if not self.started:
            ours = "results.csv", "summary.md", "summary.tex", "comparisons.csv"
            if self.path.is_file() or any((self.path / name).exists() for name in ours):
                raise UserError(
                    f"--study_dir: {self.path} is in use, and not by a study: it has no study.json."
                )
            return
        strays = self._strays(runs)
        changed = differences(self.plan(), plan)
        if changed or strays:
            changed = changed or f"  {self.name_of(strays[0])} -> no such run"
            raise UserError(
                f"{self.path} holds another study (stored -> now):\n{changed}\n"
                "Choose another --study_dir."
            )

    def write_plan(self, plan: dict[str, Any]) -> None:
        write_json(self._plan_file, {"format_version": FORMAT_VERSION, **plan})

    def runs(self) -> list[PlannedRun]:
        """As the last `results.csv` lists them, without their configurations."""
        plan, remedy = self.plan(), "Repeat its `brainalign study`, which writes it again."
        spanned, listed = variants(plan["grid"]), read_own_table(self.results_file, remedy)
        with reading(self.results_file, "a study's results", remedy):
            runs = [
                PlannedRun(
                    spanned[int(name.split("/")[1].partition("_")[0]) - 1],
                    [subject_id(subject) for subject in rows["subject"]],
                    int(rows["seed"].iloc[0]),
                    RunFolder(self.path / name),
                )
                for name, rows in listed.groupby("run", sort=False)
            ]
            combinations = {(run.folder.path.parents[1], run.seed) for run in runs}
            subjects = {subject for run in runs for subject in run.subjects}
            whole = len(combinations) == len(spanned) * len(plan["seeds"])
            if self._strays(runs) or not whole or subjects != set(plan["subjects"]):
                raise ValueError("it lacks some of the runs")
        return runs

    def started_runs(self) -> list[Path]:
        return sorted(path.parent for path in self.path.glob("runs/*/*/seed-*/run.json"))

    def _strays(self, runs: list[PlannedRun]) -> list[Path]:
        """The runs in the folder that are not among these."""
        return sorted(set(self.started_runs()) - {run.folder.path for run in runs})

    def results_of(self, runs: Iterable[PlannedRun]) -> pd.DataFrame:
        """A row for each run and scored subject. A run that has not finished has no figures."""
        rows = []
        # For each variant and fold, the inputs of its first finished run.
        firsts: dict[Path, Inputs] = {}
        for run in runs:
            metrics = run.folder.metrics() if run.folder.finished else {}
            is_unlike = False
            if inputs := metrics and stored_inputs(run.folder):
                is_unlike = bool(
                    inputs.changed_since(firsts.setdefault(run.folder.path.parent, inputs))
                )
            for subject in run.subjects:
                pooled = metrics and len(run.subjects) > 1
                figures = (
                    metrics["by_subject"].get(subject_label(subject), {}) if pooled else metrics
                )
                rows.append(
                    {"subject": subject, "seed": run.seed}
                    | {name: figures.get(name, float("nan")) for name in ("top1", "top5")}
                    | run.variant.labels
                    | {name: metrics.get(name) for name in ("simulated", "transductive")}
                    | {"caveats": unmarked(metrics.get("caveats", []))}
                    | {"run": self.name_of(run.folder.path)}
                    | dict(
                        zip(self.HIDDEN_COLUMNS, _identity(run, metrics, is_unlike), strict=True)
                    )
                )
        return pd.DataFrame(rows)


def check_alike(folders: list[RunFolder]) -> None:
    """Refuse finished runs that had the same options for their data, and other data."""
    firsts: dict[str, tuple[RunFolder, Inputs]] = {}
    for folder in folders:
        options, inputs = folder.config()["data"], stored_inputs(folder)
        assert inputs is not None
        first, expected = firsts.setdefault(digest(options), (folder, inputs))
        if changed := changed_data(expected.data, inputs.data):
            raise UserError(
                f"{first.path} and {folder.path} cannot be compared. Between them, "
                f"{listing(changed)}.\nRun the study again in another --study_dir."
            )


def _identity(run: PlannedRun, metrics: dict[str, Any], is_unlike: bool) -> tuple[object, ...]:
    variant = run.folder.path.parents[1].name
    if not metrics:
        return variant, None, None, None
    data = metrics["data"]
    data_set = digest([data["name"], metrics["simulated"]])
    return variant, data_set, data["test"]["images"], is_unlike
