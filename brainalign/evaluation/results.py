"""A stage's scores and metrics, for files and for people."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from brainalign._utils.files import atomic_file
from brainalign._utils.text import one_line
from brainalign.caveats import MARKS, Caveat, as_records, from_records, sentences, without
from brainalign.data import BrainData
from brainalign.data.identity import StageName
from brainalign.data.names import subject_id, subject_label
from brainalign.data.preparation import Prepared
from brainalign.data.trials import trial_ids
from brainalign.errors import listing
from brainalign.evaluation.metrics import retrieval_metrics
from brainalign.evaluation.presentation import Presentation, Scored, bystanders_of
from brainalign.evaluation.significance import against_chance


@dataclass(frozen=True)
class Result:
    """Scores (queries, gallery) for the first rows of a stage: all, unless batches were limited.

    Attributes:
        model_caveats: The caveats that come from the weights, and not from the data.
        bystander_scores: Those of the training rows in `bystanders_in` the data.
        trained_with: Digests of the user's `code`, and of the weights that it `started_from`.
    """

    scores: Tensor
    data: BrainData
    stage: StageName = "test"
    transductive: bool = False
    model_caveats: Sequence[Caveat] = ()
    trained_with: Mapping[str, Any] = field(default_factory=dict)
    bystander_scores: Tensor | None = None

    @property
    def caveats(self) -> list[Caveat]:
        """Whatever a reader of these figures must know."""
        prepared = self.data.prepared
        marked = {"simulated": self.data.simulated, "transductive": self.transductive}
        caveats = [Caveat(mark) for mark in MARKS if marked[mark]]
        caveats += [*prepared.caveats, *self.model_caveats]
        if (scored := len(self.scores)) < (total := len(prepared.stages[self.stage])):
            caveats.append(Caveat("partly_scored", scored=scored, total=total))
        if self.stage == "test":
            caveats += self._tested.caveats
            caveats += [] if self.data.files_tell_order else [Caveat("order_unknown")]
        return caveats

    def as_validation(self) -> dict[str, Any]:
        """Return the figures under the names `val_top1` and so on."""
        stage = self.data.prepared.stages[self.stage]
        return validation_figures(self.scores, torch.from_numpy(stage.targets), stage.subjects)

    def metrics(self) -> dict[str, Any]:
        prepared = self.data.prepared
        stage, (n_queries, gallery_size) = prepared.stages[self.stage], self.scores.shape
        return self._tested.figures | {
            "n_train": len(prepared.stages["train"]),
            "training_minutes": prepared.training_minutes,
            "n_queries": n_queries,
            "gallery_size": gallery_size,
            "transductive": self.transductive,
            "simulated": self.data.simulated,
            "zero_shot": not self.data.split_options.allow_seen_images,
            **caveat_entries(self.caveats),
            **self.trained_with,
            "data": {
                "name": self.data.data_set,
                "layout": prepared.layout,
                "subjects": list(prepared.spec.subjects),
                "test_subjects": list(dict.fromkeys(stage.subjects)),
                **prepared.identities,
                "notes": prepared.notes,
            },
            "software": {"python": python_version()}
            | {name: version(name) for name in ("brainalign", "torch", "lightning", "numpy")},
        }

    def arrays(self) -> dict[str, Any]:
        """Return the content of `scores.npz`, which also says which trials each query averages."""
        stage, n_queries = self.data.prepared.stages[self.stage], len(self.scores)
        gallery = np.array(stage.images)
        return {
            "scores": self.scores.numpy(),
            "queries": gallery[stage.targets[:n_queries]],
            "gallery": gallery,
            "subjects": np.array(stage.subjects[:n_queries]),
            "concepts": np.array(stage.concepts, str)[stage.concept_numbers],
            "trials": np.array(trial_ids(self._trials), str),
            "query_of_trial": self._trials["row"].to_numpy(),
            "position_of_trial": self._trials["position"].to_numpy(),
            "bystanders": self._scored.shown.bystanders,
            "bystander_scores": self._bystander_scores.numpy(),
            "simulated": self.data.simulated,
            "transductive": self.transductive,
            "caveats": np.array(sentences(self.caveats), str),
        }

    def save_scores(self, path: Path) -> None:
        with atomic_file(path) as file:
            np.savez(file, **self.arrays())

    @cached_property
    def _trials(self) -> pd.DataFrame:
        trials = self.data.prepared.trials_of_rows(self.stage)
        return trials[trials["row"] < len(self.scores)]

    @property
    def _bystander_scores(self) -> Tensor:
        return self.scores[:0] if self.bystander_scores is None else self.bystander_scores

    @cached_property
    def _scored(self) -> Scored:
        shown = presentation_of(self.data.prepared, self.stage)
        if self.bystander_scores is None:
            shown = replace(shown, bystanders=shown.bystanders[:, :0])
        is_scored = np.arange(len(shown.targets)) < len(self.scores)
        return Scored(self.scores, shown.of_queries(is_scored), self._bystander_scores)

    @cached_property
    def _tested(self) -> "Tested":
        subjects = self.data.prepared.stages[self.stage].subjects
        return tested(self._scored, subjects[: len(self.scores)])


class Tested(NamedTuple):
    """The figures of `metrics.json` that follow from the scores, and any caveat on drift."""

    figures: dict[str, Any]
    caveats: list[Caveat]


def tested(scored: Scored, subjects: list[Any]) -> Tested:
    """Compute the metrics and the p-value over all queries, and `by_subject` for each subject."""
    verdicts = []

    def figures(rows: np.ndarray) -> dict[str, Any]:
        verdicts.append(verdict := against_chance(some := scored.of_queries(rows)))
        return retrieval_metrics(some.scores, torch.from_numpy(some.shown.targets)) | {
            "p_value": verdict.p_value,
            "pairwise_from_drift": verdict.pairwise_from_drift,
        }

    label_of = {subject: subject_label(subject_id(subject)) for subject in subjects}
    labels = np.array([label_of[subject] for subject in subjects])
    whole = figures(np.ones(len(subjects), bool))
    by_subject = {
        name: figures(labels == name) if len(label_of) > 1 else whole for name in label_of.values()
    }
    is_mostly_drift = any(verdict.is_mostly_drift for verdict in verdicts)
    return Tested(whole | {"by_subject": by_subject}, [Caveat("drift")] * is_mostly_drift)


def tested_from_file(arrays: Mapping[str, np.ndarray]) -> Tested:
    """Do as `tested`, with the arrays of a file of scores."""
    return tested(Scored.stored_in(arrays), arrays["subjects"].tolist())


def presentation_of(prepared: Prepared, name: StageName) -> Presentation:
    """Describe how a stage was shown."""
    stage, trials = prepared.stages[name], prepared.trials_of_rows(name)
    order = trials["row"], trials["position"], bystanders_in(prepared, name)[1]
    return Presentation.of(stage.targets, stage.concept_numbers, *order)


def bystanders_in(prepared: Prepared, name: StageName = "test") -> tuple[np.ndarray, np.ndarray]:
    """Find `bystanders_of` a stage's trials among the training rows."""
    return bystanders_of(prepared.trials_of_rows(name), prepared.trials_of_rows("train"))


