"""Recognise a picture after it has been encoded again, resized, or had its features rounded."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from brainalign._utils.sketches import sketches_of
from brainalign.augmentations import View
from brainalign.spec import Features
from brainalign.vision.text import has_text

# Sketches (images, width) of the same images, by what was sketched: PIXELS, or a view's features.
Sketches = dict[str, np.ndarray]
PIXELS = "pixels"

# A copy lies within this share of the pictures' spread from its original.
_NEAR_IN_PIXELS, _NEAR_IN_FEATURES = 0.08, 0.05
# It also lies so much nearer than other pictures do, that chance brings one there this seldom.
_BY_CHANCE, _NEIGHBOURS, _MOST_DIMENSIONS = 1e-5, 16, 12.0
# Only rounding leaves a copy this near, unless the pictures differ in very few ways.
ROUNDING, _FEWEST_DIMENSIONS = 0.005, 3.5
_FEWEST_NEIGHBOURS, _AT_ONCE = 4, 256


def feature_sketches(features: Features, views: Mapping[str, View]) -> Sketches:
    """Sketch each view's features, apart from words, which different pictures may share."""
    # Only features of one width can be compared.
    return {
        f"{role} {rows[0].size}": sketches_of(rows)
        for role, rows in features.items()
        if not has_text(views[role])
    }


def tells_pictures_apart(kind: str, sketches: np.ndarray | Tensor) -> bool:
    """Tell whether most sketches differ. A category's features, say, are shared by pictures."""
    return kind == PIXELS or 2 * len(np.unique(sketches[:, 0])) > len(sketches)


def find_copies(known: Mapping[str, np.ndarray | Tensor], new: Sketches) -> set[tuple[int, int]]:
    """Pair the rows of new pictures with those of known ones that they are, by any sketch."""
    shared = known.keys() & new.keys()
    return {pair for kind in shared for pair in KnownPictures(kind, known[kind]).pairs(new[kind])}


class KnownPictures:
    """One kind of sketches (pictures, width), among which to look others up."""

    def __init__(self, kind: str, sketches: np.ndarray | Tensor) -> None:
        self._is_of_pixels, self._tells_apart = kind == PIXELS, tells_pictures_apart(kind, sketches)
        self._sketches, self._distinct_of = (
            torch.as_tensor(sketches).double().unique(dim=0, return_inverse=True)
        )
        self._spread = self._sketches.var(0, correction=0).sum().sqrt()

    def pairs(self, sketches: np.ndarray) -> set[tuple[int, int]]:
        """Return the row of each copy among these sketches, with the row of its original."""
        if not self._tells_apart:
            return set()
        found: set[tuple[int, int]] = set()
        for rows in torch.arange(len(sketches)).split(_AT_ONCE):
            new = torch.from_numpy(sketches)[rows].double()
            distances, nearest = self._nearest(new)
            is_copy = self._is_too_near(distances)
            is_copy |= (self._sketches[nearest[:, 0]] == new).all(1)
            for row, original in zip(rows[is_copy].tolist(), nearest[is_copy, 0], strict=True):
                found.add((row, int((self._distinct_of == original).int().argmax())))
        return found

    def _is_too_near(self, distances: Tensor) -> Tensor:
        """Mark (n,) the pictures whose nearest known one is far nearer than chance allows."""
        first, last = distances[:, 0], distances[:, -1]
        is_near = first < (_NEAR_IN_PIXELS if self._is_of_pixels else _NEAR_IN_FEATURES)
        if not is_near.any() or distances.shape[1] < _FEWEST_NEIGHBOURS:
            return first < ROUNDING * self._is_of_pixels
        # A set of pictures may hold photographs beside variants of one, so each place is judged by
        # itself. Features may vary in few ways, which only all places together tell reliably.
        dimensions = _dimensions(distances[:, 1:]) if self._is_of_pixels else self._usual_dimensions
        is_unlikely = distances.shape[1] * (first / last) ** dimensions < _BY_CHANCE
        is_rounded = (first < ROUNDING) & (dimensions > _FEWEST_DIMENSIONS)
        return (is_near & is_unlikely) | is_rounded

    @cached_property
    def _usual_dimensions(self) -> Tensor:
        some = self._sketches[:: -(-len(self._sketches) // _AT_ONCE)]
        return _dimensions(self._nearest(some)[0][:, 1:]).median()

    def _nearest(self, sketches: Tensor) -> tuple[Tensor, Tensor]:
        """Return distances (n, neighbours) as shares of the spread, and those pictures' rows."""
        distances = torch.cdist(sketches, self._sketches) / self._spread
        return distances.topk(min(1 + _NEIGHBOURS, len(self._sketches)), largest=False)


def _dimensions(distances: Tensor) -> Tensor:
    """Estimate in how many ways (n,) pictures differ, from sorted distances (n, neighbours).

    The more ways there are, the more alike the distances (Levina and Bickel 2004).
    """
    inverses = (distances[:, -1:] / distances[:, :-1]).log().sum(1) / (distances.shape[1] - 2)
    return inverses.reciprocal().clamp_max(_MOST_DIMENSIONS)
