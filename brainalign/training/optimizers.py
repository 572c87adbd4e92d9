"""The optimiser, and its learning rate over time."""

import inspect
import math
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal

from lightning import Trainer
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from brainalign.errors import UserError, check_range
from brainalign.training.callbacks import better_when
from brainalign.training.method import Method

OptimizerFactory = Callable[[Iterable], Optimizer]
SchedulerFactory = Callable[[Optimizer], LRScheduler]

# The options that the model hands to any optimiser, by the optimiser's names for them.
SHARED_OPTIONS = {"lr": "learning_rate", "weight_decay": "weight_decay", "betas": "betas"}
OPTIMISER_OPTIONS = (
    *(f"model.{name}" for name in SHARED_OPTIONS.values()),
    *("model.schedule", "model.warmup_epochs", "model.optimizer", "model.scheduler*"),
)
_DEFAULTS = {"weight_decay": 1e-4, "betas": (0.9, 0.999)}


class Optimization(Method):
    """The part of a method that chooses its optimiser.

    Args:
        learning_rate: The optimiser's learning rate, at its highest.
        weight_decay: Its weight decay. At 0, AdamW is Adam.
        betas: Its two decay rates.
        schedule: How the rate goes on after the warm-up, until trainer.max_epochs.
        warmup_epochs: Epochs over which the rate first rises.
        optimizer: Any torch optimiser. Default: AdamW.
        scheduler: Any torch scheduler, in place of the schedule and the warm-up.
        scheduler_interval: What the scheduler counts.
    """

    def __init__(
        self,
        learning_rate: float = 3e-4,
        weight_decay: float = 1e-4,
        betas: tuple[float, float] = (0.9, 0.999),
        schedule: Literal["constant", "cosine"] = "constant",
        warmup_epochs: int = 0,
        optimizer: OptimizerFactory | None = None,
        scheduler: SchedulerFactory | None = None,
        scheduler_interval: Literal["epoch", "step"] = "epoch",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.learning_rate, self.weight_decay, self.betas = learning_rate, weight_decay, betas
        self.schedule, self.warmup_epochs = schedule, warmup_epochs
        self._make_optimizer, self._make_scheduler = optimizer, scheduler
        self.scheduler_interval = scheduler_interval
        if min(learning_rate, weight_decay, warmup_epochs) < 0:
            raise UserError(
                "--model.learning_rate, .weight_decay and .warmup_epochs cannot be negative."
            )
        for beta in betas:
            check_range("--model.betas", beta, 0, 0.99999)
        if scheduler and (schedule != "constant" or warmup_epochs):
            raise UserError(
                "--model.scheduler takes the place of .schedule and .warmup_epochs. "
                "Set those to constant and 0."
            )
        if scheduler_interval != "epoch" and not scheduler:
            raise UserError("--model.scheduler_interval needs a --model.scheduler.")

    def resolved_options(self) -> dict[str, Any]:
        chosen = {"optimizer": self._make_optimizer, "scheduler": self._make_scheduler}
        return {name: choice and _described(choice) for name, choice in chosen.items()}

    def configure_optimizers(self) -> Any:
        return self.optimizers_for(self.trainer, bool(self.data.val_fraction))

    def optimizers_for(self, trainer: Trainer, is_validated: bool) -> dict[str, Any]:
        learned = [parameter for parameter in self.parameters() if parameter.requires_grad]
        # Lightning will not clip scaled float16 gradients for a fused optimiser.
        fused = not (trainer.gradient_clip_val and "mixed" in trainer.precision)
        make = _factory(self._make_optimizer or partial(AdamW, fused=fused), Optimizer)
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
        timing: dict[str, Any] = {"scheduler": scheduler, "interval": self.scheduler_interval}
        if isinstance(scheduler, ReduceLROnPlateau):
            loss = "val_loss" if is_validated else "train_loss"
            monitor = getattr(scheduler, "monitor", loss)
            # Lightning would step it after the epoch's checkpoint, and a resume would miss that.
            timing |= {"monitor": monitor, "frequency": sys.maxsize}
            known = monitor in ("train_loss", *("val_loss", "val_top1") * is_validated)
            if (
                self.scheduler_interval == "step"
                or scheduler.mode != better_when(monitor)
                or not known
            ):
                raise UserError(
                    "--model.scheduler: a plateau is judged once an epoch, by a falling train_loss "
                    "or, with validation data, a falling val_loss or a rising val_top1."
                )
        return {"optimizer": optimizer} | ({"lr_scheduler": timing} if scheduler else {})

    def on_validation_end(self) -> None:
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self.step_on_plateau(after_validation=True)

    def step_on_plateau(self, after_validation: bool) -> None:
        for config in self.trainer.lr_scheduler_configs:
            if config.monitor and config.monitor.startswith("val_") == after_validation:
                config.scheduler.step(self.trainer.callback_metrics[config.monitor])  # type: ignore[arg-type]

    def _scheduler(self, optimizer: Optimizer, n_epochs: int) -> LRScheduler | None:
        if self._make_scheduler:
            return _factory(self._make_scheduler, LRScheduler)(optimizer)
        if self.schedule == "constant" and not self.warmup_epochs:
            return None
        if n_epochs < 1 and self.schedule == "cosine":
            raise UserError("--model.schedule cosine needs an end. Set --trainer.max_epochs.")
        return LambdaLR(
            optimizer, lambda epoch: rate_factor(epoch, self.schedule, self.warmup_epochs, n_epochs)
        )


def rate_factor(epoch: int, schedule: str, warmup_epochs: int, n_epochs: int) -> float:
    """A line up to 1 in the last epoch of warm-up. The cosine would reach 0 just after the end."""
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
    """The class with its options. One that a checkpoint names is never imported for it."""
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
