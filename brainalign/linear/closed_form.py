"""A method whose training is one calculation on all the training rows."""

import logging
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from brainalign._utils.seeds import seeded
from brainalign.data.readers.source import piece_slices
from brainalign.data.stages import Stage
from brainalign.errors import UserError
from brainalign.spec import DataSpec, Subject
from brainalign.training.method import Method

log = logging.getLogger(__name__)

FEWEST_CONCEPTS = 5


class ClosedFormMethod(Method):
    """Its one epoch takes no step. Subclasses keep what they fit in buffers."""

    takes_steps = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.automatic_optimization = False

    @abstractmethod
    def solve(self, train: Stage, concepts: Tensor) -> None:
        """Fit on the training stage, given a number for the concept of each image (images,)."""

    def check_flat(self, spec: DataSpec) -> None:
        self.check_views(list(spec.views))
        for role in spec.stacks:
            raise UserError(f"--data.views.{role} is a stack. Give each member a role of its own.")

    def configure_optimizers(self) -> None:
        return None

    @torch.no_grad()
    def on_fit_start(self) -> None:
        super().on_fit_start()
        train = self.data.prepare().stages["train"]
        device = self.device
        # Apple's GPUs, among others, lack the decompositions that the algebra needs.
        self.to(device if device.type == "cuda" else "cpu")
        # The run's seed has no part in it, so that a study's seeds agree.
        with seeded(0, self.device):
            self.solve(train, torch.from_numpy(train.concept_numbers))
        self.to(device)

    def on_train_start(self) -> None:
        self.trainer.should_stop = True

    def training_step(self, batch: Any) -> None:
        """Lightning needs this to exist."""

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int:
        return -1  # This ends the epoch.

    def report_choices(self, choices: dict[str, float]) -> None:
        """They go to the run's log, and to W&B."""
        log.info("Chosen: %s", ", ".join(f"{name} {value:.3g}" for name, value in choices.items()))
        for logger in self.loggers:
            logger.log_metrics(choices, step=0)
            logger.save()

    def rows_of(self, train: Stage, subjects: list[Subject]) -> Iterator[tuple[Tensor, Tensor]]:
        """Their signals (n, n_chans, n_times) and images (n,), a piece at a time."""
        start = 0
        for block in train.blocks:
            images = torch.from_numpy(train.targets[start : start + len(block.rows)])
            if len(images) and train.subjects[start] in subjects:
                for piece in piece_slices(len(images), block.signals[0].size):
                    yield self.as_input(block.signals[block.rows[piece]]), images[piece]
            start += len(images)


def check_enough(concepts: Tensor) -> None:
    if (count := len(concepts.unique())) < FEWEST_CONCEPTS:
        raise UserError(
            f"There are {count} training concepts. This method leaves some out to choose its "
            f"settings, and needs {FEWEST_CONCEPTS}."
        )


def binned(signals: Tensor, width: int) -> Tensor:
    """Means of `width` successive samples: (n, n_chans, bins). The last bin may be shorter."""
    return functional.avg_pool1d(signals, min(width, signals.shape[-1]), ceil_mode=True)


def finest_width(spec: DataSpec, most_values: int) -> int:
    """The least power of two whose bins leave a response no more values, or else a single bin."""
    width = 1
    while width < spec.n_times and spec.n_chans * -(-spec.n_times // width) > most_values:
        width *= 2
    return width
