"""`brainalign fit`: prepare, train, test once."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.loggers import CSVLogger, WandbLogger
from lightning.pytorch.utilities.exceptions import SIGTERMException

from brainalign.alignment.base import DivergedError
from brainalign.alignment.checkpoint import KEY, load_model, read_checkpoint
from brainalign.alignment.compatibility import WEIGHT_FILES, check_fits, check_test_scale
from brainalign.alignment.fine_tuning import start_from
from brainalign.cli import option_checks
from brainalign.cli.lightning import BrainalignCLI, as_list
from brainalign.cli.plugins import remember
from brainalign.data.kept import Kept
from brainalign.data.readers.recordings.migration import EARLIER_READING
from brainalign.data.summary import summarise
from brainalign.differences import differences
from brainalign.errors import UserError, listing
from brainalign.evaluation.results import Result, describe
from brainalign.files import absolute, claimed
from brainalign.runs.checkpointing import BestCheckpoint, LastCheckpoint
from brainalign.runs.cluster import check_tasks, requeued_on_signal, without_hpc_checkpoints
from brainalign.runs.folder import RunFolder, checkpoint_at
from brainalign.runs.inputs import Inputs, check_current, checksum_of_start
from brainalign.runs.reopening import PLACES
from brainalign.runs.scoring import score
from brainalign.runs.tracking import apart_if_transductive, finishing_wandb

# These cannot change a result, or else name a place, whose content is compared instead.
_INCIDENTAL = (
    *("plugins", "cuda_graphs", "wandb", "data.placement"),
    *("trainer.enable_progress_bar", "trainer.enable_model_summary", "trainer.default_root_dir"),
    *(f"data.{place}" for place in PLACES),
    WEIGHT_FILES,
)
# How the processes that DDP starts learn the name of a new folder.
_SHARED_FOLDER = "BRAINALIGN_DDP_RUN_DIR"


def run(command: str, arguments: list[str]) -> None:
    cli = BrainalignCLI(command, arguments)
    with requeued_on_signal(can_resume=bool(cli.config.run_dir)):
        fit(cli, Kept())


def fit(cli: BrainalignCLI, kept: Kept, planned: Inputs | None = None) -> None:
    """Under DDP every process comes through here, and only the first writes or prints.

    Args:
        planned: In a study, which checks the options itself, the inputs that all its runs share.
    """
    probe = cli.make_trainer([], logger=False)
    check_tasks(probe)
    folder, leading = _folder(cli, probe), probe.is_global_zero
    _settle_start(cli, folder)
    check_folder(cli, folder)
    option_checks.check_selection(cli)
    if not (folder.started or planned):
        option_checks.check_new_run(cli)
    cli.datamodule.prepare_from(kept, probe.strategy.root_device)
    now = Inputs(cli.datamodule.identities(), cli.code_digests(), checksum_of_start(start_of(cli)))
    if planned and (changed := now.changed_since(planned)):
        raise UserError(f"While the study was running, {changed}. Undo that, and repeat it.")
    check_current(folder, now)
    if not (folder.started or planned):
        option_checks.check_data(cli.datamodule)
    if not folder.finished:
        with _saying_how_to_resume(cli, folder, probe):
            _fit(cli, folder, probe, now)
    elif leading:
        print("This run has already finished.")
    if leading:
        print(describe(folder.metrics()))
        print(f"Run folder: {folder.path}")


def start_of(cli: BrainalignCLI) -> Path | None:
    """Another run's checkpoint, if this one begins with its weights."""
    named = cli.config.ckpt_path or cli.config.init_from
    return checkpoint_at(named) if named else None


