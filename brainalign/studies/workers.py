"""Long-lived worker processes that take one task at a time and never outlive their parent."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass
from multiprocessing import connection
from typing import Any

from tqdm import tqdm

# Workers are forked from a process that has done the imports and has touched no device.
_context: Any = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")


@dataclass(frozen=True)
class Task:
    """The arguments of one call. Tasks with the same `key` need the same data."""

    arguments: tuple[Any, ...]
    key: str


def warm_up(modules: list[str], sharing_cores: bool) -> None:
    """Start importing what the workers need."""
    settings = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    if sharing_cores:
        # Fewer threads for each would round sums differently. So they sleep, and do not spin.
        settings["OMP_WAIT_POLICY"] = "PASSIVE"
    for name, value in settings.items():
        os.environ.setdefault(name, value)
    if os.name == "nt":
        return
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(modules)
    # The server inherits this, and a Ctrl-C during its imports is then ours alone to report.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        forkserver.ensure_running()
    finally:
        signal.signal(signal.SIGINT, handler)


def in_workers(
    function: Callable[..., bool], tasks: Sequence[Task], environments: list[dict[str, str]]
) -> Generator[tuple[int, str]]:
    """Yields each task's position as it ends, with a remark if its worker died.

    There is a worker for each set of environment variables. One whose task fails is replaced,
    since its device may be in any state.
    """
    waiting = dict(enumerate(tasks))
    idle = [_Worker(environment) for environment in environments[: len(tasks)]]
    busy: dict[Future[bool], tuple[_Worker, int]] = {}
    try:
        while waiting or busy:
            while idle and waiting:
                worker = idle.pop(0)
                number = _choose(waiting, worker.key, {other.key for other, _ in busy.values()})
                busy[worker.submit(function, waiting.pop(number))] = worker, number
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                worker, number = busy.pop(future)
                died = future.exception() is not None
                if died or not future.result():
                    worker.restart()
                idle.append(worker)
                yield number, " because its worker died" if died else ""
    finally:
        for worker in idle + [worker for worker, _ in busy.values()]:
            worker.stop()


def _choose(waiting: dict[int, Task], loaded: str | None, taken: set[str | None]) -> int:
    """A task on the data that the worker has, else one on data that no other is using."""
    return min(waiting, key=lambda n: (waiting[n].key != loaded, waiting[n].key in taken, n))


class _Worker:
    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = dict(os.environ) | environment
        self._open()

    def _open(self) -> None:
        """The process itself starts with its first task."""
        self.key: str | None = None
        listening, self._lifeline = _context.Pipe(duplex=False)
        self._pool = ProcessPoolExecutor(1, _context, _start, (self._environment, listening))

    def submit(self, function: Callable[..., bool], task: Task) -> Future[bool]:
        self.key = task.key
        try:
            return self._pool.submit(function, *task.arguments)
        except BrokenExecutor:
            # It died between two tasks, through no fault of this one.
            self.restart()
            return self._pool.submit(function, *task.arguments)

    def restart(self) -> None:
        self.stop()
        self._open()

    def stop(self) -> None:
        self._lifeline.close()
        self._pool.shutdown(cancel_futures=True)


def _start(environment: dict[str, str], lifeline: Any) -> None:
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The imports need never be searched for garbage.
    gc.freeze()
    # Its own lock is a semaphore, which a worker that is cut off would leave behind.
    tqdm.set_lock(threading.RLock())

    def follow_parent() -> None:
        # The pipe closes however the parent ends. Every write is atomic, so any moment is safe.
        connection.wait([lifeline])
        os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()
