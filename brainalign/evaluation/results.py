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
from brainalign.data import BrainData
from brainalign.data.names import subject_id, subject_label
from brainalign.data.stages import StageName
from brainalign.errors import listing
from brainalign.evaluation.metrics import retrieval_metrics
from brainalign.evaluation.significance import p_value

# These two are also marked by their names, right beside each figure.
_MARKS = {
    "simulated": "The data are simulated, and say nothing about real brains.",
    "transductive": "Each subject's test queries were scored together, so this is transductive.",
}


@dataclass(frozen=True)
class Result:
    """Scores (queries, gallery) for the first rows of a stage: all, unless batches were limited.

    Attributes:
        model_caveats: Those that the data alone do not tell.
        trained_with: Digests of the user's `code`, and of the weights that it `started_from`.
    """

    scores: Tensor
    data: BrainData
    stage: StageName = "test"
    transductive: bool = False
    model_caveats: Sequence[str] = ()
    trained_with: Mapping[str, Any] = field(default_factory=dict)

    @property
    def caveats(self) -> list[str]:
        """Whatever a reader of these figures must know."""
        prepared = self.data.prepare()
        marked = marked_caveats(
            {"simulated": self.data.simulated, "transductive": self.transductive}
        )
        caveats = [*marked, *prepared.caveats, *self.model_caveats]
        if (scored := len(self.scores)) < (total := len(prepared.stages[self.stage])):
            caveats.append(f"Only the first {scored:,} of the {total:,} queries were scored.")
        return caveats

    def metrics(self) -> dict[str, Any]:
        prepared = self.data.prepare()
        stage, (n_queries, gallery_size) = prepared.stages[self.stage], self.scores.shape
        targets = torch.from_numpy(stage.targets[:n_queries])
        return figures_of(self.scores, targets, stage.subjects[:n_queries]) | {
            "n_train": len(prepared.stages["train"]),
            "training_minutes": prepared.training_minutes,
            "n_queries": n_queries,
            "gallery_size": gallery_size,
            "transductive": self.transductive,
            "simulated": self.data.simulated,
            "zero_shot": not self.data.allow_seen_images,
            "caveats": self.caveats,
            **self.trained_with,
            "data": {
                "name": self.data.data_set,
                "layout": prepared.layout,
                "subjects": list(prepared.spec.subjects),
                "test_subjects": list(dict.fromkeys(stage.subjects)),
                **self.data.identities(),
                "notes": prepared.notes,
            },
            "software": {"python": python_version()}
            | {name: version(name) for name in ("brainalign", "torch", "lightning", "numpy")},
        }

    def save_scores(self, path: Path) -> None:
        stage, n_queries = self.data.prepare().stages[self.stage], len(self.scores)
        gallery = np.array(stage.images)
        with atomic_file(path) as file:
            np.savez(
                file,
                scores=self.scores.numpy(),
                queries=gallery[stage.targets[:n_queries]],
                gallery=gallery,
                subjects=np.array(stage.subjects[:n_queries]),
                simulated=self.data.simulated,
                transductive=self.transductive,
                caveats=np.array(self.caveats, str),
            )


def figures_of(scores: Tensor, targets: Tensor, subjects: list[Any]) -> dict[str, Any]:
    """The metrics and the p-value of all the queries, and `by_subject` those of each one's."""

    def figures(rows: Any) -> dict[str, float]:
        some = scores[rows], targets[rows]
        return retrieval_metrics(*some) | {"p_value": p_value(*some)}

    label_of = {subject: subject_label(subject_id(subject)) for subject in subjects}
    labels, whole = np.array([label_of[subject] for subject in subjects]), figures(slice(None))
    each = {
        name: figures(labels == name) if len(label_of) > 1 else whole for name in label_of.values()
    }
    return whole | {"by_subject": each}


def p_text(p: float) -> str:
    """Permutations cannot tell very small values apart."""
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"


def marks(metrics: Mapping[str, Any]) -> str:
    """What must be said wherever these figures are shown."""
    named = [mark for mark in _MARKS if metrics[mark]]
    return "".join(f" ({mark})" for mark in named + ["not zero-shot"] * (not metrics["zero_shot"]))


def marked_caveats(metrics: Mapping[str, Any]) -> list[str]:
    return [caveat for mark, caveat in _MARKS.items() if metrics[mark]]


def unmarked(caveats: Sequence[str]) -> list[str]:
    """Those that still need saying beside a figure that has its `marks`."""
    return [caveat for caveat in caveats if caveat not in _MARKS.values()]


def describe(metrics: dict[str, Any], title: str = "Test") -> str:
    """The result in two lines, and a line for each caveat."""
    size = metrics["gallery_size"]
    subjects = listing(map(subject_label, metrics["data"]["test_subjects"]))
    label = marks(metrics)
    p = f", {p_text(metrics['p_value'])}" if "p_value" in metrics else ""
    return (
        f"{title} result{label}: {subjects}, {metrics['n_queries']:,} queries, {size:,}-way, "
        f"top-1 chance {1 / size:.1%}{p}\n"
        f"  top-1 {metrics['top1']:.1%}   top-5 {metrics['top5']:.1%}   MRR {metrics['mrr']:.3f}   "
        f"median rank {metrics['median_rank']:g}   pairwise {metrics['pairwise']:.1%}{label}"
    ) + caveat_lines(metrics["caveats"])


def caveat_lines(caveats: Sequence[str]) -> str:
    return "".join(f"\n  Caveat: {one_line(caveat)}" for caveat in unmarked(caveats))
