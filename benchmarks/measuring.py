"""Time and peak memory of separate processes. It imports nothing large itself."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import Any


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder, or BENCH_DIR, in which generated data stay for the next benchmark."""
    with tempfile.TemporaryDirectory() as temporary:
        yield Path(os.environ.get("BENCH_DIR", temporary))


def measure(arguments: list[str]) -> dict[str, float]:
    """Wall time and peak resident memory of one whole `brainalign` command, on Linux."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "brainalign", *arguments], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return {"wall_s": time.perf_counter() - start, "peak_gib": usage.ru_maxrss / 2**20}


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """A child's peak memory starts at its parent's, so the parent must stay small."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def report(title: str, figures: dict[str, dict[str, float]]) -> None:
    print(title)
    for name, values in figures.items():
        print(f"  {name:<28}", "   ".join(f"{key} {value:.3g}" for key, value in values.items()))
    sys.stdout.flush()
