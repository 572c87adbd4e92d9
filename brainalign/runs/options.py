"""The options that belong to a run, and not to its model, data or Trainer."""

from dataclasses import dataclass
from typing import Annotated, Literal

from lightning.pytorch.callbacks import EarlyStopping

from brainalign.config.effects import Effect
from brainalign.runs.tracking import Tracking
from brainalign.training.callbacks import better_when

_FOR_STEPS = Effect.TRAINING | Effect.STEPS


@dataclass
class Stopping:
    """Stop when a figure no longer improves.

    Args:
        monitor: The figure. Test figures cannot be chosen.
        min_delta: The least change that counts as an improvement.
        patience: Epochs without one before training stops.
    """

    monitor: Literal["train_loss", "val_loss", "val_top1"] = "train_loss"
    min_delta: float = 0.001
    patience: int = 5

    def callback(self) -> EarlyStopping:
        return EarlyStopping(
            self.monitor,
            self.min_delta,
            self.patience,
            mode=better_when(self.monitor),
            # Divergence is the model's to report.
            check_finite=False,
            check_on_train_epoch_end=self.monitor == "train_loss",
        )


@dataclass
class RunOptions:
    """The run.

    Args:
        seed_everything: Seeds the weights, the batch order, dropout and signal augmentations.
        run_dir: Where the run lives. Default: a new folder under runs/.
        plugins: A file or module to import before reading the configuration. May be repeated.
        ckpt_path: The checkpoint to score, or to train on from. Default: the one in --run_dir.
        init_from: Fine-tune: a run's folder or a checkpoint, whose weights a new run starts from.
        borrow_from: For the encoding model: finished runs or exports of other recordings, whose
            models it may build on.
        early_stopping: When to stop early, or null for never.
        select_by: Which epoch's weights are tested.
        cuda_graphs: On a GPU, replay each training step from a graph. Default: where that works.
        keep_optimizer: Keep its state in a finished run, to train on from there with ckpt_path.
            Default: true, but false in a study.
        wandb: Where to log in Weights & Biases. Default: nowhere.
    """

    seed_everything: Annotated[bool | int, Effect.TRAINING] = 0
    run_dir: str | None = None
    plugins: Annotated[list[str] | str | None, Effect.INCIDENTAL | Effect.FEATURES] = None
    ckpt_path: Annotated[str | None, Effect.STEPS] = None
    init_from: Annotated[str | None, _FOR_STEPS] = None
    borrow_from: Annotated[list[str] | str | None, Effect.TRAINING] = None
    early_stopping: Annotated[Stopping | None, _FOR_STEPS] = None
    select_by: Annotated[Literal["last_epoch", "val_loss", "val_top1"], _FOR_STEPS] = "last_epoch"
    cuda_graphs: Annotated[bool | None, _FOR_STEPS | Effect.INCIDENTAL] = None
    keep_optimizer: Annotated[bool | None, Effect.TRAINING | Effect.INCIDENTAL] = None
    wandb: Annotated[Tracking | None, Effect.INCIDENTAL] = None


# The options that name other runs, which a new one builds on.
EARLIER_RUNS = ("init_from", "borrow_from")

# The Trainer is Lightning's class, so its options are declared here. A name may hold a `*`.
TRAINER_EFFECTS = {
    "trainer.accelerator": Effect.FEATURES,
    "trainer.devices": Effect.FEATURES,
    "trainer.enable_progress_bar": Effect.INCIDENTAL,
    "trainer.enable_model_summary": Effect.INCIDENTAL,
    "trainer.default_root_dir": Effect.INCIDENTAL,
    "trainer.max_*": Effect.TRAINING,
    "trainer.min_epochs": _FOR_STEPS,
    "trainer.min_steps": _FOR_STEPS,
    "trainer.gradient_clip_val": _FOR_STEPS,
    "trainer.gradient_clip_algorithm": Effect.TRAINING,
    "trainer.limit_train_batches": _FOR_STEPS,
    "trainer.accumulate_grad_batches": Effect.TRAINING,
    "trainer.strategy": Effect.TRAINING,
    "trainer.num_nodes": Effect.TRAINING,
}
