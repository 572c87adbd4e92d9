"""Splits that narrow another split's training trials down."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from brainalign.data.names import concept_key
from brainalign.data.splits.base import Fold, Split, checked_folds
from brainalign.data.splits.concepts import hold_out, shuffled
from brainalign.errors import UserError


class Narrowing(Split):
    """A split that changes each fold of another split."""

    def __init__(self, within: Split) -> None:
        self.within = within

    def folds(self, trials: pd.DataFrame) -> Iterator[Fold]:
        for fold in checked_folds(self.within, trials):
            yield self.narrowed(fold, trials)

    @abstractmethod
    def narrowed(self, fold: Fold, trials: pd.DataFrame) -> Fold:
        """Return the changed fold."""


class WithoutConcepts(Narrowing):
    """Neither trains nor validates on these concepts, which are given as `concept_key`s."""

    def __init__(self, concepts: list[str], within: Split) -> None:
        super().__init__(within)
        self.concepts = set(concepts)

    def narrowed(self, fold: Fold, trials: pd.DataFrame) -> Fold:
        named = [name for name in trials["concept"].unique() if concept_key(name) in self.concepts]
        is_named = trials["concept"].isin(named).to_numpy()
        return fold.setting_aside(is_named & (fold.train | fold.validation))


class Validation(Narrowing):
    """Validates on a drawn share of the training concepts."""

    def __init__(self, fraction: float, seed: int, within: Split) -> None:
        super().__init__(within)
        self.fraction, self.seed = fraction, seed

    def narrowed(self, fold: Fold, trials: pd.DataFrame) -> Fold:
        if fold.validation.any():
            raise UserError(
                "--data.val_fraction: the split has validation trials already. Drop it."
            )
        concepts = trials["concept"][fold.in_use("train")].unique()
        held_out = hold_out(concepts, self.fraction, self.seed, "val_fraction")
        validation = fold.train & trials["concept"].isin(held_out).to_numpy()
        return replace(fold, train=fold.train & ~validation, validation=validation)


class TrainingShare(Narrowing):
    """Trains on a drawn share of the training images. A smaller share is part of a larger."""

    def __init__(self, share: float, seed: int, within: Split) -> None:
        super().__init__(within)
        self.share, self.seed = share, seed

    def narrowed(self, fold: Fold, trials: pd.DataFrame) -> Fold:
        images = trials["image"][fold.in_use("train")].unique()
        kept = shuffled(images, self.seed, "train_fraction")[: math.ceil(self.share * len(images))]
        return fold.setting_aside(fold.train & ~trials["image"].isin(kept).to_numpy())
