"""The cores and memory that this job may use, and work spread over those cores."""

import ctypes
import os
import platform
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch
from torch.utils.data import DataLoader

from brainalign.errors import UserError

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, _slurm("CPUS_ON_NODE") or cores)


def usable_memory() -> int:
    """Bytes that are still free, within any limit of SLURM's or of a container's."""
    megabytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE")
    limits = filter(None, [megabytes * 2**20, *_control_group_limits()])
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(max(0, limit - used) for limit in limits)])


def _slurm(name: str) -> int:
    """0 if there is no limit."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def _control_group_limits() -> Iterator[int]:
    """Those of this process's group and of the groups above it, in either version of cgroups."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.is_file() else []:
        _, controller, name = line.split(":", 2)
        if controller in ("", "memory"):
            group = Path(name.lstrip("/"))
            for level in group, *group.parents:
                file = (
                    _GROUPS
                    / controller
                    / level
                    / ("memory.limit_in_bytes" if controller else "memory.max")
                )
                if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdecimal():
                    yield int(text)


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def reuse_freed_memory() -> None:
    """Have glibc keep it, or a CPU step spends a tenth of its time faulting pages in again."""
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**29)


Item = TypeVar("Item")
Result = TypeVar("Result")

_ITEMS_PER_WORKER, _MOST_WORKERS = 8, 12


def map_ahead(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, with a few results made in advance. They should be arrays, and not tensors.

    Processes do the work, since threads would queue for the interpreter.
    """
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
