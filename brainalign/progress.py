"""Progress bars that do not flood a log."""

import sys
from typing import Any

from tqdm import tqdm

_SECONDS_BETWEEN_LOG_LINES = 60


def is_watched() -> bool:
    """Whether a terminal or a notebook shows the output, where a bar is redrawn in place."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def progress_bar(*args: Any, **options: Any) -> tqdm:
    """A `tqdm`, which a log gets only now and then."""
    if not is_watched():
        options |= dict.fromkeys(("mininterval", "maxinterval"), _SECONDS_BETWEEN_LOG_LINES)
    return tqdm(*args, **options)