def check_folder(cli: BrainalignCLI, folder: RunFolder, option: str = "--run_dir") -> None:
    folder.check_usable()
    if not folder.started:
        return
    stored, now = cli.completed(folder.config()), folder.upgraded(cli.resolved_config())
    # The first format kept no checksum of the starting weights, so they are known by their place.
    if folder.manifest()["format_version"] > 1:
        unimportant = ["init_from"] * bool(stored.get("init_from") and now["init_from"])
    else:
        # Where it matters that the files were read otherwise, the data's digests differ.
        unimportant = [f"data.{name}" for name in EARLIER_READING if name != "filter"]
    if changed := differences(stored, now, (*_INCIDENTAL, *unimportant)):
        raise UserError(
            f"{folder.config_file} has another configuration (stored -> now):\n{changed}\n"
            f"Choose another {option}."
        )


def _folder(cli: BrainalignCLI, trainer: Trainer) -> RunFolder:
    if cli.config.run_dir or trainer.world_size == 1:
        return RunFolder(cli.config.run_dir)
    if not trainer.strategy.cluster_environment.creates_processes_externally:  # type: ignore[attr-defined]
        os.environ[_SHARED_FOLDER] = str(RunFolder().path)
    if _SHARED_FOLDER not in os.environ:
        raise UserError("Processes that srun or torchrun starts need one folder. Give --run_dir.")
    return RunFolder(os.environ[_SHARED_FOLDER])


def _settle_start(cli: BrainalignCLI, folder: RunFolder) -> None:
    """Leave at most one of `ckpt_path` and `init_from`, so that the stored options are true."""
    config = cli.config
    if config.ckpt_path and absolute(config.ckpt_path) == folder.last_checkpoint:
        if not folder.last_checkpoint.is_file():
            raise UserError(f"--ckpt_path: {folder.last_checkpoint} does not exist.")
        config.ckpt_path = None
    elif config.ckpt_path:
        if "init_from" in cli.arguments.options and config.init_from:
            raise UserError("--ckpt_path and --init_from both name the weights. Drop one.")
        config.init_from = None


def _fit(cli: BrainalignCLI, folder: RunFolder, probe: Trainer, inputs: Inputs) -> None:
    # Whatever can be refused is refused before the folder exists, so that it stays free.
    model, data, leading = cli.model, cli.datamodule, probe.is_global_zero
    if leading:
        print(summarise(data), flush=True)
    data.check_trainable()
    model.set_up_for(data)
    check_test_scale(model, data)
    if not folder.started:
        option_checks.check_steps(cli, probe)
    if (start := start_of(cli)) and not folder.last_checkpoint.is_file():
        _begin_with(start, cli, leading)

    with claimed(folder.path, "--run_dir") if leading else nullcontext(), finishing_wandb():
        check_folder(cli, folder)
        if folder.finished:
            return check_current(folder, inputs)
        tracking, tracked = cli.config_init.wandb, None
        if tracking and leading:
            config = cli.resolved_config() | {"simulated": data.simulated}
            tracked = tracking.start(folder.path, "fit", config)
        result = _train_and_test(cli, folder, tracked, inputs)
        if leading:
            folder.finish(result)
        if tracked:
            tracked.summary.update(apart_if_transductive(folder.metrics()))


def _begin_with(start: Path, cli: BrainalignCLI, leading: bool) -> None:
    if cli.config.ckpt_path:
        return check_fits(read_checkpoint(start)[KEY], cli.model, cli.datamodule, start, "train")
    fresh = start_from(start, cli.model, cli.datamodule)
    if leading:
        rest = f", apart from {listing(fresh)}" if fresh else ""
        print(f"Starting from the weights in {cli.config.init_from}{rest}", flush=True)