def validation_figures(scores: Tensor, targets: Tensor, subjects: list[Any]) -> dict[str, Any]:
    """Compute the metrics as `val_top1` and so on, and `val_by_subject` for each subject."""

    def figures(rows: Any) -> dict[str, float]:
        metrics = retrieval_metrics(scores[rows], targets[rows])
        return {f"val_{name}": value for name, value in metrics.items()}

    label_of = {subject: subject_label(subject_id(subject)) for subject in set(subjects)}
    labels = np.array([label_of[subject] for subject in subjects])
    by_subject = {label: figures(labels == label) for label in dict.fromkeys(labels.tolist())}
    sizes = {"val_n_queries": len(scores), "val_gallery_size": scores.shape[1]}
    return figures(slice(None)) | sizes | {"val_by_subject": by_subject}


def p_text(p: float) -> str:
    """Write a p-value. Permutations cannot tell very small values apart."""
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"


def marks(metrics: Mapping[str, Any]) -> str:
    """Return the words in brackets that must stand wherever these figures are shown."""
    named = [mark for mark in MARKS if metrics[mark]]
    if not metrics["zero_shot"]:
        named.append("not zero-shot")
    return "".join(f" ({mark})" for mark in named)


def caveat_entries(caveats: Sequence[Caveat]) -> dict[str, list[Any]]:
    """Return caveats as `metrics.json` holds them: sentences for people, and codes for programs."""
    return {"caveats": sentences(caveats), "caveat_codes": as_records(caveats)}


def caveats_in(metrics: Mapping[str, Any]) -> list[Caveat]:
    return from_records(metrics["caveat_codes"])


def unmarked_caveats(metrics: Mapping[str, Any]) -> list[Caveat]:
    """Return the caveats that still need saying beside a figure that has its `marks`."""
    return without(caveats_in(metrics), *MARKS)


def describe(metrics: dict[str, Any], title: str = "Test") -> str:
    """Write a result in two lines, and add a line for each caveat."""
    size = metrics["gallery_size"]
    subjects = listing(map(subject_label, metrics["data"]["test_subjects"]))
    label = marks(metrics)
    p = f", {p_text(metrics['p_value'])}" if "p_value" in metrics else ""
    text = (
        f"{title} result{label}: {subjects}, {metrics['n_queries']:,} queries, {size:,}-way, "
        f"top-1 chance {1 / size:.1%}{p}\n"
        f"  top-1 {metrics['top1']:.1%}   top-5 {metrics['top5']:.1%}   MRR {metrics['mrr']:.3f}   "
        f"median rank {metrics['median_rank']:g}   pairwise {metrics['pairwise']:.1%}{label}"
    )
    if from_drift := metrics.get("pairwise_from_drift"):
        text += f" (drift alone could give {from_drift:.1%})"
    if "val_top1" in metrics:
        top1, ways = metrics["val_top1"], metrics["val_gallery_size"]
        text += f"   (validation: top-1 {top1:.1%} at {ways:,}-way)"
    return text + caveat_lines(metrics)


def describe_validation(figures: Mapping[str, Any]) -> str:
    mark = " (simulated)" if figures["simulated"] else ""
    return (
        f"On validation data, {figures['val_gallery_size']:,}-way: "
        f"top-1 {figures['val_top1']:.1%}, top-5 {figures['val_top5']:.1%}, "
        f"pairwise {figures['val_pairwise']:.1%}{mark}"
    )


def caveat_lines(metrics: Mapping[str, Any]) -> str:
    return "".join(f"\n  Caveat: {one_line(str(one))}" for one in unmarked_caveats(metrics))
