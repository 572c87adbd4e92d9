"""The progress bar that every run has."""

from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar

from brainalign.progress import progress_bar


class EpochProgress(ProgressBar):
    """One bar over all epochs, which costs a step nothing."""

    def __init__(self, simulated: bool) -> None:
        super().__init__()
        self._title = "Training (simulated)" if simulated else "Training"
        self._bar = progress_bar(disable=True)
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar = progress_bar(
            desc=self._title,
            initial=trainer.current_epoch,
            total=max(trainer.max_epochs or 0, 0) or None,
            unit="epoch",
            disable=not self._enabled,
        )

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._show(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._show(trainer)
        self._bar.close()

    def on_exception(self, *_: Any) -> None:
        self._bar.close()

    def _show(self, trainer: Trainer) -> None:
        logged = trainer.callback_metrics
        shown = {name: float(logged[name]) for name in ("train_loss", "val_top1") if name in logged}
        self._bar.set_postfix(shown, refresh=False)
        self._bar.update(trainer.current_epoch - self._bar.n)
