"""Batches as indexed gathers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from brainalign._utils.seeds import derived_seed
from brainalign.augmentations import Augmentation
from brainalign.data.signals import ResidentSignals, StreamedSignals


class Batch(NamedTuple):
    """Responses, and the images they belong to.

    Attributes:
        signals: (batch, n_chans, n_times).
        subjects: Subject indices (batch,).
        targets: Each response's row in `gallery` (batch,).
        gallery: Features (images, width) of all the images in this stage, by view role.
        rows: Each response's position in this stage (batch,).
    """

    signals: Tensor
    subjects: Tensor
    targets: Tensor
    gallery: dict[str, Tensor]
    rows: Tensor

    def paired_features(self, share: slice = slice(None)) -> dict[str, Tensor]:
        """Features (batch, width) of the image that goes with each response, or with some."""
        targets = self.targets[share]
        return {role: rows.index_select(0, targets) for role, rows in self.gallery.items()}

    def some_images(self) -> dict[str, Tensor]:
        """Features of a thousand or so of the gallery's images, evenly spaced."""
        return {role: rows[:: max(1, len(rows) // 1000)] for role, rows in self.gallery.items()}


@dataclass(eq=False)
class Batches:
    """One pass over a stage's rows. It stands in for a DataLoader."""

    signals: ResidentSignals | StreamedSignals
    subjects: Tensor
    targets: Tensor
    gallery: dict[str, Tensor]
    batch_size: int
    # A partial batch below this size is skipped, unless it is the only one.
    smallest_batch: int = 1
    shuffle: bool = False
    augmentations: Sequence[Augmentation] = ()
    # Each row's image (rows,), on the host, if the rows of an image are to stay together.
    groups: Tensor | None = None

    def __len__(self) -> int:
        whole, rest = divmod(len(self.targets), self.batch_size)
        return max(1, whole + (rest >= self.smallest_batch))

    def __iter__(self) -> Iterator[Batch]:
        order = torch.arange(len(self.targets))
        if self.shuffle:
            # The model reseeds torch at each epoch, so a resumed run sees the same order.
            generator = torch.Generator().manual_seed(derived_seed(torch.initial_seed(), "order"))
            order = torch.randperm(len(order), generator=generator)
            if self.groups is not None:
                places = torch.randperm(int(self.groups.max()) + 1, generator=generator)
                order = order[places[self.groups[order]].argsort(stable=True)]
        served = self.signals.batches(order[: len(self) * self.batch_size], self.batch_size)
        order = order.to(self.targets.device)
        columns = self.subjects[order], self.targets[order], order
        subjects, targets, rows = (column.split(self.batch_size) for column in columns)
        for step, signals in enumerate(served):
            for augmentation in self.augmentations:
                signals = augmentation.apply_knowing(signals, subjects[step], targets[step])
            yield Batch(signals, subjects[step], targets[step], self.gallery, rows[step])


def augment(signals: Tensor, augmentations: Sequence[Augmentation]) -> Tensor:
    for augmentation in augmentations:
        signals = augmentation.apply(signals)
    return signals
