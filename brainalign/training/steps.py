"""Choose the fastest way to take a training step that the device and the model allow."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import Tensor, nn

from brainalign.data.batches import Batch
from brainalign.registry import Plugin, declares_tunable
from brainalign.training.graphs import GraphReplay

_STEP_HOOKS = (
    *("on_train_batch_start", "on_train_batch_end", "on_before_zero_grad"),
    *("on_before_backward", "on_after_backward", "on_before_optimizer_step"),
)
_TUNED_DEVICE = "cuda"


@dataclass(eq=False)
class FastPaths(Callback):
    """Tells a model which fast paths to take on a GPU, if all its parts allow them.

    A run's Trainer has one. A Trainer that is made in Python keeps the precision that it is given.
    """

    bfloat16: bool = False
    cuda_graphs: bool = True

    @classmethod
    def of(cls, trainer: Trainer) -> "FastPaths":
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        return next((callback for callback in callbacks if isinstance(callback, cls)), cls())


class Steps:
    """One fit's steps. On a CPU, or with a part that is not known to be tunable, they are plain."""

    def __init__(self, model: LightningModule, batch_loss: Callable[[Batch], Tensor]) -> None:
        self._model, trainer = model, model.trainer
        wanted = FastPaths.of(trainer)
        self.in_bfloat16 = (
            on_gpu(trainer)
            and is_tunable(model)
            and wanted.bfloat16
            and trainer.precision == "32-true"
            and torch.cuda.is_bf16_supported(including_emulation=False)
        )
        # A bound method as the loss would put the graphs in a cycle of references. The garbage
        # collector might then free them during a later run's capture, and spoil that capture.
        self._loss = _in_bfloat16(batch_loss) if self.in_bfloat16 else batch_loss
        self._replayable = wanted.cuda_graphs and not graphs_need(model, trainer)
        self._watched = any(
            getattr(type(callback), hook)
            not in (getattr(Callback, hook), getattr(ModelCheckpoint, hook))
            for callback in trainer.callbacks  # type: ignore[attr-defined]
            for hook in _STEP_HOOKS
        )
        self.replay: GraphReplay | None = None

    def check(self, first_of_epoch: bool) -> None:
        """Give the graphs up for good if they no longer hold. Call this before each step."""
        if self._replayable and (first_of_epoch or self._watched):
            self.replay = self.replay or GraphReplay(self._model, self._loss)
            if self._model.trainer.accumulate_grad_batches > 1 or not self.replay.holds():
                self._replayable, self.replay = False, None

    def step(self, batch: Batch) -> Tensor:
        """The batch's loss."""
        if not self.replay:
            return self._loss(batch)
        loss, self._gradients = self.replay.step(batch)
        return loss

    def backward(self) -> bool:
        """Stand in for the backward pass, if the step has included it."""
        if self.replay:
            self.replay.hand_over(self._gradients)
        return self.replay is not None


def _in_bfloat16(batch_loss: Callable[[Batch], Tensor]) -> Callable[[Batch], Tensor]:
    def under_autocast(batch: Batch) -> Tensor:
        with torch.autocast(_TUNED_DEVICE, torch.bfloat16):
            return batch_loss(batch)

    return under_autocast


def on_gpu(trainer: Trainer) -> bool:
    return trainer.strategy.root_device.type == _TUNED_DEVICE


def graphs_need(model: nn.Module, trainer: Trainer) -> str:
    """Name what is lacking for steps to be replayed from a graph, or return nothing."""
    needs = {
        "a GPU": on_gpu(trainer),
        "plug-ins that are all tunable": is_tunable(model),
        # DDP and float16's scaler need Lightning's own backward pass.
        "one device": trainer.world_size == 1,
        "the precision 32-true or bf16-mixed": trainer.precision in ("32-true", "bf16-mixed"),
        "detect_anomaly off": not trainer._detect_anomaly,
        "no gradient accumulation": trainer.accumulate_grad_batches == 1,
    }
    return next((need for need, met in needs.items() if not met), "")


def is_tunable(model: nn.Module) -> bool:
    """Tell whether every plug-in says that it works in bfloat16, and does the same at each step."""
    return all(declares_tunable(type(part)) for part in model.modules() if isinstance(part, Plugin))
