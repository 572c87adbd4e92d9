"""How well a ranking finds the images that were shown."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from brainalign.data.names import concept_name, concept_of, matched_names, name_key
from brainalign.evaluation.metrics import RetrievalMetrics, as_numbers


class Accuracy:
    """Collects `RetrievalMetrics` over the queries whose true image is among the candidates.

    Args:
        true_images: The image that was shown for each query, or "" if that is not known.
        candidates: The ids of the gallery's images.
        top_k: The number of images that the ranking lists for each query.

    Attributes:
        column_of: The place among the candidates of each true image that is there.
    """

    def __init__(self, true_images: Sequence[str], candidates: Sequence[str], top_k: int) -> None:
        self.column_of = column_of = _columns_of(set(true_images) - {""}, candidates)
        self._true_images = [image for image in true_images if image in column_of]
        self._true_columns = torch.tensor([column_of.get(image, -1) for image in true_images])
        self._gallery_size = len(candidates)
        self._metric = RetrievalMetrics((1, top_k), sync_on_compute=False)

    def update(self, rows: slice, scores: Tensor) -> None:
        """Add the scores (rows, candidates) of these queries."""
        columns = self._true_columns[rows].to(scores.device)
        if (is_known := columns >= 0).any():
            # Choosing rows makes a copy, which is large.
            self._metric.update(scores if is_known.all() else scores[is_known], columns[is_known])

    def summary(self, trained: set[str]) -> dict[str, Any] | None:
        """Return the figures and their counts, or None if no true image is a candidate.

        Args:
            trained: The concepts that the model has met, and any images known to show them.
        """
        if not self._true_images:
            return None
        names = ({image, concept_of(image), concept_name(image)} for image in self._true_images)
        return as_numbers(self._metric.compute()) | {
            "n_queries": len(self._true_images),
            "n_trained_on": sum(not trained.isdisjoint(of_image) for of_image in names),
            "gallery_size": self._gallery_size,
        }


def _columns_of(images: Collection[str], candidates: Sequence[str]) -> dict[str, int]:
    """Find each of the images among the candidates, leaving out any that are not there."""
    if not images:
        return {}
    columns = {image: column for column, image in enumerate(candidates) if image in images}
    if len(columns) == len(images):
        return columns
    if spelt := matched_names(images, candidates):
        found = _columns_of({spelt.get(image, image) for image in images}, candidates)
        return {
            image: found[name] for image in images if (name := spelt.get(image, image)) in found
        }
    # A table may give a file's name alone, or the images may be in another flat folder.
    by_name, unambiguous = _by_file_name(candidates), _by_file_name(sorted(images))
    is_flat = len({image.rpartition("/")[0] for image in candidates}) == 1
    return {
        image: by_name[name]
        for image in images
        if (is_flat or "/" not in image)
        and (name := _name(image)) in unambiguous
        and name in by_name
    } | columns


def describe(accuracy: dict[str, Any]) -> str:
    figures = (
        f"top-{key[3:]} {value:.1%}" for key, value in accuracy.items() if key.startswith("top")
    )
    size, met = accuracy["gallery_size"], accuracy["n_trained_on"]
    return (
        f"Accuracy on the {accuracy['n_queries']:,} queries whose image is among the {size:,} "
        f"candidates: {', '.join(figures)} (top-1 chance {1 / size:.1%})."
        + f" It is not zero-shot: {met:,} of those queries show what the model was trained on."
        * bool(met)
    )


def _by_file_name(ids: Sequence[str]) -> dict[str, int]:
    """Map each file name that only one of the images has to that image's position."""
    counts = Counter(map(_name, ids))
    return {_name(image): at for at, image in enumerate(ids) if counts[_name(image)] == 1}


def _name(image: str) -> str:
    return name_key(image.rpartition("/")[2])
