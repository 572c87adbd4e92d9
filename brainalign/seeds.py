"""Independent seeds from one."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from brainalign.files import digest


def derived_seed(*parts: int | str) -> int:
    return int(digest(parts)[:15], 16)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's own generator, and put it back as it was afterwards."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield
