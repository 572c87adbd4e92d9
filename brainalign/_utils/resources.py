"""The cores and memory that this job may use, which on a cluster are not the node's."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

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
