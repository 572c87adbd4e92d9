"""The given trials as queries, singly or averaged, and which of them get probabilities."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from brainalign.data.readers.tables import cells, column_name
from brainalign.decoding.model_input import ModelInput
from brainalign.errors import UserError, suggestion
from brainalign.evaluation.probabilities import Probabilities
from brainalign.spec import Subject

# A damped trial is nearly flat, which no model of the noise expects.
_MOST_SHARE_WILD = 0.25


class Queries:
    """Each trial, or the mean of those that agree in the metadata column `average_by`.

    Attributes:
        labels: Each query's name: its trial's number, or its value in that column.
        true_images: The image that was shown for each, or "" if that is not known.
        repetitions: The number of trials that each averages (queries,).
    """

    def __init__(self, responses: ModelInput, average_by: str | None) -> None:
        self.responses, self._is_averaged = responses, average_by is not None
        numbers, given = responses.numbers, responses.given
        self.labels, self._query_of_trial = numbers, np.arange(len(numbers))
        self.true_images = [given.true_images[at] if given.true_images else "" for at in numbers]
        if average_by is not None:
            self._query_of_trial, self.labels = _groups(given.table, numbers, average_by)
            by_query = pd.Series(self.true_images).groupby(self._query_of_trial)
            self.true_images = by_query.first().where(by_query.nunique() == 1, "").tolist()
        self._n_epochs = np.bincount(self._query_of_trial)
        self.repetitions = self._n_epochs * responses.n_averaged

    def pieces(self) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield signals (n, n_chans, n_times), with numbers (n,) that sort them as `labels`."""
        if not self._is_averaged:
            yield from self.responses.pieces()
            return
        sums, numbers = None, self.responses.numbers
        for some, signals in self.responses.pieces():
            sums = signals.new_zeros(len(self.labels), *signals.shape[1:]) if sums is None else sums
            queries = self._query_of_trial[np.searchsorted(numbers, some)]
            sums.index_add_(0, torch.from_numpy(queries), signals)
        assert sums is not None
        yield np.arange(len(sums)), sums.div_(torch.from_numpy(self._n_epochs)[:, None, None])

    def wild_shares(self) -> np.ndarray:
        """Return the share (queries,) of each one's trials that `pieces` has damped."""
        is_wild = np.isin(self.responses.numbers, list(self.responses.wild))
        return np.bincount(self._query_of_trial, is_wild) / self._n_epochs


def sharpness_of(
    queries: Queries, calibrated: Mapping[Subject, Probabilities]
) -> tuple[np.ndarray | None, list[str]]:
    """Return the factors (queries,) that make logits of their scores, and why any are missing.

    A query whose probabilities would not hold gets NaN. If that is so for all, there is no array.
    """
    if not calibrated:
        return None, []
    responses, notes = queries.responses, []
    if responses.subject is None or responses.subject not in calibrated:
        return None, ["This model's probabilities are for the subjects that it was trained on."]
    if not responses.is_as_in_training:
        return None, ["There are no probabilities, as the signals are too unlike training's."]
    own = calibrated[responses.subject]
    is_covered = (own.fewest <= queries.repetitions) & (queries.repetitions <= own.most)
    if not is_covered.all():
        notes.append(f"This model has probabilities only for {own.scope}.")
    if not (is_calm := queries.wild_shares() <= _MOST_SHARE_WILD).all():
        notes.append("A query that rests on wild trials has no probabilities.")
    is_sound = is_covered & is_calm
    return np.where(is_sound, own.sharpness, np.nan) if is_sound.any() else None, notes


def _groups(table: pd.DataFrame, numbers: np.ndarray, column: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each trial's group, and the groups' names in the order of their first trials."""
    if column_name(column) not in table:
        hint = suggestion(column, table.columns) if len(table.columns) else ""
        raise UserError(f"average_by: the epochs' metadata have no column {column}. {hint}".strip())
    is_blank = cells(table, column_name(column), Path("The table")) == ""
    groups, labels = pd.factorize(table[column_name(column)].mask(is_blank).iloc[numbers])
    if (groups < 0).any():
        raise UserError(
            f"average_by: epoch {numbers[groups.argmin()]} has no {column}. Fill it in or drop it."
        )
    return groups, np.asarray(labels)
