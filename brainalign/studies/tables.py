"""A study's results, as a row for each run and as the papers' table."""

import re

import pandas as pd

from brainalign.data.names import subject_label
from brainalign.files import atomic_file
from brainalign.studies.folder import PlannedRun, StudyFolder


def write_tables(study: StudyFolder, runs: list[PlannedRun]) -> str:
    """Write `results.csv` and `summary.md`, and return the latter's text."""
    results = pd.DataFrame([_row(study, run) for run in runs])
    as_text = results.drop(columns=["_variant", "_gallery"]).rename(columns=_not_a_formula)
    with atomic_file(study.results_file) as file:
        as_text.map(_not_a_formula).to_csv(file, index=False)
    summary = _summary(results, list(runs[0].variant.labels))
    with atomic_file(study.summary_file) as file:
        file.write(summary.encode())
    return summary


def _row(study: StudyFolder, run: PlannedRun) -> dict[str, object]:
    """A run that has not finished leaves its figures empty."""
    metrics = run.folder.metrics() if run.folder.finished else {}
    return {
        "subject": run.subject,
        "seed": run.seed,
        **{name: metrics.get(name, float("nan")) for name in ("top1", "top5")},
        **run.variant.labels,
        "simulated": metrics.get("simulated"),
        "run": run.folder.path.relative_to(study.path).as_posix(),
        "_variant": run.folder.path.parents[1].name,
        "_gallery": (metrics and metrics["data"]["test"]["images"]) or None,
    }


def _summary(results: pd.DataFrame, axes: list[str]) -> str:
    subjects = results["subject"].unique()
    rows = [[*axes, *(subject_label(subject) for subject in subjects.tolist()), "mean"]]
    rows.append(["---"] * len(rows[0]))
    for _, own in results.groupby("_variant", sort=False):
        parts = [*(own[own["subject"] == subject] for subject in subjects), own]
        rows.append([*own.iloc[0][axes], *map(_cell, parts)])
    label = " (simulated)" if results["simulated"].any() else ""
    title = f"Top-1 / top-5 accuracy in %{label}, mean of {results['seed'].nunique()} seed(s)"
    table = "\n".join("| " + " | ".join(map(_as_markdown, row)) + " |" for row in rows)
    return f"{title}\n\n{table}\n"


def _cell(runs: pd.DataFrame) -> str:
    if runs["top1"].isna().any():
        return "missing"
    if runs["_gallery"].nunique() > 1:
        return "galleries differ"
    return f"{100 * runs['top1'].mean():.1f} / {100 * runs['top5'].mean():.1f}"


def _as_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))


def _not_a_formula(value: object) -> object:
    """A spreadsheet would run a label such as `=1+1`."""
    is_formula = isinstance(value, str) and re.match(r"\s*[=+@-]", value)
    return f"'{value}" if is_formula and pd.isna(pd.to_numeric(value, "coerce")) else value
