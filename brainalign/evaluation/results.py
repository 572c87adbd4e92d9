"""A stage's scores and metrics, for files and for people."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brainalign._utils.files import atomic_file
from brainalign._utils.text import one_line
from brainalign.caveats import MARKS, Caveat, as_records, from_records, sentences, without
from brainalign.data import BrainData
from brainalign.data.identity import StageName
from brainalign.data.names import subject_id, subject_label
from brainalign.errors import listing
from brainalign.evaluation.metrics import retrieval_metrics
from brainalign.evaluation.significance import p_value


@dataclass(frozen=True)
class Result:
    """Scores (queries, gallery) for the first rows of a stage: all, unless batches were limited.

    Attributes:
        model_caveats: The caveats that come from the weights, and not from the data.
        trained_with: Digests of the user's `code`, and of the weights that it `started_from`.
    """

    scores: Tensor
    data: BrainData
    stage: StageName = "test"
    transductive: bool = False
    model_caveats: Sequence[Caveat] = ()
    trained_with: Mapping[str, Any] = field(default_factory=dict)

    @property
    def caveats(self) -> list[Caveat]:
        """Whatever a reader of these figures must know."""
        prepared = self.data.prepared
        marked = {"simulated": self.data.simulated, "transductive": self.transductive}
        caveats = [Caveat(mark) for mark in MARKS if marked[mark]]
        caveats += [*prepared.caveats, *self.model_caveats]
        if (scored := len(self.scores)) < (total := len(prepared.stages[self.stage])):
            caveats.append(Caveat("partly_scored", scored=scored, total=total))
        return caveats

    def as_validation(self) -> dict[str, Any]:
        """Return the figures under the names `val_top1` and so on."""
        stage = self.data.prepared.stages[self.stage]
        return validation_figures(self.scores, torch.from_numpy(stage.targets), stage.subjects)

    def metrics(self) -> dict[str, Any]:
        prepared = self.data.prepared
        stage, (n_queries, gallery_size) = prepared.stages[self.stage], self.scores.shape
        targets = torch.from_numpy(stage.targets[:n_queries])
        return figures_of(self.scores, targets, stage.subjects[:n_queries]) | {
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
        prepared, n_queries = self.data.prepared, len(self.scores)
        stage = prepared.stages[self.stage]
        gallery = np.array(stage.images)
        trials, query_of_trial = prepared.trials_of_rows(self.stage)
        is_scored = query_of_trial < n_queries
        return {
            "scores": self.scores.numpy(),
            "queries": gallery[stage.targets[:n_queries]],
            "gallery": gallery,
            "subjects": np.array(stage.subjects[:n_queries]),
            "trials": np.array(trials, str)[is_scored],
            "query_of_trial": query_of_trial[is_scored],
            "simulated": self.data.simulated,
            "transductive": self.transductive,
            "caveats": np.array(sentences(self.caveats), str),
        }

    def save_scores(self, path: Path) -> None:
        with atomic_file(path) as file:
            np.savez(file, **self.arrays())


def figures_of(scores: Tensor, targets: Tensor, subjects: list[Any]) -> dict[str, Any]:
    """Compute the metrics and the p-value over all queries, and `by_subject` for each subject."""

    def figures(rows: Any) -> dict[str, float]:
        some = scores[rows], targets[rows]
        return retrieval_metrics(*some) | {"p_value": p_value(*some)}

    label_of = {subject: subject_label(subject_id(subject)) for subject in subjects}
    labels, whole = np.array([label_of[subject] for subject in subjects]), figures(slice(None))
    each = {
        name: figures(labels == name) if len(label_of) > 1 else whole for name in label_of.values()
    }
    return whole | {"by_subject": each}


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
