"""Progress bars and messages that do not flood a log."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

_SECONDS_BETWEEN_LOG_LINES = 60
# Libraries' advice that does not apply here, or that a user cannot act on.
_NEEDLESS_WARNINGS = (
    "The number of training batches",
    "Checkpoint directory .* exists",
    "Experiment logs directory",
    "Using `DistributedSampler` with the dataloaders",
    "The `srun` command is available",
    "Total length of `list` across ranks is zero",
    r"When using `Trainer\(accumulate_grad_batches != 1\)` and overriding",
    ".*LeafSpec",
    "`LightningModule.configure_optimizers` returned `None`",
    "You're using the WeightAveraging callback with a model that overrides",
    r"\s*By default only one Jsonargparse",
    r"\s*Changing class_path",
)


def is_watched() -> bool:
    """Whether a terminal or a notebook shows the output, where a bar is redrawn in place."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def progress_bar(*args: Any, **options: Any) -> tqdm:
    """A `tqdm`, which a log gets only now and then."""
    if not is_watched():
        options |= dict.fromkeys(("mininterval", "maxinterval"), _SECONDS_BETWEEN_LOG_LINES)
    return tqdm(*args, **options)


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Shows our log unless the caller has set up logging. Import Lightning before this."""
    loggers = [
        logging.getLogger(name) for name in ("brainalign", "lightning.pytorch", "lightning.fabric")
    ]
    levels, ours, handler = [each.level for each in loggers], loggers[0], logging.StreamHandler()
    if not ours.hasHandlers():
        ours.addHandler(handler)
        ours.setLevel(ours.level or logging.INFO)
    for logger in loggers[1:]:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            for start in _NEEDLESS_WARNINGS:
                warnings.filterwarnings("ignore", start)
            yield
    finally:
        ours.removeHandler(handler)
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
