"""Splits by concept: the data's own, a drawn one, and a cross-validation."""

from collections.abc import Iterable, Iterator
from copy import copy

import pandas as pd

from brainalign._utils.files import digest
from brainalign.data.splits.base import Fold, Split
from brainalign.errors import UserError, check_range
from brainalign.registry import register

USUAL_TEST_FRACTION = 0.2
MOST_FOLDS = 100


@register
class GivenSplit(Split):
    """The split that comes with the data, in the column `split`."""

    def folds(self, trials: pd.DataFrame) -> Iterator[Fold]:
        yield Fold("given", train=trials["split"] == "train", test=trials["split"] == "test")


class _Drawn(Split):
    """A split that draws its test concepts."""

    uses_given_split = False
    seed = 0

    def with_seed(self, seed: int) -> Split:
        other = copy(self)
        other.seed = seed
        return other


@register
class HeldOutConcepts(_Drawn):
    """Tests on a seeded draw of whole concepts, whatever split the data come with.

    Args:
        fraction: The share of the concepts that is tested.
    """

    def __init__(self, fraction: float = USUAL_TEST_FRACTION) -> None:
        if not 0 < fraction < 1:
            raise UserError(f"HeldOutConcepts: fraction must lie between 0 and 1, not {fraction}.")
        self.fraction = fraction

    def folds(self, trials: pd.DataFrame) -> Iterator[Fold]:
        tested = hold_out(trials["concept"].unique(), self.fraction, self.seed, "test_fraction")
        yield testing_concepts("held-out", trials, tested)


@register
class ConceptFolds(_Drawn):
    """Cross-validates, so that each concept is tested once. The folds are named 1, 2 and so on.

    Args:
        count: The number of folds.
    """

    def __init__(self, count: int = 5) -> None:
        check_range("The number of folds", count, 2, MOST_FOLDS)
        self.count = count

    def folds(self, trials: pd.DataFrame) -> Iterator[Fold]:
        concepts = shuffled(trials["concept"].unique(), self.seed, "folds")
        if len(concepts) < 2 * self.count:
            raise UserError(
                f"--folds: {len(concepts)} concepts do not make {self.count} folds of two or more. "
                "Take fewer folds, or check how the concepts are named."
            )
        for first in range(self.count):
            yield testing_concepts(str(first + 1), trials, set(concepts[first :: self.count]))


def testing_concepts(name: str, trials: pd.DataFrame, concepts: set[str]) -> Fold:
    """Make a fold that tests on these concepts and trains on all the others."""
    is_tested = trials["concept"].isin(concepts)
    return Fold(name, train=~is_tested, test=is_tested)


def shuffled(names: Iterable[str], seed: int, purpose: str) -> list[str]:
    """Put the distinct names in a seeded order, which for any two does not depend on the others."""
    return sorted(set(names), key=lambda name: digest([purpose, seed, name]))


def hold_out(concepts: Iterable[str], fraction: float, seed: int, option: str) -> set[str]:
    """Draw a share of the concepts, and at least two. Their order plays no part."""
    ranked = shuffled(concepts, seed, option)
    count = max(2, round(fraction * len(ranked)))
    if count >= len(ranked):
        raise UserError(
            f"--data.{option}: holding out {count} of {len(ranked)} concepts leaves none to train "
            "on. Lower the fraction, or check how the concepts are named."
        )
    return set(ranked[:count])
