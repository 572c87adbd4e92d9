"""What every split offers, and the folds that it gives."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from brainalign.data.trials import trial_ids
from brainalign.errors import UserError, listing
from brainalign.registry import Plugin

ROLES = ("train", "validation", "test", "whitening")
# A fold's name is also that of a folder.
_NAME = re.compile(r"[^\W_][\w.+-]{0,59}")


@dataclass(frozen=True)
class Fold:
    """Says which trials have which role in one run.

    Each role is a boolean Series or array with a value for each row of the table of trials. A
    trial has at most one role, and one without any is not read.

    Attributes:
        name: Letters, digits, `_`, `.`, `+` and `-`. It names the fold's run in a study.
        train: The trials to train on. They also give their session's whitening.
        test: The trials to test on. Their concepts must not be trained or validated on.
        validation: The trials to validate on, of concepts that are not trained on. Default: those
            that `val_fraction` holds out.
        whitening: Trials that only give their session's whitening, without their labels.
        set_aside: Trials that have a role and are left out all the same. They still count for the
            whitening, so runs that differ only in these share their cache.
    """

    name: str
    train: Any
    test: Any
    validation: Any = None
    whitening: Any = None
    set_aside: Any = None

    def in_use(self, role: str) -> np.ndarray:
        """Mark the trials that have a role and are not set aside, in a checked fold."""
        return getattr(self, role) & ~self.set_aside

    def setting_aside(self, trials: Any) -> "Fold":
        """Return this checked fold with further trials set aside."""
        return replace(self, set_aside=self.set_aside | np.asarray(trials))


class Split(Plugin, ABC):
    """Divides trials into those that train, validate and test, in one or more folds.

    It sees the trials of all the run's subjects. Whatever it returns is checked for leaks.
    """

    kind = "split"
    # Whether it goes by the column `split`, which is drawn by concept if the data have none.
    uses_given_split = True

    @abstractmethod
    def folds(self, trials: pd.DataFrame) -> Iterable[Fold]:
        """Return or yield the folds of a table of trials. They must not depend on chance."""

    def with_seed(self, seed: int) -> "Split":
        """Return a split that draws by `--data.split_seed`, or this one if it draws nothing."""
        return self


def checked_folds(split: Split, trials: pd.DataFrame) -> list[Fold]:
    """Return a split's folds with every role as an array, or refuse what cannot be meant."""
    source = type(split).__name__
    given = split.folds(trials)
    folds = [given] if isinstance(given, Fold) else list(given or ())
    if not folds or not all(isinstance(fold, Fold) for fold in folds):
        raise UserError(
            f"{source}.folds must give one or more brainalign.Fold, and gave {len(folds)} "
            f"for the sessions {listing(trials['session'].unique())}."
        )
    names = [str(fold.name) for fold in folds]
    # Some file systems ignore case, and YAML reads 01 as 1.
    distinct = {int(name) if name.isdecimal() else name.casefold() for name in names}
    if len(distinct) < len(names) or not all(map(_NAME.fullmatch, names)):
        raise UserError(
            f"{source} names its folds {listing(map(repr, names))}.\nGive each a name of its own, "
            "of up to 60 letters, digits, dots, hyphens and underscores."
        )
    return [_checked(fold, trials, f"{source}'s fold {fold.name}") for fold in folds]


def _checked(fold: Fold, trials: pd.DataFrame, title: str) -> Fold:
    masks = {
        role: _as_mask(getattr(fold, role), trials, f"{title}: {role}")
        for role in (*ROLES, "set_aside")
    }
    if (n_roles := sum(masks[role].astype(np.int8) for role in ROLES)).max() > 1:  # type: ignore[union-attr]
        row = int(np.argmax(n_roles))
        roles = " and ".join(role for role in ROLES if masks[role][row])
        raise UserError(
            f"{title} gives the trial {trial_ids(trials.iloc[[row]])[0]} the roles {roles}.\n"
            "Give each trial one role."
        )
    return Fold(str(fold.name), **masks)


def _as_mask(marks: Any, trials: pd.DataFrame, title: str) -> np.ndarray:
    if marks is None:
        return np.zeros(len(trials), bool)
    if isinstance(marks, pd.Series) and len(marks) == len(trials):
        # A Series from a sorted or grouped table has its rows in another order.
        marks = marks.reindex(trials.index)
    mask = np.asarray(marks)
    if mask.dtype != bool or mask.shape != (len(trials),):
        raise UserError(
            f"{title} must be True or False for each of the {len(trials):,} trials, as "
            "trials['split'] == 'train' is."
        )
    return mask
