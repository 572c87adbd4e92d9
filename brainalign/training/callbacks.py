"""The callbacks of every run: `last.ckpt`, `best.ckpt` and the progress bar."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint, ProgressBar
from torch import Tensor

from brainalign._utils.progress import progress_bar
from brainalign.training.checkpoint import (
    read_checkpoint,
    with_tensors,
    write_checkpoint,
)

# At this rate, writing takes a fiftieth of the time on a disk of 200 MB/s.
_BYTES_PER_SECOND = 4e6
# This entry is two thirds of a checkpoint, and only further training needs it.
OPTIMIZER = "optimizer_states"


class LastCheckpoint(Checkpoint):
    """Saves the last whole epoch, once the model has found its loss and weights finite.

    A short epoch's checkpoint is only copied, and is written if training is broken off. That of the
    final epoch waits for `finish`, because callbacks that average weights put theirs in after it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._held: dict[str, Any] | None = None
        self._final_epoch: dict[str, Any] | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Each weight comes with AdamW's two averages.
        size = 3 * sum(parameter.nbytes for parameter in pl_module.parameters())
        self._interval, self._last_written = size / _BYTES_PER_SECOND, time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epochs = trainer.current_epoch + 1
        is_final = (
            epochs == trainer.max_epochs
            or trainer.global_step == trainer.max_steps
            or (trainer.should_stop and epochs >= (trainer.min_epochs or 0))
        )
        take = self._take_final if is_final else self._take
        trainer.save_checkpoint(self.path, weights_only=False, storage_options=take)

    def on_exception(self, *_: Any) -> None:
        held, self._held = self._held, None
        if held:
            write_checkpoint(held, self.path)

    def finish(self, trainer: Trainer, keep_optimizer: bool) -> None:
        """After `fit` has returned: write the final epoch, with the weights as they are now."""

        def write(now: dict[str, Any], path: Path) -> None:
            final = (self._final_epoch or now) | {"state_dict": now["state_dict"]}
            final["callbacks"][self.state_key] = {"training_over": True}
            if not keep_optimizer:
                del final[OPTIMIZER]
            write_checkpoint(final, path)

        trainer.save_checkpoint(self.path, weights_only=False, storage_options=write)
        self._held = self._final_epoch = None

    @classmethod
    def is_final(cls, checkpoint: dict[str, Any]) -> bool:
        return checkpoint["callbacks"].get(cls.__name__, {}).get("training_over", False)

    def state_dict(self) -> dict[str, Any]:
        return {"training_over": False}

    def _take(self, checkpoint: dict[str, Any], path: Path) -> None:
        self._final_epoch = None
        if time.monotonic() >= self._last_written + self._interval:
            write_checkpoint(checkpoint, path)
            self._held, self._last_written = None, time.monotonic()
        else:
            self._held = with_tensors(checkpoint, Tensor.clone)

    def _take_final(self, checkpoint: dict[str, Any], path: Path) -> None:
        # The optimiser takes no further step, and `finish` gets the weights anew.
        settled = {key: checkpoint.pop(key) for key in ("state_dict", OPTIMIZER)}
        self._final_epoch = with_tensors(checkpoint, Tensor.clone) | settled


class BestCheckpoint(ModelCheckpoint):
    """Saves the epoch with the best validation figure.

    Lightning remembers that figure by the file's path, and forgets it when the folder is renamed.
    This reads it from the file itself, which may also be newer than `last.ckpt`.

    Args:
        resumed: This same run's checkpoint, if training goes on from it.
    """

    def __init__(
        self, path: Path, figure: str, resumed: dict[str, Any] | None, keep_optimizer: bool
    ) -> None:
        mode = better_when(figure)
        self._keep_optimizer, self._is_saving = keep_optimizer, False
        super().__init__(path.parent, path.stem, figure, mode=mode, enable_version_counter=False)
        if resumed and (path.exists() or self._score_in(resumed) is not None):
            score = self._score_in(read_checkpoint(path))
            self.best_model_path = self.kth_best_model_path = str(path)
            self.best_model_score = self.kth_value = score
            self.best_k_models = {str(path): score}

    @property
    def state_key(self) -> str:
        return type(self).__name__

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Another run's best epoch is not in this folder."""

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with self._saving():
            super().on_train_epoch_end(trainer, pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with self._saving():
            super().on_validation_end(trainer, pl_module)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]
    ) -> None:
        # Lightning's save_weights_only would also drop the best figure.
        if self._is_saving and not self._keep_optimizer:
            del checkpoint[OPTIMIZER]

    @contextmanager
    def _saving(self) -> Iterator[None]:
        self._is_saving = True
        try:
            yield
        finally:
            self._is_saving = False

    def _score_in(self, checkpoint: dict[str, Any]) -> Any:
        return checkpoint["callbacks"].get(self.state_key, {}).get("best_model_score")


class EpochProgress(ProgressBar):
    """One bar over all epochs, which costs a step nothing."""

    def __init__(self, simulated: bool) -> None:
        super().__init__()
        self._title = "Training (simulated)" if simulated else "Training"
        self._bar = progress_bar(disable=True)

    def disable(self) -> None:
        """Lightning asks this of all processes but the first, which have no bar anyway."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar = progress_bar(
            desc=self._title,
            initial=trainer.current_epoch,
            total=max(trainer.max_epochs or 0, 0) or None,
            unit="epoch",
            disable=not trainer.is_global_zero,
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


def better_when(figure: str) -> str:
    return "min" if figure.endswith("loss") else "max"
