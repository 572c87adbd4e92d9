"""Long-lived worker processes that take one task at a time and never outlive their parent."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass
from multiprocessing import connection
from types import ModuleType
from typing import Any

from tqdm import tqdm

from brainalign.errors import UserError

_MOST_DEVICES = 256
_HIDING_THE_SCRIPT = threading.Lock()
# Workers are forked from a process that has done the imports and has touched no device.
_context: Any = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")


@dataclass(frozen=True)
class Hardware:
    """Where a study's runs go. `brainalign.study` describes these."""

    devices: int | list[int] | None
    workers_per_device: int | str
    slurm: Mapping[str, Any] | None

    def __post_init__(self) -> None:
        count = len(self.devices) if isinstance(self.devices, list) else self.devices
        if count is not None and count not in range(1, _MOST_DEVICES + 1):
            raise UserError(
                f"--devices must count from 1 to {_MOST_DEVICES}. For GPU 0, write '[0]'."
            )
        if self.workers_per_device not in ("auto", *range(1, 17)):
            raise UserError("--workers_per_device must be from 1 to 16, or auto.")
        if self.slurm is not None and self.devices:
            raise UserError("--devices is for this machine. With --slurm, ask for gres=gpu:1.")
        if self.slurm is not None and self.workers_per_device != 1:
            raise UserError(
                "--workers_per_device is for this machine. With --slurm, each run is a job."
            )

    def warm_up(self) -> None:
        if self.slurm is None:
            several = self.devices not in (None, 1) or self.workers_per_device != 1
            warm_up(["brainalign.studies.job"], sharing_cores=several)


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
    if threading.current_thread() is not threading.main_thread():
        return forkserver.ensure_running()  # Only the main thread may change a signal's handler.
    # The server inherits this, and a Ctrl-C during its imports is then ours alone to report.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        forkserver.ensure_running()
    finally:
        signal.signal(signal.SIGINT, handler)


def in_workers(
    function: Callable[..., bool], tasks: Sequence[Task], environments: list[dict[str, str]]
) -> Generator[tuple[int, str]]:
    """Run the tasks, and yield each one's position as it ends, with a remark if its worker died.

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
        # A new process would first run the caller's script again, and with it this study.
        with _HIDING_THE_SCRIPT:
            script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
            try:
                return self._pool.submit(function, *task.arguments)
            except BrokenExecutor:
                # It died between two tasks, through no fault of this one.
                self.restart()
                return self._pool.submit(function, *task.arguments)
            finally:
                sys.modules["__main__"] = script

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
    # tqdm's usual lock is a semaphore, which a worker that is cut off would leave behind.
    tqdm.set_lock(threading.RLock())

    def follow_parent() -> None:
        # The pipe closes however the parent ends. Every write is atomic, so any moment is safe.
        connection.wait([lifeline])
        os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()
