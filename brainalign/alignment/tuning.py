"""Choose the fastest way to take a training step that the device and the model allow."""

from typing import TYPE_CHECKING

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import Tensor, nn
from torch.optim import Optimizer

from brainalign.alignment.replay import Replay
from brainalign.data.batches import Batch
from brainalign.geometries import Lorentz
from brainalign.registry import Plugin

if TYPE_CHECKING:
    from brainalign.alignment.base import Alignment

_STEP_HOOKS = (
    *("on_train_batch_start", "on_train_batch_end", "on_before_zero_grad"),
    *("on_before_backward", "on_after_backward", "on_before_optimizer_step"),
)
_TUNED_DEVICE = "cuda"
# The plug-ins whose graphs have matched plain steps on a real GPU.
_PROVEN_IN_GRAPHS = {
    *("InterpolatedAlignment", "EuclideanAlignment", "UncertaintyAlignment"),
    *("EEGProject", "TSConv", "ShallowNet", "DeepNet", "EEGNet", "ATM"),
    *("Lorentz", "Sphere", "Identity", "Linear", "InfoNCE"),
}


class Tuning:
    """One fit's steps. On a CPU, or with a part that is not known to be tunable, they are plain."""

    def __init__(self, model: "Alignment") -> None:
        self._model, trainer = model, model.trainer
        self.in_bfloat16 = (
            on_gpu(trainer)
            and is_tunable(model)
            and model.prefer_bfloat16
            and trainer.precision == "32-true"
            and torch.cuda.is_bf16_supported(including_emulation=False)
        )
        self._replayable = _wants_graphs(model) and not graphs_need(model, trainer)
        self._watched = any(
            getattr(type(callback), hook)
            not in (getattr(Callback, hook), getattr(ModelCheckpoint, hook))
            for callback in trainer.callbacks  # type: ignore[attr-defined]
            for hook in _STEP_HOOKS
        )
        self.replay: Replay | None = None
        if isinstance(model.geometry, Lorentz):
            model.geometry.use_kernels = model.prefer_fused_steps

    def check(self, first_of_epoch: bool) -> None:
        """Before each step: give the graphs up for good if they no longer hold."""
        if self._replayable and (first_of_epoch or self._watched):
            self.replay = self.replay or Replay(self._model, self._loss, self._lone_optimizer())
            if self._model.trainer.accumulate_grad_batches > 1 or not self.replay.holds():
                self._replayable, self.replay = False, None

    @property
    def steps_optimizer(self) -> bool:
        return bool(self.replay and self.replay.optimizer)

    def step(self, batch: Batch) -> Tensor:
        """The batch's loss."""
        if not self.replay:
            return self._loss(batch)
        loss, self._gradients = self.replay.step(batch)
        return loss

    def backward(self) -> bool:
        """Stand in for the backward pass, if the step has included it."""
        if self.replay and not self.replay.optimizer:
            self.replay.hand_over(self._gradients)
        return self.replay is not None

    def _lone_optimizer(self) -> Optimizer | None:
        """The optimiser, if nothing comes between the gradients and it, or changes its rate."""
        trainer = self._model.trainer
        optimizer = trainer.optimizers[0]
        busy = self._watched or trainer.gradient_clip_val or trainer.lr_scheduler_configs
        ours = type(self._model).__module__.startswith("brainalign.")
        wanted = ours and self._model.prefer_fused_steps
        return optimizer if wanted and not busy and optimizer.param_groups[0]["fused"] else None

    def _loss(self, batch: Batch) -> Tensor:
        if not self.in_bfloat16:
            return self._model.batch_loss(batch)
        with torch.autocast(_TUNED_DEVICE, torch.bfloat16):
            return self._model.batch_loss(batch)


def on_gpu(trainer: Trainer) -> bool:
    return trainer.strategy.root_device.type == _TUNED_DEVICE


def graphs_need(model: nn.Module, trainer: Trainer) -> str:
    """What is lacking for steps to be replayed from a graph, if anything is."""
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


def _wants_graphs(model: "Alignment") -> bool:
    """Unless the user has chosen, our own plug-ins get graphs only where those are proven."""
    if model.prefer_cuda_graphs is not None:
        return model.prefer_cuda_graphs
    return all(
        type(part).__name__ in _PROVEN_IN_GRAPHS or getattr(part, "tunable", False)
        for part in model.modules()
        if isinstance(part, Plugin)
    )


def is_tunable(model: nn.Module) -> bool:
    """Whether every part is known to work in bfloat16, and to do the same at every step."""
    return all(
        type(part).__module__.startswith(("brainalign.", "torch.nn."))
        or getattr(part, "tunable", False)
        for part in model.modules()
    )
