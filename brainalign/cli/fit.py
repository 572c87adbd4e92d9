"""`brainalign fit`: prepare, train, test once."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, WandbLogger

from brainalign.alignment.base import DivergedError
from brainalign.alignment.fine_tuning import start_from
from brainalign.cli.lightning import BrainalignCLI, as_list
from brainalign.cli.plugins import remember
from brainalign.data.kept import Kept
from brainalign.data.summary import summarise
from brainalign.differences import differences
from brainalign.errors import UserError, listing
from brainalign.evaluation.results import Result, describe
from brainalign.files import absolute, claimed
from brainalign.runs.callbacks import CheckpointCheck, LastCheckpoint
from brainalign.runs.folder import RunFolder, checkpoint_at
from brainalign.runs.options import better_when
from brainalign.runs.tracking import apart_if_transductive, finishing_wandb

# These cannot change a result.
_INCIDENTAL = (
    "cache_dir",
    "placement",
    "enable_progress_bar",
    "enable_model_summary",
    "plugins",
    "cuda_graphs",
    "wandb",
)
# How the processes that DDP starts learn the name of a new folder.
_SHARED_FOLDER = "BRAINALIGN_DDP_RUN_DIR"


def run(command: str, arguments: list[str]) -> None:
    fit(BrainalignCLI(command, arguments), Kept())


def fit(cli: BrainalignCLI, kept: Kept) -> None:
    """Under DDP every process comes through here, and only the first writes or prints."""
    probe = cli.make_trainer([], logger=False)
    folder = _folder(cli, probe)
    check_selection(cli)
    check_folder(cli, folder)
    if not folder.finished:
        cli.datamodule.prepare_from(kept, probe.strategy.root_device)
        _fit(cli, folder, probe.is_global_zero)
    elif probe.is_global_zero:
        print("This run has already finished.")
    if probe.is_global_zero:
        print(describe(folder.metrics()))
        print(f"Run folder: {folder.path}")


def _folder(cli: BrainalignCLI, trainer: Trainer) -> RunFolder:
    if cli.config.run_dir or trainer.world_size == 1:
        return RunFolder(cli.config.run_dir)
    if not trainer.strategy.cluster_environment.creates_processes_externally:  # type: ignore[attr-defined]
        os.environ[_SHARED_FOLDER] = str(RunFolder().path)
    if _SHARED_FOLDER not in os.environ:
        raise UserError("Processes that srun or torchrun starts need one folder. Give --run_dir.")
    return RunFolder(os.environ[_SHARED_FOLDER])


def _fit(cli: BrainalignCLI, folder: RunFolder, leading: bool) -> None:
    # Whatever can be refused is refused before the folder exists, so that it stays free.
    start = absolute(cli.config.ckpt_path) if cli.config.ckpt_path else None
    if leading:
        print(summarise(cli.datamodule), flush=True)
    cli.datamodule.check_trainable()
    cli.model.set_up_for(cli.datamodule)
    if start:
        CheckpointCheck(start, "train").check(cli.model, cli.datamodule)
    elif cli.config.init_from and not folder.last_checkpoint.is_file():
        fresh = start_from(checkpoint_at(cli.config.init_from), cli.model, cli.datamodule)
        if leading:
            rest = f", apart from {listing(fresh)}" if fresh else ""
            print(f"Starting from the weights in {cli.config.init_from}{rest}", flush=True)

    with claimed(folder.path, "--run_dir") if leading else nullcontext(), finishing_wandb():
        check_folder(cli, folder)
        if folder.finished:
            return
        if folder.last_checkpoint.is_file():
            start = folder.last_checkpoint
            if leading:
                print(f"Resuming from {start}", flush=True)
        tracking, tracked = cli.config_init.wandb, None
        if tracking and leading:
            config = cli.resolved_config() | {"simulated": cli.datamodule.simulated}
            tracked = tracking.start(folder.path, "fit", config)
        trainer = _make_trainer(cli, folder, start, tracked)
        if leading:
            _start(cli, folder, trainer)
        _train_and_test(cli, folder, trainer, start)
        if leading:
            folder.finish(Result(cli.model.scores, cli.datamodule, "test", cli.model.transductive))
        if tracked:
            tracked.summary.update(apart_if_transductive(folder.metrics()))


def _start(cli: BrainalignCLI, folder: RunFolder, trainer: Trainer) -> None:
    if not folder.started:
        by_best = cli.config.select_by != "last_epoch"
        monitors = [callback.monitor for callback in trainer.early_stopping_callbacks]
        by_validation = by_best or any(name.startswith("val_") for name in monitors)
        folder.start(
            cli.resolved_config(),
            selected_by="validation" if by_validation else "last_epoch",
            checkpoint=folder.best_checkpoint if by_best else folder.last_checkpoint,
        )
    remember(cli.config.plugins)


def _train_and_test(
    cli: BrainalignCLI, folder: RunFolder, trainer: Trainer, start: Path | None
) -> None:
    try:
        trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=start)
    except DivergedError as error:
        kept = folder.last_checkpoint
        rest = f"The last good checkpoint is {kept}." if kept.exists() else "No epoch was good."
        raise UserError(f"{error}\n{rest}") from error
    chosen = None if cli.config.select_by == "last_epoch" else folder.best_checkpoint
    trainer.test(cli.model, datamodule=cli.datamodule, ckpt_path=chosen, verbose=False)


def _make_trainer(
    cli: BrainalignCLI, folder: RunFolder, start: Path | None, tracked: Any
) -> Trainer:
    options = cli.config_init
    callbacks: list[Callback] = [CheckpointCheck(start, "train")] if start else []
    if options.early_stopping:
        callbacks.append(options.early_stopping.callback())
    if options.select_by != "last_epoch":
        best = folder.best_checkpoint
        mode = better_when(options.select_by)
        callbacks.append(
            ModelCheckpoint(
                best.parent, best.stem, options.select_by, mode=mode, enable_version_counter=False
            )
        )
    if options.trainer.enable_checkpointing is not False:
        callbacks.append(LastCheckpoint(folder.last_checkpoint, start == folder.last_checkpoint))
    logger = options.trainer.logger
    if logger in (None, True):
        logger = CSVLogger(folder.path, name="logs")
        logger.log_hyperparams({"simulated": cli.datamodule.simulated})
    if tracked:
        logger = [*as_list(logger), WandbLogger(experiment=tracked)]
    root = options.trainer.default_root_dir or folder.path
    return cli.make_trainer(callbacks, logger=logger, default_root_dir=root)


def check_selection(cli: BrainalignCLI) -> None:
    stopping, select_by = cli.config_init.early_stopping, cli.config.select_by
    figures = {"select_by": select_by, "early_stopping.monitor": stopping and stopping.monitor}
    for option, figure in figures.items():
        if str(figure).startswith("val_") and not cli.datamodule.val_fraction:
            raise UserError(
                f"--{option} {figure} needs validation data. Add --data.val_fraction 0.05."
            )
    if stopping and any(
        own.state_key == stopping.callback().state_key
        for own in as_list(cli.config_init.trainer.callbacks)
    ):
        raise UserError(
            f"--trainer.callbacks and --early_stopping both stop on {stopping.monitor}. "
            "Add --early_stopping null."
        )
    if select_by != "last_epoch" and cli.config.trainer.enable_checkpointing is False:
        raise UserError(f"--select_by {select_by} needs --trainer.enable_checkpointing.")


def check_folder(cli: BrainalignCLI, folder: RunFolder, option: str = "--run_dir") -> None:
    folder.check_usable()
    if not folder.started:
        return
    if changed := differences(cli.completed(folder.config()), cli.resolved_config(), _INCIDENTAL):
        raise UserError(
            f"{folder.path} holds a run with another configuration (stored -> now):\n{changed}\n"
            f"Choose another {option}."
        )
