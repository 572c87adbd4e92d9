"""The options that belong to a run, and not to its model, data or Trainer."""

from dataclasses import dataclass
from typing import Literal

from jsonargparse import ArgumentParser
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
            check_on_train_epoch_end=self.monitor == "train_loss" or None,
        )


def add_run_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--run_dir", type=str | None, help="Where the run lives. Default: a new folder under runs/."
    )
    parser.add_argument(
        "--plugins",
        type=list[str] | str,
        default=[],
        metavar="FILE_OR_MODULE",
        help="Import this before reading the configuration. May be repeated.",
    )
    parser.add_argument(
        "--ckpt_path",
        type=str | None,
        help="The checkpoint to score, or to train on from. Default: the one in --run_dir.",
    )
    parser.add_argument(
        "--init_from",
        type=str | None,
        help="Fine-tune: a run's folder or a checkpoint, whose weights a new run starts from.",
    )
    parser.add_argument(
        "--early_stopping", type=Stopping | None, help="When to stop early, or null for never."
    )
    parser.add_argument(
        "--select_by",
        type=Literal["last_epoch", "val_loss", "val_top1"],
        default="last_epoch",
        help="Which epoch's weights are tested.",
    )
    parser.add_argument(
        "--cuda_graphs",
        type=bool | None,
        help="On a GPU, replay each training step from a graph. Default: where that works.",
    )
    parser.add_argument(
        "--fused_steps",
        type=bool,
        default=False,
        help="Experimental, on a GPU: Triton kernels for Lorentz, and the optimiser in the graph.",
    )
    parser.add_argument(
        "--wandb", type=Tracking | None, help="Where to log in Weights & Biases. Default: nowhere."
    )
