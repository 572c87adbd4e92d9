"""Training by gradients, on one device or several."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable
from functools import reduce
from typing import Annotated, Any, Literal

import torch
from torch import Tensor, nn

from brainalign._utils.seeds import derived_seed, seed_all, seeded
from brainalign.config.effects import Effect, options_with
from brainalign.data.batches import Batch
from brainalign.errors import UserError
from brainalign.training.method import Method
from brainalign.training.optimizers import Optimization, OptimizerFactory, SchedulerFactory
from brainalign.training.steps import Steps

_OPTIMISER = Effect.OPTIMISER | Effect.TRAINING


class DivergedError(UserError):
    """Training produced NaN or infinity."""


class GradientMethod(Method):
    """A method that lowers a loss, batch by batch.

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
        learning_rate: Annotated[float, _OPTIMISER] = 3e-4,
        weight_decay: Annotated[float, _OPTIMISER] = 1e-4,
        betas: Annotated[tuple[float, float], _OPTIMISER] = (0.9, 0.999),
        schedule: Annotated[Literal["constant", "cosine"], _OPTIMISER] = "constant",
        warmup_epochs: Annotated[int, _OPTIMISER] = 0,
        optimizer: Annotated[OptimizerFactory | None, _OPTIMISER] = None,
        scheduler: Annotated[SchedulerFactory | None, _OPTIMISER] = None,
        scheduler_interval: Annotated[Literal["epoch", "step"], _OPTIMISER] = "epoch",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.optimization = Optimization(
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            betas=betas,
            schedule=schedule,
            warmup_epochs=warmup_epochs,
            optimizer=optimizer,
            scheduler=scheduler,
            scheduler_interval=scheduler_interval,
        )
        # The precision in which the data may hold the training signals.
        self.signal_dtype = torch.float32

    @abstractmethod
    def batch_loss(self, batch: Batch) -> Tensor:
        """Compute a training batch's loss."""

    @abstractmethod
    def pair_loss(
        self, brain_points: Tensor, image_points: Tensor, targets: Tensor | None = None
    ) -> Tensor:
        """Compute the loss of points (batch, width) that belong together row by row.

        `targets` (batch,) are equal for rows that show the same image.
        """

    def logged_values(self, batch: Batch) -> dict[str, Tensor]:
        """Return scalars to log once an epoch, given its last batch."""
        return {}

    def embed_rows(self, embed: Callable[[slice], Tensor], n_rows: int, side: str) -> Tensor:
        """Embed a whole batch as (n_rows, ...), given a function that embeds a slice of it.

        Under DDP each process embeds its share of the same batch. Gathering sums a share's gradient
        over the processes and DDP divides by their number, so the result is that of one process.
        """
        if self._trainer is None or (size := self.trainer.world_size) == 1:
            return embed(slice(None))
        seed = derived_seed(self.seed, self.current_epoch, len(self._train_losses), side)
        # Each process needs its own dropout, while the generator that draws batches stays in step.
        with seeded(derived_seed(seed, rank := self.global_rank), self.device):
            # BatchNorm needs two rows in a share. Short of that, each process embeds them all.
            if n_rows < 2 * size:
                return embed(slice(None))
            edges = [n_rows * part // size for part in range(size + 1)]
            points = embed(slice(edges[rank], edges[rank + 1]))
        padding = points.new_zeros(-(-n_rows // size) - len(points), *points.shape[1:])
        shares = self.trainer.strategy.all_gather(torch.cat([points, padding]), sync_grads=True)
        return torch.cat([share[: edges[n + 1] - edges[n]] for n, share in enumerate(shares)])

    def resolved_options(self) -> dict[str, Any]:
        return self.optimization.described_classes()

    def configure_optimizers(self) -> Any:
        return self.optimization.configure(
            self.parameters(), self.trainer, self.data.has_validation
        )

    def configure_model(self) -> None:
        # torch synchronises BatchNorm only on GPUs.
        if self.trainer.world_size > 1 and self.trainer.strategy.root_device.type == "cuda":
            nn.SyncBatchNorm.convert_sync_batchnorm(self)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self.steps = Steps(self, self.batch_loss)
        is_narrow = self.steps.in_bfloat16 or self.trainer.precision == "bf16-mixed"
        self.signal_dtype = torch.bfloat16 if is_narrow else torch.float32

    def on_train_epoch_start(self) -> None:
        # A resumed run then draws the same order and dropout as an unbroken one.
        seed_all(derived_seed(self.seed, self.current_epoch))
        self._train_losses: list[tuple[Tensor, int]] = []

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self.steps.check(first_of_epoch=not self._train_losses)

    def training_step(self, batch: Batch) -> Tensor:
        loss = self.steps.step(batch)
        self._train_losses.append((loss.detach(), len(batch.signals)))
        self._last_batch = batch
        return loss

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if not self.steps.backward():
            super().backward(loss, *args, **kwargs)

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: Any) -> None:
        if not self.steps.replay:
            optimizer.zero_grad()

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets this forty times a step, and a Module searches itself each time.
        if name == "_current_fx_name":
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def on_train_end(self) -> None:
        del self.steps  # Its graphs hold the device's memory, and cannot be copied or pickled.

    def on_train_epoch_end(self) -> None:
        """Look at the device once an epoch, and before a checkpoint is written."""
        with torch.no_grad(), self.trainer.precision_plugin.forward_context():
            scalars = {"train_loss": _weighted_mean(self._train_losses)}
            scalars |= self.logged_values(self._last_batch)
            size = nn.utils.get_total_norm(self.parameters())
        *values, size = torch.stack(
            [scalar.float().reshape(()) for scalar in (*scalars.values(), size)]
        ).cpu()
        if not (values[0] + size).isfinite():
            raise DivergedError(
                f"The loss or the weights turned non-finite in epoch {self.current_epoch + 1}. "
                "Lower --model.learning_rate, or check the scale of the data."
            )
        # On a GPU, `self.log` takes as long for each value as a whole step.
        logged = dict(zip(scalars, values, strict=True))
        self.trainer.callback_metrics.update(logged)
        self._step_on_plateau(after_validation=False)
        row = {name: value.item() for name, value in logged.items()} | {"epoch": self.current_epoch}
        for logger in self.loggers:
            logger.log_metrics(row, step=self.global_step - 1)
            logger.save()

    def on_validation_epoch_end(self) -> None:
        super().on_validation_epoch_end()
        with self.trainer.precision_plugin.forward_context():
            losses = [
                (self.pair_loss(points, self._gallery[targets], targets), len(points))
                for points, targets in self._embedded
            ]
        self.log("val_loss", _weighted_mean(losses).item(), sync_dist=True)

    def on_validation_end(self) -> None:
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self._step_on_plateau(after_validation=True)

    def _step_on_plateau(self, after_validation: bool) -> None:
        for config in self.trainer.lr_scheduler_configs:
            if config.monitor and config.monitor.startswith("val_") == after_validation:
                config.scheduler.step(self.trainer.callback_metrics[config.monitor])  # type: ignore[arg-type]


OPTIMISER_OPTIONS = options_with(Effect.OPTIMISER, GradientMethod, "model.")


def _weighted_mean(losses: list[tuple[Tensor, int]]) -> Tensor:
    """Average losses by their batch sizes. Equal sizes are summed first, to launch few kernels."""
    sizes = Counter(size for _, size in losses)
    sums = (torch.stack([loss for loss, n in losses if n == size]).sum() * size for size in sizes)
    return reduce(torch.add, sums) / sum(sizes.elements())
