"""The learning rate, epoch by epoch."""

import math
from typing import Literal

Schedule = Literal["constant", "cosine"]


def rate_factor(epoch: int, schedule: Schedule, warmup_epochs: int, n_epochs: int) -> float:
    """A line up to 1 in the last epoch of warm-up. The cosine would reach 0 just after the end."""
    if epoch < warmup_epochs:
        return (epoch + 1) / warmup_epochs
    if schedule == "constant":
        return 1.0
    return (1 + math.cos(math.pi * (epoch - warmup_epochs) / max(1, n_epochs - warmup_epochs))) / 2