def _train_and_test(cli: BrainalignCLI, folder: RunFolder, tracked: Any, inputs: Inputs) -> Result:
    model, data, path = cli.model, cli.datamodule, folder.last_checkpoint
    resumed = read_checkpoint(path) if path.is_file() else None
    if resumed:
        check_fits(resumed[KEY], model, data, path, "train")
    last = None if cli.config.trainer.enable_checkpointing is False else LastCheckpoint(path)
    trainer = _make_trainer(cli, folder, last, resumed, tracked)
    if trainer.is_global_zero:
        _start(cli, folder, trainer)
        if resumed:
            print(f"Resuming from {path}", flush=True)
    if not (resumed and LastCheckpoint.is_final(resumed)):
        start = path if resumed else cli.config.ckpt_path and start_of(cli)
        model.started_from = resumed[KEY]["started_from"] if resumed else inputs.started_from or ""
        del resumed
        with without_hpc_checkpoints(), _naming_last_good(path):
            trainer.fit(model, datamodule=data, ckpt_path=start)
        model.record["caveats"] += _averaging_caveats(trainer)
        if last:
            last.finish(trainer)
    # What is tested is the file that was written, and not what training has left in memory.
    return score(trainer, load_model(folder.tested_checkpoint) if last else model, data)


def _start(cli: BrainalignCLI, folder: RunFolder, trainer: Trainer) -> None:
    if folder.started:
        # The data may have moved.
        folder.write_config(cli.resolved_config())
    else:
        by_best = cli.config.select_by != "last_epoch"
        monitors = [callback.monitor for callback in trainer.early_stopping_callbacks]
        by_validation = by_best or any(name.startswith("val_") for name in monitors)
        tested = folder.best_checkpoint if by_best else folder.last_checkpoint
        folder.start(
            cli.resolved_config(),
            selected_by="validation" if by_validation else "last_epoch",
            checkpoint=None if cli.config.trainer.enable_checkpointing is False else tested,
        )
    remember(cli.config.plugins)


@contextmanager
def _saying_how_to_resume(
    cli: BrainalignCLI, folder: RunFolder, trainer: Trainer
) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as stop:
        # Lightning turns Ctrl-C into a silent exit with the status 1, and SIGTERM into a bare one.
        by_keyboard = KeyboardInterrupt in (type(stop), type(stop.__context__))
        if trainer.is_global_zero and (by_keyboard or isinstance(stop, SIGTERMException)):
            place = shlex.quote(str(folder.path))
            named = "." if cli.config.run_dir else f" with --run_dir {place}"
            print(f"\nInterrupted. To resume, repeat the command{named}", file=sys.stderr)
        if by_keyboard:
            raise SystemExit(130) from None
        raise


@contextmanager
def _naming_last_good(checkpoint: Path) -> Iterator[None]:
    try:
        yield
    except DivergedError as error:
        kept = checkpoint.exists()
        rest = f"The last good checkpoint is {checkpoint}." if kept else "No epoch was good."
        raise UserError(f"{error}\n{rest}") from error


def _averaging_caveats(trainer: Trainer) -> list[str]:
    """Lightning puts that callback's average in only after `max_epochs`."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    averages = any(isinstance(callback, StochasticWeightAveraging) for callback in callbacks)
    unused = "Training stopped early, so StochasticWeightAveraging's average was never put in."
    return [unused] * (averages and trainer.current_epoch < (trainer.max_epochs or 0))


def _make_trainer(
    cli: BrainalignCLI,
    folder: RunFolder,
    last: LastCheckpoint | None,
    resumed: dict[str, Any] | None,
    tracked: Any,
) -> Trainer:
    options = cli.config_init
    callbacks: list[Callback] = (
        [options.early_stopping.callback()] if options.early_stopping else []
    )
    if options.select_by != "last_epoch":
        callbacks.append(BestCheckpoint(folder.best_checkpoint, options.select_by, resumed))
    logger = options.trainer.logger
    if logger in (None, True):
        logger = CSVLogger(folder.path, name="logs")
        logger.log_hyperparams({"simulated": cli.datamodule.simulated})
    if tracked:
        logger = [*as_list(logger), WandbLogger(experiment=tracked)]
    root = options.trainer.default_root_dir or folder.path
    return cli.make_trainer(callbacks + as_list(last), logger=logger, default_root_dir=root)
