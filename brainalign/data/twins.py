"""Find test images that are training images under another name."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
import xxhash

# Distances between feature vectors, as shares of the training vectors' spread. Two computations of
# one picture in half precision stay within the first, and on unlike devices within the second.
_SAME, _WORTH_A_LOOK = 0.005, 0.05
_FEWEST_DIMENSIONS, _DIRECTIONS = 8, 32
_MOST_COPIES, _TEST_IMAGES_AT_ONCE = 8, 256


def row_keys(features: np.ndarray) -> np.ndarray:
    """A checksum (images,) of each row of (images, ...)."""
    rows = np.ascontiguousarray(features)
    return np.array([xxhash.xxh3_64_intdigest(row.data) for row in rows], np.uint64).view(np.int64)


def tells_images_apart(keys: np.ndarray) -> bool:
    """Features of a category, say, are equal for different pictures."""
    return 2 * len(np.unique(keys)) > len(keys)


def find_twins(
    train: Mapping[str, np.ndarray],
    test: Mapping[str, np.ndarray],
    same_pixels: Callable[[int, int], bool] | None = None,
) -> set[tuple[int, int]]:
    """Pairs of a test row and a training row, given features (images, ...) by view role.

    Equal pixels give nearly equal features, so only near pairs are put to `same_pixels`.
    """
    twins: set[tuple[int, int]] = set()
    near: set[tuple[int, int]] = set()
    for role, rows in train.items():
        if tells_images_apart(keys := row_keys(rows)):
            # Among few dimensions, different pictures come that near by chance.
            tolerance, test_keys = (
                _SAME * (rows[0].size >= _FEWEST_DIMENSIONS),
                row_keys(test[role]),
            )
            for (tested, trained), distance in _near_pairs(rows, test[role]).items():
                is_same = distance < tolerance or test_keys[tested] == keys[trained]
                (twins if is_same else near).add((tested, trained))
    return twins | {pair for pair in near - twins if same_pixels and same_pixels(*pair)}


def _near_pairs(train: np.ndarray, test: np.ndarray) -> dict[tuple[int, int], float]:
    """A few random directions keep distances to within about a third, at a fraction of the work."""
    generator = torch.Generator().manual_seed(0)
    directions = torch.randn(train[0].size, _DIRECTIONS, generator=generator, dtype=torch.float32)
    trained, tested = (
        (torch.from_numpy(rows).float().flatten(1) @ directions).double() for rows in (train, test)
    )
    spread = trained.var(0, correction=0).sum().sqrt()
    found = {}
    for rows in torch.arange(len(tested)).split(_TEST_IMAGES_AT_ONCE):
        distances = torch.cdist(tested[rows], trained) / spread
        nearest, columns = distances.topk(min(_MOST_COPIES, len(trained)), largest=False)
        for row, place in (nearest <= _WORTH_A_LOOK).nonzero().tolist():
            found[int(rows[row]), int(columns[row, place])] = float(nearest[row, place])
    return found
