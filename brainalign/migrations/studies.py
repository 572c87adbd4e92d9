"""Complete the plans of study formats 1 and 2, which do not list their runs."""

from pathlib import Path
from typing import Any

from brainalign._utils.text import read_own_table
from brainalign.config.grid import folder_name, variants
from brainalign.data.names import subject_id
from brainalign.errors import reading

_REMEDY = "Repeat its `brainalign study`, which writes it again."


def upgraded_plan(plan: dict[str, Any], study_format: int) -> dict[str, Any]:
    """Return today's form of `study.json`, apart from its list of runs."""
    if study_format == 1:
        numbered = enumerate(variants(plan["grid"]), start=1)
        folders = [folder_name(number, variant) for number, variant in numbered]
        plan = plan | {"folds": None, "fine_tune": None, "folders": folders}
    head_start = plan["fine_tune"] and "other subjects"
    return {"choose_by": None, "chosen": None, "head_start": head_start} | plan


def listed_runs(plan: dict[str, Any], results_file: Path) -> list[dict[str, Any]]:
    """Return a plan's runs, which the earlier formats have only in `results.csv`."""
    if "runs" in plan:
        return plan["runs"]
    table = read_own_table(results_file, _REMEDY)
    folds: list[str | None] = [str(number + 1) for number in range(plan["folds"] or 0)]
    with reading(results_file, "a study's results", _REMEDY):
        runs = [
            {
                "folder": f"{name}/fold-{fold}" if fold else name,
                "variant": name.split("/")[1],
                "subjects": [subject_id(subject) for subject in rows["subject"]],
                "seed": int(rows["seed"].iloc[0]),
                "fold": fold,
            }
            for name, rows in table.groupby("run", sort=False)
            for fold in folds or [None]
        ]
        pairs = {(run["variant"], run["seed"]) for run in runs}
        wanted = {(variant, seed) for variant in plan["folders"] for seed in plan["seeds"]}
        subjects = {subject for run in runs for subject in run["subjects"]}
        patterns = "runs/*/*/seed-*/run.json", "runs/*/*/seed-*/fold-*/run.json"
        study = results_file.parent
        started = {path.parent for pattern in patterns for path in study.glob(pattern)}
        listed = {study / run["folder"] for run in runs}
        if pairs != wanted or subjects != set(plan["subjects"]) or not started <= listed:
            raise ValueError("it lacks some of the runs")
    return runs
