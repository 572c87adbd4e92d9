"""Work on many small files in other processes. Threads would queue for the interpreter."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader

from brainalign._utils.resources import usable_cores
from brainalign.errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")

_ITEMS_PER_WORKER, _MOST_WORKERS = 8, 12


def map_ahead(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, with a few results made in advance. They should be arrays, and not tensors."""
    cores = usable_cores() if sys.platform == "linux" else 1
    workers = min(cores - 1, len(items) // _ITEMS_PER_WORKER, _MOST_WORKERS)
    results: DataLoader[Any] = DataLoader(
        items,  # type: ignore[arg-type]
        batch_size=None,
        collate_fn=partial(_or_mistake, function),
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
        # A separate generator leaves the run's random numbers unchanged.
        generator=torch.Generator(),
    )
    for result in results:
        if isinstance(result, UserError):
            raise result
        yield result


def _or_mistake(function: Callable[[Any], Any], item: Any) -> Any:
    """A DataLoader would put a traceback into the message."""
    try:
        return function(item)
    except UserError as error:
        return error
