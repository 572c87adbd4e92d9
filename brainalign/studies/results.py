"""A study's runs as rows, with each subject's folds pooled."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brainalign._utils.files import digest
from brainalign.caveats import Caveat, sentences, without
from brainalign.data.identity import changed_data
from brainalign.data.names import subject_label
from brainalign.errors import UserError, listing
from brainalign.evaluation.metrics import rows_of_subject
from brainalign.evaluation.presentation import Scored
from brainalign.evaluation.results import unmarked_caveats
from brainalign.evaluation.significance import Verdict, against_chance_in_folds
from brainalign.runs.folder import RunFolder
from brainalign.runs.inputs import Inputs, inputs_in, stored_inputs
from brainalign.spec import Subject
from brainalign.studies.fine_tuning import FROM_EARLIER_RUNS
from brainalign.studies.folder import PlannedRun, StudyFolder

METRICS = ("top1", "top5", "pairwise", "mrr")
VALIDATION_METRICS = tuple(f"val_{name}" for name in METRICS)
# The columns that say which rows may be averaged, and what chance is.
HIDDEN_COLUMNS = ("_variant", "_data_set", "_gallery", "_inputs_changed", "_chance")

Metrics = dict[str, Any]


def results_of(study: StudyFolder, runs: Iterable[PlannedRun], pooled: bool = True) -> pd.DataFrame:
    """Make a row for each variant, subject and seed, and unless `pooled` for each fold.

    A row lacks the figures of any stage that one of its runs has not been through.
    """
    groups: dict[Path, list[PlannedRun]] = {}
    for run in runs:
        is_part = pooled and run.fold is not None
        groups.setdefault(run.folder.path.parent if is_part else run.folder.path, []).append(run)
    is_fine_tuning = bool(study.plan()["fine_tune"])
    # For each variant, subject and fold, the inputs of its first finished run.
    first_inputs: dict[object, Inputs] = {}
    rows = []
    for path, group in groups.items():
        stored = {
            run.folder.path: run.folder.latest_figures() for run in group if run.folder.trained
        }
        inputs_changed = False
        for run in (run for run in group if run.has_test_result):
            inputs = inputs_in(stored[run.folder.path])
            if is_fine_tuning:
                # Each seed's fine-tuning starts from that seed's own weights.
                inputs = replace(inputs, started_from=None)
            key = run.variant_folder, *run.subjects, run.fold
            inputs_changed |= bool(inputs.changed_since(first_inputs.setdefault(key, inputs)))
        for subject in dict.fromkeys(subject for run in group for subject in run.subjects):
            folds = [run for run in group if subject in run.subjects]
            row = _row(folds, stored, subject, is_fine_tuning, pooled)
            rows.append(row | {"run": study.name_of(path), "_inputs_changed": inputs_changed})
    table = pd.DataFrame(rows)
    return table.drop(columns=[name for name in VALIDATION_METRICS if table[name].isna().all()])


def _row(
    folds: list[PlannedRun],
    stored: dict[Path, Metrics],
    subject: Subject,
    is_fine_tuning: bool,
    pooled: bool,
) -> dict[str, Any]:
    first = folds[0]
    is_trained = all(run.folder.path in stored for run in folds)
    trained = [stored[run.folder.path] for run in folds] if is_trained else []
    tested = trained if all(run.has_test_result for run in folds) else []
    caveats = list(dict.fromkeys(one for metrics in trained for one in unmarked_caveats(metrics)))
    row: dict[str, Any] = {"subject": subject, "seed": first.seed}
    if not pooled:
        row["fold"] = first.fold
    row |= _test_figures(folds, tested, subject)
    if len(folds) > 1 and not np.isnan(row["top1"]):
        verdict = _pooled_verdict(folds, subject)
        row["p_value"] = verdict.p_value
        caveats = without(caveats, "drift") + [Caveat("drift")] * verdict.is_mostly_drift
    row |= _validation_figures(trained, subject) | first.variant.labels
    if is_fine_tuning and first.variant.labels["share"] == "0":
        row["minutes"] = 0.0
    elif is_fine_tuning:
        minutes = [metrics["training_minutes"] for metrics in tested]
        row["minutes"] = pd.Series(minutes, dtype=float).mean()
        # The column `start` says this, and each subject would have a sentence of their own.
        if first.variant.labels["start"] != FROM_EARLIER_RUNS:
            caveats = without(caveats, "pre_trained", "borrowed")
    return row | {
        "simulated": trained[0]["simulated"] if trained else None,
        "transductive": tested[0]["transductive"] if tested else None,
        "caveats": sentences(caveats),
        "_variant": first.variant_folder,
        **_hidden_columns(tested),
    }


def _test_figures(folds: list[PlannedRun], results: list[Metrics], subject: Subject) -> Metrics:
    """Return a subject's figures, with the folds weighted by their numbers of queries."""
    names = *METRICS, "p_value"
    own = [
        metrics["by_subject"].get(subject_label(subject), {}) if len(run.subjects) > 1 else metrics
        for run, metrics in zip(folds, results, strict=False)
    ]
    if not (own and all(own)):
        return dict.fromkeys(names, np.nan)
    if len(own) == 1:
        return {name: own[0].get(name, np.nan) for name in names}
    weights = [int(rows_of_subject(run.folder.scores(), subject).sum()) for run in folds]
    return {name: np.average([fold[name] for fold in own], weights=weights) for name in METRICS}


def _pooled_verdict(folds: list[PlannedRun], subject: Subject) -> Verdict:
    scored, galleries = [], []
    for arrays in (run.folder.scores() for run in folds):
        scored.append(Scored.stored_in(arrays).of_queries(rows_of_subject(arrays, subject)))
        galleries.append(arrays["gallery"].tolist())
    return against_chance_in_folds(scored, galleries)


def _validation_figures(results: list[Metrics], subject: Subject) -> Metrics:
    """Return the mean over folds. A subject who is left out gets the training subjects' figures."""
    if not (results and all("val_top1" in metrics for metrics in results)):
        return dict.fromkeys(VALIDATION_METRICS, np.nan)
    own = [metrics["val_by_subject"].get(subject_label(subject), metrics) for metrics in results]
    return {name: np.mean([fold[name] for fold in own]) for name in VALIDATION_METRICS}


def _hidden_columns(results: list[Metrics]) -> dict[str, Any]:
    """Return the hidden columns that say on which data and galleries these runs were tested."""
    if not results:
        return {"_data_set": None, "_gallery": None, "_chance": np.nan}
    galleries = dict.fromkeys(metrics["data"]["test"]["images"] for metrics in results)
    chances = [1 / metrics["gallery_size"] for metrics in results]
    return {
        "_data_set": digest([results[0]["data"]["name"], results[0]["simulated"]]),
        "_gallery": "".join(galleries),
        "_chance": np.average(chances, weights=[metrics["n_queries"] for metrics in results]),
    }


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
