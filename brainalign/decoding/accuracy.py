"""How often a ranking has the image that was shown."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from brainalign.data.names import concept_name, concept_of


def accuracy_of(
    true_images: Sequence[str], best: np.ndarray, ids: Sequence[str], trained: Collection[str]
) -> dict[str, Any] | None:
    """For the queries whose image is among the candidates, if there are any.

    Args:
        true_images: Each query's, or nothing.
        best: The positions in `ids` of each query's best images (queries, top_k).
        ids: The candidates.
        trained: The concepts that the model has met, and any images that are known to show them.
    """
    wanted = set(true_images)
    position = {image: at for at, image in enumerate(ids) if image in wanted}
    if len(position) < len(wanted - {""}):
        # A table may give a file's name alone, or the images may be in another flat folder.
        by_name = _by_file_name(ids)
        named = _by_file_name(sorted(wanted))
        flat = len({image.rpartition("/")[0] for image in ids}) == 1
        loose = [image for image in wanted if (flat or "/" not in image) and _name(image) in named]
        position = {
            each: by_name[_name(each)] for each in loose if _name(each) in by_name
        } | position
    scored = [query for query, image in enumerate(true_images) if image in position]
    if not scored:
        return None
    hits = best[scored] == np.array([position[true_images[query]] for query in scored])[:, None]
    met = [
        {concept_of(image), image, concept_name(image)}
        for image in (true_images[q] for q in scored)
    ]
    trained = set(trained)
    return {
        "top1": float(hits[:, 0].mean()),
        f"top{best.shape[1]}": float(hits.any(1).mean()),
        "n_queries": len(scored),
        "n_trained_on": sum(bool(names & trained) for names in met),
        "gallery_size": len(ids),
    }


def describe(accuracy: dict[str, Any]) -> str:
    figures = (
        f"top-{key[3:]} {value:.1%}" for key, value in accuracy.items() if key.startswith("top")
    )
    size, met = accuracy["gallery_size"], accuracy["n_trained_on"]
    return (
        f"Accuracy on the {accuracy['n_queries']:,} queries whose image is among the {size:,} "
        f"candidates: {', '.join(figures)} (top-1 chance {1 / size:.1%})."
        + f" It is not zero-shot: {met:,} show what the model was trained on."
        * bool(met)
    )


def _by_file_name(ids: Sequence[str]) -> dict[str, int]:
    """The positions of those whose file name is theirs alone."""
    counts = Counter(map(_name, ids))
    return {_name(image): at for at, image in enumerate(ids) if counts[_name(image)] == 1}


def _name(image: str) -> str:
    return image.rpartition("/")[2]
