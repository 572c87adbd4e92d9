"""Repetitions of an image to rows, in no more memory than the rows take."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from brainalign.data.readers.source import piece_slices

# The row of a trial whose group of repetitions was not filled.
LEFT_OVER = -1


class Averages(NamedTuple):
    """Rows of `signals` (rows, n_chans, n_times), their `images`, and each trial's row."""

    signals: np.ndarray
    images: list[str]
    row_of_trial: np.ndarray


class Averager:
    """Averages each `size` successive repetitions of an image, or all of them, into one row."""

    def __init__(self, size: int | None, n_chans: int, n_times: int) -> None:
        self._size = size
        self._repetitions: Counter[str] = Counter()
        # By image and the number of its group of repetitions.
        self._row_of: dict[tuple[str, int], int] = {}
        self._counts: Counter[int] = Counter()
        self._assigned: list[int] = []
        self._sums = np.zeros((0, n_chans, n_times), np.float32)

    def assign(self, images: Sequence[str]) -> Tensor:
        """Make room for trials of these images, and give each its row."""
        rows = []
        for image in images:
            group = self._repetitions[image] // self._size if self._size else 0
            self._repetitions[image] += 1
            rows.append(self._row_of.setdefault((image, group), len(self._row_of)))
        self._counts.update(rows)
        self._assigned += rows
        self._resize(len(self._row_of))
        return torch.tensor(rows, dtype=torch.long)

    def add(self, rows: Tensor, signals: Tensor) -> None:
        """Add trials (n, n_chans, n_times) to their rows (n,)."""
        torch.from_numpy(self._sums).index_add_(0, rows, signals)

    def finish(self) -> Averages:
        """Return the means of the whole groups, in the order of their images' ids."""
        kept = {
            group: row
            for group, row in sorted(self._row_of.items())
            if self._size in (None, self._counts[row])
        }
        rows = list(kept.values())
        _reorder(self._sums, [*rows, *(self._counts.keys() - rows)])
        self._resize(len(rows))
        counts = np.array([self._counts[row] for row in rows], np.int64)
        self._sums /= counts.astype(np.float32)[:, None, None]
        final_row = np.full(len(self._row_of), LEFT_OVER)
        final_row[rows] = np.arange(len(rows))
        return Averages(self._sums, [image for image, _ in kept], final_row[self._assigned])

    def _resize(self, n_rows: int) -> None:
        self._sums.resize((n_rows, *self._sums.shape[1:]), refcheck=False)


def averaged(images: Sequence[str], trials: np.ndarray, size: int | None) -> Averages:
    """Average the repetitions among trials (n, n_chans, n_times) that are all at hand."""
    averager = Averager(size, *trials.shape[1:])
    rows = averager.assign(images)
    for piece in piece_slices(len(rows), math.prod(trials.shape[1:])):
        averager.add(rows[piece], torch.tensor(trials[piece]))
    return averager.finish()


def _reorder(rows: np.ndarray, sources: list[int]) -> None:
    """Do `rows[:] = rows[sources]` without a copy, by walking the permutation's cycles."""
    for start in range(len(sources)):
        if sources[start] == start:
            continue
        first, here = rows[start].copy(), start
        while (source := sources[here]) != start:
            rows[here], sources[here], here = rows[source], here, source
        rows[here], sources[here] = first, here
