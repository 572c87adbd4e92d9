"""Independent seeds from one, and the state that all the threads of a process share."""

import os
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from brainalign._utils.files import digest

_GLOBAL_STATE = threading.RLock()
# Lightning's `seed_everything` sets these.
_SEED_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")


def derived_seed(*parts: int | str) -> int:
    return int(digest(parts)[:15], 16)


def seed_all(seed: int) -> None:
    """Seed the generators of torch, Python and NumPy, since a plug-in may draw from any."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's own generator, and put it back as it was afterwards."""
    with _GLOBAL_STATE, torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


@contextmanager
def global_state_borrowed() -> Iterator[None]:
    """Keep other threads' runs waiting, and afterwards restore what a run changes in the process.

    That is the generators of Python, NumPy and torch, and the flags that a Trainer sets.
    """
    in_use = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with _GLOBAL_STATE, torch.random.fork_rng(in_use):
        of_python, of_numpy = random.getstate(), np.random.get_state()
        variables = {name: os.environ[name] for name in _SEED_VARIABLES if name in os.environ}
        deterministic = torch.get_deterministic_debug_mode()
        benchmark = torch.backends.cudnn.benchmark
        try:
            yield
        finally:
            random.setstate(of_python)
            np.random.set_state(of_numpy)
            for name in _SEED_VARIABLES:
                os.environ.pop(name, None)
            os.environ.update(variables)
            torch.set_deterministic_debug_mode(deterministic)
            torch.backends.cudnn.benchmark = benchmark
