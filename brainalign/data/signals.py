"""A stage's signals: in one tensor on the device, or streamed from the cache."""

import math
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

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

    def places_of(self, rows: np.ndarray) -> np.ndarray:
        """Find rows of `signals` (n,) among the block's. Any other number gives -1, as does -1."""
        places = np.full(len(self.signals) + 1, -1)
        places[self.rows] = np.arange(len(self.rows))
        return places[rows]


class ResidentSignals:
    def __init__(
        self,
        pieces: Iterator[Tensor],
        shape: tuple[int, ...],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self._signals, start = torch.empty(shape, dtype=dtype, device=device), 0
        for piece in pieces:
            self._signals[start : start + len(piece)] = piece
            start += len(piece)

    def batches(self, order: Tensor, size: int) -> Iterator[Tensor]:
        """These rows (n,), so many at a time, as float32 on the device."""
        for rows in order.to(self._signals.device).split(size):
            yield self._signals.index_select(0, rows).float()


class StreamedSignals:
    """Reads each batch while the one before it is trained on.

    Args:
        files: Open files of float32 rows, which it will close.
        starts: The byte at which each file's first row begins.
        rows: For each file, the rows that are served.
    """

    def __init__(
        self,
        files: Sequence[IO[bytes]],
        starts: Sequence[int],
        rows: Sequence[np.ndarray],
        row_shape: tuple[int, ...],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self._files, self._starts = files, starts
        self._file_of = np.repeat(np.arange(len(rows)), [*map(len, rows)])
        self._row_of = np.concatenate(rows)
        self._row_shape, self._device, self._dtype = row_shape, device, dtype
        for file in files:
            weakref.finalize(self, file.close)

    def batches(self, order: Tensor, size: int) -> Iterator[Tensor]:
        with ThreadPoolExecutor(1) as reader:
            ahead: deque[Future[Tensor]] = deque()
            for rows in *order.split(size), None:
                if rows is not None:
                    ahead.append(reader.submit(self._read, rows.numpy()))
                if rows is None or len(ahead) > 1:
                    batch = ahead.popleft().result()
                    yield batch.to(self._device, non_blocking=batch.is_pinned()).float()

    def _read(self, index: np.ndarray) -> Tensor:
        """In a few long calls, since after each a thread queues for the interpreter."""
        with torch.cuda.device(self._device if self._device.type == "cuda" else -1):
            pinned = self._device.type == "cuda"
            batch = torch.empty(len(index), *self._row_shape, dtype=self._dtype, pin_memory=pinned)
        for number in np.unique(files := self._file_of[index]):
            places = np.flatnonzero(files == number)
            rows = self._row_of[index[places]]
            # Mapped afresh, or the pages touched would add up to the whole data set.
            shape = rows.max() + 1, *self._row_shape
            mapped = np.memmap(self._files[number], np.float32, "r", self._starts[number], shape)
            batch[places] = torch.from_numpy(mapped.take(rows, 0, mode="clip")).to(self._dtype)
        return batch


def place(
    blocks: Sequence[Block],
    device: torch.device,
    placement: Placement,
    scratch: Path,
    change: Callable[[Tensor], Tensor] | None = None,
    dtype: torch.dtype = torch.float32,
) -> ResidentSignals | StreamedSignals:
    """`change` is applied once, to pieces (n, n_chans, n_times), before the rounding."""
    n_rows, row_shape = sum(len(block.rows) for block in blocks), blocks[0].signals.shape[1:]
    if placement == "auto":
        size = dtype.itemsize * n_rows * math.prod(row_shape)
        placement = "device" if size <= _room(device) else "stream"
    pieces = map(change, _pieces(blocks, device)) if change else _pieces(blocks, device)
    if placement == "device":
        return ResidentSignals(pieces, (n_rows, *row_shape), device, dtype)
    if change:
        copy = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        copy.writelines(piece.float().cpu().numpy().tobytes() for piece in pieces)
        copy.flush()
        return StreamedSignals([copy], [0], [np.arange(n_rows)], row_shape, device, dtype)
    files = [Path(block.signals.filename).open("rb") for block in blocks]  # noqa: SIM115
    starts, rows = [block.signals.offset for block in blocks], [block.rows for block in blocks]
    return StreamedSignals(files, starts, rows, row_shape, device, dtype)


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
