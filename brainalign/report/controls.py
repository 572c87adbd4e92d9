"""Accuracy under easier and harder tests."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from brainalign import analysis
from brainalign.analysis.finished_run import FinishedRun, NotApplicableError
from brainalign.report.parts import CHANCE, Drawing, Part, new_figure, table_of


def repetitions(run: FinishedRun) -> Iterator[Part]:
    found = analysis.accuracy_by_repetitions(run)
    axes = _curves(found, "repetitions", "Repetitions averaged")
    axes.axhline(100 / run.metrics["gallery_size"], **CHANCE, label="top-1 chance")
    yield _drawn(
        "repetitions", axes, found, "Each query is the mean of so many successive repetitions."
    )


def ways(run: FinishedRun) -> Iterator[Part]:
    found = analysis.accuracy_by_ways(run)
    axes = _curves(found, "ways", "Images to choose from")
    axes.plot(found["ways"], 100 * found["chance"], **CHANCE, label="top-1 chance")
    caption = "N-way accuracy, as the exact mean over all draws of the other images."
    yield _drawn("ways", axes, found, caption)


def distractors(run: FinishedRun, images: str | None) -> Iterator[Part]:
    if images:
        found = analysis.accuracy_with_distractors(run, images)
        columns = {"distractors": "distractors", "top1": "top-1", "top5": "top-5", "mrr": "MRR"}
        yield table_of("With further images in the gallery, in %", found, columns)


def queries(run: FinishedRun) -> Iterator[Part]:
    if len(run.stored["targets"]) < 2 * len(run.metrics["data"]["test_subjects"]):
        raise NotApplicableError("It needs two queries of each subject.")
    found = analysis.accuracy_by_queries(run)
    means = found.groupby("queries", as_index=False)[["top1", "top1_transductive"]].mean()
    names = {"top1": "each query alone", "top1_transductive": "transductive"}
    axes = _curves(means, "queries", "Queries scored together", names)
    caption = (
        "Transductive scoring needs a batch of queries. Where its top-1 line is the lower one, it "
        "does harm. Each point is the mean of 20 draws."
    )
    yield _drawn("queries", axes, found, caption)


def training_size(run: FinishedRun) -> Iterator[Part]:
    found = analysis.accuracy_by_training_size(run)
    axes = _curves(found, "rows", "Training rows")
    caption = "The same run on fewer of its images. If the line still rises, more data would help."
    yield _drawn("training_size", axes, found, caption)


def _curves(table: pd.DataFrame, x: str, label: str, names: dict[str, str] | None = None) -> Any:
    axes = new_figure(2.8).subplots()
    for column, name in (names or {"top1": "top-1", "top5": "top-5"}).items():
        axes.plot(table[x], 100 * table[column], "o-", label=name, clip_on=False)
    axes.set(xscale="log", xlabel=label, ylabel="Accuracy (%)")
    axes.set_ylim(0, min(100, axes.get_ylim()[1]))
    axes.set_xticks(table[x], list(map(str, table[x])))
    axes.minorticks_off()
    return axes


def _drawn(name: str, axes: Any, numbers: pd.DataFrame, caption: str) -> Drawing:
    axes.figure.legend(loc="outside upper center", ncols=3)
    return Drawing(name, axes.figure, caption, numbers)
