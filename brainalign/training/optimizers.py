"""The optimiser, and its learning rate over time."""

import inspect
import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from lightning import Trainer
from torch.nn import Parameter
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from brainalign.errors import UserError, check_range
from brainalign.training.callbacks import better_when

OptimizerFactory = Callable[[Iterable], Optimizer]
SchedulerFactory = Callable[[Optimizer], LRScheduler]

# The options that the model hands to any optimiser, by the optimiser's names for them.
SHARED_OPTIONS = {"lr": "learning_rate", "weight_decay": "weight_decay", "betas": "betas"}
_DEFAULTS = {"weight_decay": 1e-4, "betas": (0.9, 0.999)}


@dataclass(frozen=True)
class Optimization:
    """Makes a method's optimiser and scheduler. `GradientMethod` describes the options."""

    learning_rate: float
    weight_decay: float
    betas: tuple[float, float]
    schedule: Literal["constant", "cosine"]
    warmup_epochs: int
    optimizer: OptimizerFactory | None
    scheduler: SchedulerFactory | None
    scheduler_interval: Literal["epoch", "step"]

    def __post_init__(self) -> None:
        if min(self.learning_rate, self.weight_decay, self.warmup_epochs) < 0:
            raise UserError(
                "--model.learning_rate, .weight_decay and .warmup_epochs cannot be negative."
            )
        for beta in self.betas:
            check_range("--model.betas", beta, 0, 0.99999)
        if self.scheduler and (self.schedule != "constant" or self.warmup_epochs):
            raise UserError(
                "--model.scheduler takes the place of .schedule and .warmup_epochs. "
                "Set those to constant and 0."
            )
        if self.scheduler_interval != "epoch" and not self.scheduler:
            raise UserError("--model.scheduler_interval needs a --model.scheduler.")

    def described_classes(self) -> dict[str, Any]:
        """Return the options `optimizer` and `scheduler` in plain values."""
        chosen = {"optimizer": self.optimizer, "scheduler": self.scheduler}
        return {name: choice and _described(choice) for name, choice in chosen.items()}

    def configure(
        self, parameters: Iterable[Parameter], trainer: Trainer, is_validated: bool
    ) -> dict[str, Any]:
        """Make the optimiser and the scheduler, as `configure_optimizers` returns them."""
        learned = [parameter for parameter in parameters if parameter.requires_grad]
        # Lightning will not clip scaled float16 gradients for a fused optimiser.
        fused = not (trainer.gradient_clip_val and "mixed" in trainer.precision)
        make = _factory(self.optimizer or partial(AdamW, fused=fused), Optimizer)
        taken = inspect.signature(make.func).parameters
        shared = {name: getattr(self, option) for name, option in SHARED_OPTIONS.items()}
        for name in _DEFAULTS.keys() - taken:
            if shared.pop(name) != _DEFAULTS[name]:
                raise UserError(f"--model.{name}: {make.func.__name__} has no such option.")
        try:
            optimizer = make(learned, **shared | make.keywords)
            scheduler = self._scheduler(optimizer, trainer.max_epochs or 0)
        except (TypeError, ValueError, RuntimeError) as error:
            raise UserError(f"--model.optimizer or .scheduler: {error}") from error
        if scheduler is None:
            return {"optimizer": optimizer}
        timing: dict[str, Any] = {"scheduler": scheduler, "interval": self.scheduler_interval}
        if isinstance(scheduler, ReduceLROnPlateau):
            # Lightning would step it after the epoch's checkpoint, and a resume would miss that.
            timing |= {"monitor": self._monitor(scheduler, is_validated), "frequency": sys.maxsize}
        return {"optimizer": optimizer, "lr_scheduler": timing}

    def _monitor(self, scheduler: ReduceLROnPlateau, is_validated: bool) -> str:
        """Name the figure whose plateau lowers the rate."""
        known = ["val_loss", "val_top1", "train_loss"] if is_validated else ["train_loss"]
        monitor = getattr(scheduler, "monitor", known[0])
        is_by_epoch = self.scheduler_interval == "epoch"
        if not (is_by_epoch and scheduler.mode == better_when(monitor) and monitor in known):
            raise UserError(
                "--model.scheduler: a plateau is judged once an epoch, by a falling train_loss "
                "or, with validation data, a falling val_loss or a rising val_top1."
            )
        return monitor

    def _scheduler(self, optimizer: Optimizer, n_epochs: int) -> LRScheduler | None:
        if self.scheduler:
            return _factory(self.scheduler, LRScheduler)(optimizer)
        if self.schedule == "constant" and not self.warmup_epochs:
            return None
        if n_epochs < 1 and self.schedule == "cosine":
            raise UserError("--model.schedule cosine needs an end. Set --trainer.max_epochs.")
        return LambdaLR(
            optimizer, lambda epoch: rate_factor(epoch, self.schedule, self.warmup_epochs, n_epochs)
        )


def rate_factor(epoch: int, schedule: str, warmup_epochs: int, n_epochs: int) -> float:
    """Return the share of the learning rate that an epoch gets.

    It is 1 in the last epoch of warm-up. The cosine would reach 0 just after the end.
    """
    if epoch < warmup_epochs:
        return (epoch + 1) / warmup_epochs
    if schedule == "constant":
        return 1.0
    return (1 + math.cos(math.pi * (epoch - warmup_epochs) / max(1, n_epochs - warmup_epochs))) / 2


def _described(choice: Any) -> Any:
    if isinstance(choice, dict):
        return choice
    make = _factory(choice, object)
    return {"class_path": make.func.__name__, "init_args": make.keywords}


def _factory(choice: Any, base: type) -> partial:
    """Bind a class to its options. A class that a checkpoint names is never imported for it."""
    if isinstance(choice, dict):
        classes = [base]
        for cls in classes:
            if cls.__name__ == choice["class_path"]:
                return partial(cls, **choice["init_args"])
            classes += cls.__subclasses__()
        raise UserError(f"Import {choice['class_path']}, which this model was trained with.")
    make = choice if isinstance(choice, partial) else partial(choice)
    # jsonargparse's factories hold the class as their first argument.
    for cls in filter(inspect.isclass, (make.func, *make.args)):
        return partial(cls, **make.keywords)
    raise UserError("Give the optimiser and the scheduler as classes, or with functools.partial.")
