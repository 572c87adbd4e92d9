"""The options that belong to a run, and not to its model, data or Trainer."""

from dataclasses import dataclass
from typing import Literal

from lightning.pytorch.callbacks import EarlyStopping

from brainalign.runs.tracking import Tracking
from brainalign.training.callbacks import better_when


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
        early_stopping: When to stop early, or null for never.
        select_by: Which epoch's weights are tested.
        cuda_graphs: On a GPU, replay each training step from a graph. Default: where that works.
        keep_optimizer: Keep its state in a finished run, to train on from there with ckpt_path.
            Default: true, but false in a study.
        wandb: Where to log in Weights & Biases. Default: nowhere.
    """

    seed_everything: bool | int = 0
    run_dir: str | None = None
    plugins: list[str] | str | None = None
    ckpt_path: str | None = None
    init_from: str | None = None
    early_stopping: Stopping | None = None
    select_by: Literal["last_epoch", "val_loss", "val_top1"] = "last_epoch"
    cuda_graphs: bool | None = None
    keep_optimizer: bool | None = None
    wandb: Tracking | None = None
