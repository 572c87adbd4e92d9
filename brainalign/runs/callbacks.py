"""The callbacks that every run has."""

import time
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from torch import Tensor
from tqdm import tqdm

from brainalign.alignment import Alignment
from brainalign.alignment.checkpoint import (
    KEY,
    check_fits,
    read_checkpoint,
    with_tensors,
    write_checkpoint,
)
from brainalign.data import BrainData
from brainalign.data.stages import StageName

# At this rate, writing takes a fiftieth of the time on a disk of 200 MB/s.
_BYTES_PER_SECOND = 4e6


class LastCheckpoint(Checkpoint):
    """Saves the last whole epoch, once the model has found its loss and weights finite.

    A short epoch's checkpoint is only copied, and is written if training is broken off.

    Args:
        path: Where to save.
        resuming: Whether the checkpoint that training starts from is this same run's.
    """

    def __init__(self, path: Path, resuming: bool) -> None:
        self.path = path
        self.resuming = resuming
        self.training_over = False
        self._held: dict[str, Any] | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Each weight comes with AdamW's two averages.
        size = 3 * sum(parameter.nbytes for parameter in pl_module.parameters())
        self._interval, self._last_written = size / _BYTES_PER_SECOND, time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epochs = trainer.current_epoch + 1
        self.training_over = (
            epochs == trainer.max_epochs
            or trainer.global_step == trainer.max_steps
            or (trainer.should_stop and epochs >= (trainer.min_epochs or 0))
        )
        trainer.save_checkpoint(self.path, weights_only=False, storage_options=self._take)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._write_held()

    def on_exception(self, *_: Any) -> None:
        self._write_held()

    def _take(self, checkpoint: dict[str, Any], path: Path) -> None:
        if self.training_over or time.monotonic() >= self._last_written + self._interval:
            write_checkpoint(checkpoint, path)
            self._held, self._last_written = None, time.monotonic()
        else:
            self._held = with_tensors(checkpoint, Tensor.clone)

    def _write_held(self) -> None:
        held, self._held = self._held, None
        if held:
            write_checkpoint(held, self.path)

    def state_dict(self) -> dict[str, Any]:
        return {"training_over": self.training_over}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # Lightning forgets that a run stopped early, and would train on.
        if self.resuming and trainer.state.fn == "fit" and self.is_final(checkpoint):
            trainer.should_stop = True

    @classmethod
    def is_final(cls, checkpoint: dict[str, Any]) -> bool:
        return checkpoint["callbacks"].get(cls.__name__, {}).get("training_over", False)


class CheckpointCheck(Callback):
    """Before a checkpoint's weights are loaded, makes sure that they belong here."""

    def __init__(self, path: Path, stage: StageName, record: dict[str, Any] | None = None) -> None:
        self.record = record or read_checkpoint(path)[KEY]
        self.path = path
        self.stage = stage

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        self.check(pl_module, pl_module.data)

    def check(self, model: Alignment, data: BrainData) -> None:
        model.set_up_for(data)
        check_fits(self.record, model, data, self.path, self.stage)


class EpochProgress(ProgressBar):
    """One bar over all epochs, which costs a step nothing."""

    def __init__(self, simulated: bool) -> None:
        super().__init__()
        self._title = "Training (simulated)" if simulated else "Training"
        self._bar = tqdm(disable=True)
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar = tqdm(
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
