"""`brainalign fit`: prepare, train, test once."""

from pathlib import Path

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from brainalign.alignment.base import DivergedError
from brainalign.cli.lightning import BrainalignCLI
from brainalign.cli.plugins import remember
from brainalign.data.summary import summarise
from brainalign.differences import differences
from brainalign.errors import UserError
from brainalign.evaluation.results import Result, describe
from brainalign.files import absolute, claimed
from brainalign.runs.callbacks import CheckpointCheck, LastCheckpoint
from brainalign.runs.folder import RunFolder
from brainalign.runs.options import better_when

# These cannot change a result.
_INCIDENTAL = ("cache_dir", "placement", "enable_progress_bar", "enable_model_summary", "plugins")


def run(command: str, arguments: list[str]) -> None:
    cli = BrainalignCLI(command, arguments)
    folder = RunFolder(cli.config.run_dir)
    check_selection(cli)
    check_folder(cli, folder)
    if not folder.finished:
        _fit(cli, folder)
    else:
        print("This run has already finished.")
    print(describe(folder.metrics()))
    print(f"Run folder: {folder.path}")


def _fit(cli: BrainalignCLI, folder: RunFolder) -> None:
    # Whatever can be refused is refused before the folder exists, so that it stays free.
    device = cli.make_trainer([], logger=False).strategy.root_device
    start = absolute(cli.config.ckpt_path) if cli.config.ckpt_path else None
    given = start and CheckpointCheck(start, training=True)
    cli.datamodule.prepare(device)
    print(summarise(cli.datamodule), flush=True)
    cli.datamodule.check_trainable()
    cli.model.set_up_for(cli.datamodule)
    if given:
        given.check(cli.model, cli.datamodule)

    with claimed(folder.path, "--run_dir"):
        check_folder(cli, folder)
        if folder.finished:
            return
        if folder.last_checkpoint.is_file():
            start = folder.last_checkpoint
            print(f"Resuming from {start}", flush=True)
        trainer = _make_trainer(cli, folder, start)
        by_best = cli.config.select_by != "last_epoch"
        if not folder.started:
            monitors = [callback.monitor for callback in trainer.early_stopping_callbacks]
            by_validation = by_best or any(name.startswith("val_") for name in monitors)
            folder.start(
                cli.resolved_config(),
                selected_by="validation" if by_validation else "last_epoch",
                checkpoint=folder.best_checkpoint if by_best else folder.last_checkpoint,
            )
        remember(cli.config.plugins)
        try:
            trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=start)
        except DivergedError as error:
            kept = folder.last_checkpoint
            rest = f"The last good checkpoint is {kept}." if kept.exists() else "No epoch was good."
            raise UserError(f"{error}\n{rest}") from error
        chosen = folder.best_checkpoint if by_best else None
        trainer.test(cli.model, datamodule=cli.datamodule, ckpt_path=chosen, verbose=False)
        folder.finish(Result(cli.model.scores, cli.datamodule))


def _make_trainer(cli: BrainalignCLI, folder: RunFolder, start: Path | None) -> Trainer:
    options = cli.config_init
    callbacks: list[Callback] = [CheckpointCheck(start, training=True)] if start else []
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
