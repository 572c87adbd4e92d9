"""Keep training, validation and test apart: by concept, by picture and in time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
import xxhash

from brainalign._utils.files import digest
from brainalign.data.readers.source import Split
from brainalign.errors import UserError, listing
from brainalign.spec import Features


def shuffled(names: Iterable[str], seed: int, purpose: str) -> list[str]:
    """The distinct names in a seeded order, which for any two does not depend on the others."""
    return sorted(set(names), key=lambda name: digest([purpose, seed, name]))


def hold_out(concepts: Iterable[str], fraction: float, seed: int, option: str) -> set[str]:
    """A seeded choice of whole concepts, at least two, that does not depend on their order."""
    ranked = shuffled(concepts, seed, option)
    count = max(2, round(fraction * len(ranked)))
    if count >= len(ranked):
        raise UserError(
            f"--data.{option}: holding out {count} of {len(ranked)} concepts leaves none to train "
            "on. Lower the fraction, or check how the concepts are named."
        )
    return set(ranked[:count])


def fold_of(concepts: Iterable[str], fold: tuple[int, int], seed: int) -> set[str]:
    """The concepts of one fold, given as its number from 1 and the number of folds."""
    ranked = shuffled(concepts, seed, "folds")
    if len(ranked) < 2 * fold[1]:
        raise UserError(
            f"--folds: {len(ranked)} concepts do not make {fold[1]} folds of two or more. "
            "Take fewer folds, or check how the concepts are named."
        )
    return set(ranked[fold[0] - 1 :: fold[1]])


def check_disjoint(train: Iterable[str], test: Iterable[str], what: str, where: object) -> None:
    if shared := sorted(set(train) & set(test)):
        raise UserError(
            f"{where}: training and test {what} overlap: {listing(shared)}.\n"
            "The result would not be zero-shot. Keep each of them on one side."
        )


# Distances between feature vectors, as shares of the training vectors' spread. Two computations of
# one picture in float16 stay within the first, and in unlike precisions within the second.
_SAME, _WORTH_A_LOOK = 0.005, 0.15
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


# A shuffled order passes the first bound a few times in a million. The second is the least excess,
# in standard deviations, that is worth stopping for.
_LEAST_Z = 4.5
_LEAST_EXCESS = 0.25
_MOST_PAIRS = 2000


def block_leak(
    orders: Sequence[Sequence[str]],
    concepts: Mapping[Split, Mapping[str, str]],
    features: Mapping[Split, Features],
) -> str | None:
    """A sentence, if test images are like the training images shown right before and after them.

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
            return (
                f"Similar images were shown in blocks, such as {example[0]} next to {example[1]}, "
                "and the split cuts through them, so slow drift alone can score above chance."
            )
    return None


def _directions(features: np.ndarray) -> np.ndarray:
    rows = features.reshape(len(features), -1).astype(np.float32)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12)
