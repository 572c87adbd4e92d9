"""The training data as plain tensors, for methods that are solved in one calculation."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from brainalign.data.readers.source import piece_slices
from brainalign.errors import UserError

FEWEST_CONCEPTS = 5


@dataclass(frozen=True)
class TrainingSet:
    """The training rows, where a row is a subject's preprocessed response to one image.

    Attributes:
        blocks: Pairs of an array of signals (n, n_chans, n_times), which may be memory-mapped, and
            the positions in it that are rows. There is a pair for each subject, in order.
        images: Each row's image (rows,), as a row of `features`.
        subjects: Each row's subject (rows,), as an index.
        repetitions: The number of trials that each row averages (rows,).
        samples: By subject's index, some single trials (n, n_chans, n_times) and the row (n,) that
            each is part of, or -1 if it is in none.
        concepts: A number for each image's concept (images,). Hold out whole concepts to choose
            settings.
        features: (images, width) by view role.
        cells: By view role, the number of grid cells that its features are laid out in. Default: 1.
        tests_other_subjects: Whether only other subjects will be tested.
    """

    blocks: Sequence[tuple[Any, Any]]
    images: Tensor
    subjects: Tensor
    repetitions: Tensor
    samples: dict[int, tuple[Any, Any]]
    concepts: Tensor
    features: dict[str, Tensor]
    cells: dict[str, int] = field(default_factory=dict)
    tests_other_subjects: bool = False

    def signals(self) -> Tensor:
        """Read all the rows, as (rows, n_chans, n_times)."""
        return torch.cat(list(self.pieces()))

    def single_trials(self, subject: int) -> tuple[Tensor, Tensor]:
        """Read some of a subject's repeated trials (n, n_chans, n_times), and their images (n,)."""
        (signals, rows), like = self.samples[subject], next(iter(self.features.values()))
        return torch.tensor(signals[rows >= 0]).to(like), self.images[rows[rows >= 0]]

    def pieces(self, subjects: Collection[int] | None = None) -> Iterator[Tensor]:
        """Read some or all subjects' rows in order, as pieces (n, n_chans, n_times)."""
        like, start = next(iter(self.features.values())), 0
        for signals, rows in self.blocks:
            if len(rows) and (subjects is None or int(self.subjects[start]) in subjects):
                for piece in piece_slices(len(rows), signals.shape[1] * signals.shape[2]):
                    yield torch.as_tensor(signals[rows[piece]]).to(like)
            start += len(rows)


def check_enough(concepts: Tensor) -> None:
    if (count := len(concepts.unique())) < FEWEST_CONCEPTS:
        raise UserError(
            f"There are {count} training concepts. This method leaves some out to choose its "
            f"settings, and needs {FEWEST_CONCEPTS}."
        )
