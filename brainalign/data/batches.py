"""Batches as indexed gathers, from the device or from the cache."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import psutil
import torch
from torch import Tensor

from brainalign.data.source import piece_slices

Placement = Literal["auto", "device", "stream"]


class Batch(NamedTuple):
    """Responses, and the images they belong to.

    Attributes:
        signals: (batch, n_chans, n_times).
        subjects: Subject indices (batch,).
        targets: Each response's row in `gallery` (batch,).
        gallery: Features (images, width) of all the images in this stage, by view role.
    """

    signals: Tensor
    subjects: Tensor
    targets: Tensor
    gallery: dict[str, Tensor]

    def paired_features(self) -> dict[str, Tensor]:
        """Features (batch, width) of the image that goes with each response."""
        return {role: rows.index_select(0, self.targets) for role, rows in self.gallery.items()}


@dataclass(frozen=True)
class Block:
    """Some rows of one subject's memory-mapped signals (all rows, n_chans, n_times)."""

    signals: np.ndarray
    rows: np.ndarray


class StreamedSignals:
    """Signals that stay in the cache. Indices come from the host."""

    def __init__(self, blocks: Sequence[Block], device: torch.device) -> None:
        self.blocks = blocks
        self.device = device
        self.index_device = torch.device("cpu")
        self._starts = np.cumsum([0, *(len(block.rows) for block in blocks)])
        self.shape = (int(self._starts[-1]), *blocks[0].signals.shape[1:])

    def gather(self, index: Tensor) -> Tensor:
        shape = (len(index), *self.shape[1:])
        batch = torch.empty(shape, dtype=torch.float32, pin_memory=self.device.type == "cuda")
        wanted = index.numpy()
        for block, start in zip(self.blocks, self._starts, strict=False):
            here = (wanted >= start) & (wanted < start + len(block.rows))
            batch.numpy()[here] = block.signals[block.rows[wanted[here] - start]]
        return batch.to(self.device, non_blocking=self.device.type == "cuda")


class ResidentSignals:
    """Signals in one tensor on the device."""

    def __init__(self, source: StreamedSignals) -> None:
        self.device = self.index_device = source.device
        self._signals = torch.empty(source.shape, dtype=torch.float32, device=self.device)
        targets = self._signals.split([len(block.rows) for block in source.blocks])
        for block, target in zip(source.blocks, targets, strict=True):
            for piece in piece_slices(len(target), math.prod(source.shape[1:])):
                # Mapped afresh, or the pages read would count as this process's a second time.
                mapped = np.load(block.signals.filename, mmap_mode="r")  # type: ignore[attr-defined]
                target[piece] = torch.from_numpy(mapped[block.rows[piece]])

    def gather(self, index: Tensor) -> Tensor:
        return self._signals.index_select(0, index)


def place(
    blocks: Sequence[Block], device: torch.device, placement: Placement
) -> ResidentSignals | StreamedSignals:
    streamed = StreamedSignals(blocks, device)
    if placement == "auto":
        on_gpu = device.type == "cuda"
        free = torch.cuda.mem_get_info(device)[0] if on_gpu else psutil.virtual_memory().available
        # The other half is for the model.
        placement = "device" if 4 * math.prod(streamed.shape) <= free / 2 else "stream"
    return ResidentSignals(streamed) if placement == "device" else streamed


@dataclass(eq=False)
class Batches:
    """One pass over a stage's rows. It stands in for a DataLoader."""

    signals: ResidentSignals | StreamedSignals
    subjects: Tensor
    targets: Tensor
    gallery: dict[str, Tensor]
    batch_size: int
    drop_last: bool = False
    # Gives this epoch's seed for the order. Without it, the rows keep theirs.
    shuffle_seed: Callable[[], int] | None = None

    def __len__(self) -> int:
        whole, rest = divmod(len(self.targets), self.batch_size)
        return max(1, whole + (rest > 0 and not self.drop_last))

    def __iter__(self) -> Iterator[Batch]:
        order = torch.arange(len(self.targets))
        if self.shuffle_seed:
            generator = torch.Generator().manual_seed(self.shuffle_seed())
            order = torch.randperm(len(order), generator=generator)
        signal_rows = order.to(self.signals.index_device).split(self.batch_size)
        order = order.to(self.targets.device)
        subjects = self.subjects[order].split(self.batch_size)
        targets = self.targets[order].split(self.batch_size)
        for step in range(len(self)):
            signals = self.signals.gather(signal_rows[step])
            yield Batch(signals, subjects[step], targets[step], self.gallery)
