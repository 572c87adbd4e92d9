"""A study's finished runs as rows, with the folds of a cross-validation pooled."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from brainalign._utils.files import digest
from brainalign.data.names import subject_label
from brainalign.data.stages import changed_data
from brainalign.errors import UserError, listing
from brainalign.evaluation.metrics import rows_of_subject, true_columns
from brainalign.evaluation.results import unmarked
from brainalign.evaluation.significance import pooled_p_value
from brainalign.runs.folder import RunFolder
from brainalign.runs.inputs import Inputs, inputs_in, stored_inputs
from brainalign.spec import Subject
from brainalign.studies.folder import PlannedRun, StudyFolder
from brainalign.training.transfer import PRE_TRAINED_ON

METRICS = ("top1", "top5", "pairwise", "mrr")
# The columns that say which rows may be averaged, and what chance is.
HIDDEN_COLUMNS = ("_variant", "_data_set", "_gallery", "_content", "_chance")


def results_of(study: StudyFolder, runs: Iterable[PlannedRun], pooled: bool = True) -> pd.DataFrame:
    """A row for each run and scored subject. A run that has not finished has no figures."""
    groups: dict[Path, list[PlannedRun]] = {}
    for run in runs:
        is_part = pooled and run.fold is not None
        groups.setdefault(run.folder.path.parent if is_part else run.folder.path, []).append(run)
    rows = []
    # For each variant, subject and fold, the inputs of its first finished run.
    firsts: dict[object, Inputs] = {}
    is_curve = bool(study.plan()["fine_tune"])
    for path, parts in groups.items():
        first, variant = parts[0], study.name_of(path).split("/")[1]
        results = [part.folder.metrics() for part in parts if part.folder.finished]
        results = results if len(results) == len(parts) else []
        is_unlike = False
        for part, inputs in zip(parts, map(inputs_in, results), strict=False):
            key = variant, tuple(part.subjects), part.fold
            # Each seed's fine-tuning starts from that seed's own weights.
            inputs = replace(inputs, started_from=None) if is_curve else inputs
            is_unlike |= bool(inputs.changed_since(firsts.setdefault(key, inputs)))
        marks = {
            name: results[0][name] if results else None for name in ("simulated", "transductive")
        }
        caveats = dict.fromkeys(caveat for each in results for caveat in unmarked(each["caveats"]))
        if is_curve and first.variant.labels["share"] != "0":
            # The column `start` says this, and each subject would have a sentence of their own.
            caveats = {each: None for each in caveats if not each.startswith(PRE_TRAINED_ON)}
        hidden = dict(zip(HIDDEN_COLUMNS, (variant, *_task(results, is_unlike)), strict=True))
        for subject in first.subjects:
            rows.append(
                {"subject": subject, "seed": first.seed}
                | ({} if pooled else {"fold": first.fold})
                | _figures(parts, results, subject)
                | first.variant.labels
                | ({"minutes": _minutes(first, results)} if is_curve else {})
                | marks
                | {"caveats": list(caveats), "run": study.name_of(path)}
                | hidden
            )
    return pd.DataFrame(rows)


def _figures(
    parts: list[PlannedRun], results: list[dict[str, Any]], subject: Subject
) -> dict[str, float]:
    names, label = (*METRICS, "p_value"), subject_label(subject)
    each = [
        metrics["by_subject"].get(label, {}) if len(parts[0].subjects) > 1 else metrics
        for metrics in results
    ]
    if len(each) < 2 or not all(each):
        return {name: each[0].get(name, np.nan) if len(each) == 1 else np.nan for name in names}
    folds = []
    for stored in (part.folder.scores() for part in parts):
        rows = rows_of_subject(stored, subject)
        folds.append((torch.from_numpy(stored["scores"])[rows], true_columns(stored)[rows]))
    weights = [len(targets) for _, targets in folds]
    means = {name: np.average([fold[name] for fold in each], weights=weights) for name in METRICS}
    return means | {"p_value": pooled_p_value(folds)}


def _minutes(run: PlannedRun, results: list[dict[str, Any]]) -> float:
    """Of the tested subject's own recordings."""
    if run.variant.labels["share"] == "0":
        return 0.0
    return pd.Series([each["training_minutes"] for each in results], dtype=float).mean()


def _task(results: list[dict[str, Any]], is_unlike: bool) -> tuple[object, ...]:
    if not results:
        return None, None, None, np.nan
    data_set = digest([results[0]["data"]["name"], results[0]["simulated"]])
    gallery = "".join(each["data"]["test"]["images"] for each in results)
    chances, weights = zip(
        *((1 / each["gallery_size"], each["n_queries"]) for each in results), strict=True
    )
    return data_set, gallery, is_unlike, np.average(chances, weights=weights)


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
