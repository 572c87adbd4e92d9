"""A stage's signals: in one tensor on the device, or streamed from the cache."""

import math
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from io import RawIOBase
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from brainalign._utils.resources import usable_memory
from brainalign.data.readers.source import piece_slices

Placement = Literal["auto", "device", "stream"]

# The system's file cache serves a CPU nearly as fast, is shared, and gives way to a job's limit.
_MOST_BYTES_ON_HOST = 2**32


@dataclass(frozen=True)
class Block:
    """Some rows of one subject's memory-mapped signals (all rows, n_chans, n_times)."""

    signals: Any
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
    """Reads row by row. Pages touched through a map would add up to the whole data set.

    Args:
        files: Open files of float32 rows, which it will close.
        offsets: For each file, the byte at which each of its rows starts.
    """

    def __init__(
        self,
        files: Sequence[RawIOBase],
        offsets: Sequence[np.ndarray],
        row_shape: tuple[int, ...],
        device: torch.device,
    ) -> None:
        self.index_device = torch.device("cpu")
        self._files = [file for file, starts in zip(files, offsets, strict=True) for _ in starts]
        self._offsets = np.concatenate(offsets).tolist()
        self._row_shape = row_shape
        self._device = device
        for file in files:
            weakref.finalize(self, file.close)

    def gather(self, index: Tensor) -> Tensor:
        on_gpu = self._device.type == "cuda"
        batch = torch.empty(len(index), *self._row_shape, dtype=torch.float32, pin_memory=on_gpu)
        for row, place in zip(index.tolist(), batch.numpy(), strict=True):
            self._files[row].seek(self._offsets[row])
            if self._files[row].readinto(place) != place.nbytes:
                raise EOFError("A file in the cache was cut short while it was in use.")
        return batch.to(self._device, non_blocking=on_gpu)


def place(
    blocks: Sequence[Block],
    device: torch.device,
    placement: Placement,
    scratch: Path,
    change: Callable[[Tensor], Tensor] | None = None,
) -> ResidentSignals | StreamedSignals:
    """`change` is applied once, to pieces (n, n_chans, n_times) on the device."""
    n_rows, row_shape = sum(len(block.rows) for block in blocks), blocks[0].signals.shape[1:]
    row_bytes = 4 * math.prod(row_shape)
    if placement == "auto":
        placement = "device" if n_rows * row_bytes <= _room(device) else "stream"
    pieces = map(change, _pieces(blocks, device)) if change else _pieces(blocks, device)
    if placement == "device":
        return ResidentSignals(pieces, (n_rows, *row_shape), device)
    if change:
        copy: Any = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        copy.writelines(piece.float().cpu().numpy().tobytes() for piece in pieces)
        return StreamedSignals([copy], [row_bytes * np.arange(n_rows)], row_shape, device)
    files = [Path(block.signals.filename).open("rb", buffering=0) for block in blocks]  # noqa: SIM115
    offsets = [block.signals.offset + row_bytes * block.rows for block in blocks]
    return StreamedSignals(files, offsets, row_shape, device)


def _room(device: torch.device) -> float:
    """Bytes for signals. The other half of what is free is for the model."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0] / 2
    return min(usable_memory() / 2, _MOST_BYTES_ON_HOST)


def _pieces(blocks: Sequence[Block], device: torch.device) -> Iterator[Tensor]:
    for block in blocks:
        for piece in piece_slices(len(block.rows), math.prod(block.signals.shape[1:])):
            # Mapped afresh, or the pages read would count as this process's a second time.
            mapped = np.load(block.signals.filename, mmap_mode="r")
            yield torch.from_numpy(mapped[block.rows[piece]]).to(device)
