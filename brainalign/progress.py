"""Progress bars that do not flood a log."""

import sys
from typing import Any

from tqdm import tqdm

_SECONDS_BETWEEN_LOG_LINES = 60


def progress_bar(*args: Any, **options: Any) -> tqdm:
    """A `tqdm`, which is redrawn only now and then unless a terminal or a notebook shows it."""
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        options |= dict.fromkeys(("mininterval", "maxinterval"), _SECONDS_BETWEEN_LOG_LINES)
    return tqdm(*args, **options)
