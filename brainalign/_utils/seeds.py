"""Independent seeds from one, and torch's other settings for repeatable results."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from brainalign._utils.files import digest


def derived_seed(*parts: int | str) -> int:
    return int(digest(parts)[:15], 16)


def seed_all(seed: int) -> None:
    """Also the generators of Python and NumPy, from which a plug-in may draw."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's own generator, and put it back as it was afterwards."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


@contextmanager
def torch_flags_restored() -> Iterator[None]:
    """A Trainer sets these for good, and the next run in the process would inherit them."""
    deterministic = torch.get_deterministic_debug_mode()
    benchmark = torch.backends.cudnn.benchmark
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(deterministic)
        torch.backends.cudnn.benchmark = benchmark
