"""Checks that keep training and test apart: by concept and by picture."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
import xxhash

from brainalign.errors import UserError, listing

# Feature vectors nearer than this share of the training vectors' spread are of one picture.
_SAME = 0.005
_FEWEST_DIMENSIONS, _DIRECTIONS = 8, 32
_MOST_COPIES, _TEST_IMAGES_AT_ONCE = 8, 256


def check_disjoint(first: Iterable[str], second: Iterable[str], what: str, where: object) -> None:
    """Refuse names that are on both sides. `what` is such as "training and test concepts"."""
    if shared := sorted(set(first) & set(second)):
        raise UserError(
            f"{where}: {what} overlap: {listing(shared)}.\n"
            "The result would not be zero-shot. Keep each of them on one side."
        )


def row_keys(features: np.ndarray) -> np.ndarray:
    """Return a checksum (images,) of each row of (images, ...)."""
    rows = np.ascontiguousarray(features)
    return np.array([xxhash.xxh3_64_intdigest(row.data) for row in rows], np.uint64).view(np.int64)


def tells_images_apart(keys: np.ndarray) -> bool:
    """Tell whether most checksums differ. A category's features, say, are shared by pictures."""
    return 2 * len(np.unique(keys)) > len(keys)


def find_twins(
    train: Mapping[str, np.ndarray], test: Mapping[str, np.ndarray]
) -> set[tuple[int, int]]:
    """Find the pairs of a test row and a training row that have the same features in some view.

    Both sides are features (images, ...) by view role.
    """
    twins: set[tuple[int, int]] = set()
    for role, rows in train.items():
        if tells_images_apart(keys := row_keys(rows)):
            near = _near_pairs(rows, test[role])
            # Among few dimensions, different pictures come that near by chance.
            if rows[0].size < _FEWEST_DIMENSIONS:
                test_keys = row_keys(test[role])
                near = {pair for pair in near if test_keys[pair[0]] == keys[pair[1]]}
            twins |= near
    return twins


def _near_pairs(train: np.ndarray, test: np.ndarray) -> set[tuple[int, int]]:
    """Compare along a few random directions, which keep distances to within about a third."""
    generator = torch.Generator().manual_seed(0)
    directions = torch.randn(train[0].size, _DIRECTIONS, generator=generator, dtype=torch.float32)
    trained, tested = (
        (torch.from_numpy(rows).float().flatten(1) @ directions).double() for rows in (train, test)
    )
    spread = trained.var(0, correction=0).sum().sqrt()
    found = set()
    for rows in torch.arange(len(tested)).split(_TEST_IMAGES_AT_ONCE):
        distances = torch.cdist(tested[rows], trained) / spread
        nearest, columns = distances.topk(min(_MOST_COPIES, len(trained)), largest=False)
        for row, place in (nearest < _SAME).nonzero().tolist():
            found.add((int(rows[row]), int(columns[row, place])))
    return found
