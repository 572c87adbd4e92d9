"""A stage's signals: in one tensor on the device, or streamed from the cache."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import psutil
import torch
from torch import Tensor

from brainalign.data.source import piece_slices

Placement = Literal["auto", "device", "stream"]


@dataclass(frozen=True)
class Block:
    """Some rows of one subject's memory-mapped signals (all rows, n_chans, n_times)."""

    signals: np.ndarray
    rows: np.ndarray


class ResidentSignals:
    def __init__(
        self, pieces: Iterator[Tensor], shape: tuple[int, ...], device: torch.device
    ) -> None:
        self.index_device = device
        self._signals, start = torch.empty(shape, dtype=torch.float32, device=device), 0
        for piece in pieces:
            self._signals[start : start + len(piece)] = piece
            start += len(piece)

    def gather(self, index: Tensor) -> Tensor:
        return self._signals.index_select(0, index)


class StreamedSignals:
    def __init__(self, blocks: Sequence[Block], device: torch.device) -> None:
        self.index_device = torch.device("cpu")
        self._blocks = blocks
        self._device = device
        self._starts = np.cumsum([0, *(len(block.rows) for block in blocks)])

    def gather(self, index: Tensor) -> Tensor:
        on_gpu, wanted = self._device.type == "cuda", index.numpy()
        shape = (len(index), *self._blocks[0].signals.shape[1:])
        batch = torch.empty(shape, dtype=torch.float32, pin_memory=on_gpu)
        for block, start in zip(self._blocks, self._starts, strict=False):
            here = (wanted >= start) & (wanted < start + len(block.rows))
            batch.numpy()[here] = block.signals[block.rows[wanted[here] - start]]
        return batch.to(self._device, non_blocking=on_gpu)


def place(
    blocks: Sequence[Block],
    device: torch.device,
    placement: Placement,
    scratch: Path,
    change: Callable[[Tensor], Tensor] | None = None,
) -> ResidentSignals | StreamedSignals:
    """`change` is applied once, to pieces (n, n_chans, n_times) on the device."""
    shape = (sum(len(block.rows) for block in blocks), *blocks[0].signals.shape[1:])
    if placement == "auto":
        on_gpu = device.type == "cuda"
        free = torch.cuda.mem_get_info(device)[0] if on_gpu else psutil.virtual_memory().available
        # The other half is for the model.
        placement = "device" if 4 * math.prod(shape) <= free / 2 else "stream"
    pieces = map(change, _pieces(blocks, device)) if change else _pieces(blocks, device)
    if placement == "device":
        return ResidentSignals(pieces, shape, device)
    if change:
        with tempfile.TemporaryFile(dir=scratch) as file:
            file.writelines(piece.float().cpu().numpy().tobytes() for piece in pieces)
            file.flush()
            blocks = [Block(np.memmap(file, np.float32, "r", shape=shape), np.arange(shape[0]))]
    return StreamedSignals(blocks, device)


def _pieces(blocks: Sequence[Block], device: torch.device) -> Iterator[Tensor]:
    for block in blocks:
        for piece in piece_slices(len(block.rows), math.prod(block.signals.shape[1:])):
            # Mapped afresh, or the pages read would count as this process's a second time.
            mapped = np.load(block.signals.filename, mmap_mode="r")  # type: ignore[attr-defined]
            yield torch.from_numpy(mapped[block.rows[piece]]).to(device)
