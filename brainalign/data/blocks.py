"""Whether a split cuts through blocks of similar images, which slow drift alone gives away.

A model can tell from drift when a trial was recorded, and so which training images surrounded it.
If those are like the test image, noise scores above chance (Li et al. 2021, IEEE TPAMI 43).
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from brainalign.data.readers.source import Split
from brainalign.data.stimuli import Features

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
