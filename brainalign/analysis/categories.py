"""Accuracy for each category of image."""

import os
from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch

from brainalign._utils.files import absolute
from brainalign.analysis.finished_run import FinishedRun, NotApplicableError, RunLike, opened
from brainalign.data.names import concept_key, concept_name, image_id
from brainalign.data.readers.tables import cells, read_table, text_column, tidy_columns
from brainalign.errors import UserError, listing
from brainalign.evaluation.metrics import pairwise_accuracy, ranks_of, retrieval_metrics
from brainalign.evaluation.significance import against_chance
from brainalign.evaluation.statistics import ALPHA, holm, interval

Categories = Mapping[str, str] | str | os.PathLike
_NONE = "(no category)"


def accuracy_by_category(run: RunLike, categories: Categories | None = None) -> pd.DataFrame:
    """Score the queries of each `category`, in the whole gallery and within that category.

    `low` and `high` bound a 95 % interval of `pairwise` over concepts. `p_holm` is the corrected
    test against chance of `pairwise_within`, and `significant` says that its images are told apart.

    Args:
        categories: Each image's or concept's, as a dictionary or as a table with the columns
            `category` and `image` or `concept`. Default: the data set's own.
    """
    run = opened(run)
    scores, targets = run.scores_and_targets
    of_image, rows = np.array(_categories_of(run, categories)), []
    for category in sorted(set(of_image[targets])):
        inside = torch.from_numpy(of_image == category)
        some, true = scores[inside[targets]], targets[inside[targets]]
        pairwise = pairwise_accuracy(ranks_of(some, true)[0], len(of_image))
        own = run.scored.among_images(inside)
        low, high = np.clip(interval(own.shown.by_concept(pairwise)), 0, 1)
        row = {"category": str(category), "images": int(inside.sum()), "queries": len(true)}
        row |= {**retrieval_metrics(some, true), "low": low, "high": high}
        figures = retrieval_metrics(own.scores, torch.from_numpy(own.shown.targets))
        within, p = figures["pairwise"], against_chance(own).p_value
        rows.append(row | {"pairwise_within": within, "p_holm": p})
    table = pd.DataFrame(rows)
    table["p_holm"] = holm(table["p_holm"].to_numpy())
    return run.with_caveats(table.assign(significant=table["p_holm"] < ALPHA))


def _categories_of(run: FinishedRun, given: Categories | None) -> list[str]:
    gallery = run.stored["gallery"].tolist()
    if given is None:
        if not (own := run.opened[1].categories()):
            raise NotApplicableError(
                "The images have no categories. Give a table of them as --categories."
            )
        return [own.get(image, _NONE) for image in gallery]
    pairs = given.items() if isinstance(given, Mapping) else _read(given)
    known: dict[str, str] = {}
    for name, category in pairs:
        if known.setdefault(_key(name), category) != category:
            raise UserError(f"categories: {name} has more than one. Keep one for each.")
    concepts = run.stored["concepts"].tolist()
    found = [
        next((known[key] for key in map(_key, names) if key in known), _NONE)
        for names in zip(
            gallery, (image.rpartition("/")[2] for image in gallery), concepts, strict=True
        )
    ]
    if set(found) == {_NONE}:
        raise UserError(
            f"categories: it names none of the test images, such as {listing(gallery, 2)}."
        )
    return found


def _key(name: str) -> str:
    return concept_key(image_id(name))


def _read(file: str | os.PathLike) -> list[tuple[str, str]]:
    path = absolute(file)
    table = tidy_columns(read_table(path, ("image", "concept", "category")), path, ("category",))
    column = "image" if "image" in table else "concept"
    names = text_column(tidy_columns(table, path, (column,)), column, path)
    categories = cells(table, "category", path).map(concept_name)
    return [(name, category) for name, category in zip(names, categories, strict=True) if category]
