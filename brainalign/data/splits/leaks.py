"""Checks that keep training and test apart: by concept, by picture and in time."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
import xxhash

from brainalign.caveats import Caveat
from brainalign.data.readers.source import Side
from brainalign.errors import UserError, listing
from brainalign.spec import Features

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


# A shuffled order passes the first bound a few times in a million. The second is the least excess,
# in standard deviations, that is worth stopping for.
_LEAST_Z = 4.5
_LEAST_EXCESS = 0.25
_MOST_PAIRS = 2000


def block_leak(
    orders: Sequence[Sequence[str]],
    concepts: Mapping[Side, Mapping[str, str]],
    features: Mapping[Side, Features],
) -> Caveat | None:
    """Return a caveat if test images are like the training images shown next to them.

    `orders` are the image ids as they were shown, and `features` follow the images in `concepts`.
    """
    test, train = concepts["test"], concepts["train"]
    # One pair for two concepts, since more of the same would not be further evidence.
    neighbours = {
        (test[tested], train[trained]): (tested, trained)
        for order in orders
        for pair in pairwise(order)
        for tested, trained in (pair, pair[::-1])
        if tested in test and trained in train
    }
    pairs = list(neighbours.values())[:_MOST_PAIRS]
    if len(pairs) < 3:
        return None
    test_row, train_row = ({image: row for row, image in enumerate(ids)} for ids in (test, train))
    for role, training in features["train"].items():
        tested = features["test"][role][[test_row[image] for image, _ in pairs]]
        trained = training[[train_row[image] for _, image in pairs]]
        centre = trained.mean(0)
        similarity = _directions(tested - centre) @ _directions(trained - centre).T
        excess = (similarity.diagonal().mean() - similarity.mean()) / (similarity.std() + 1e-12)
        if excess > max(_LEAST_EXCESS, _LEAST_Z / len(pairs) ** 0.5):
            example = pairs[int(similarity.diagonal().argmax())]
            return Caveat("blocks", first=example[0], second=example[1])
    return None


def _directions(features: np.ndarray) -> np.ndarray:
    rows = features.reshape(len(features), -1).astype(np.float32)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12)
