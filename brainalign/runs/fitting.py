"""Prepare, train and test once, or go on where a run's folder left off."""

import os
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.loggers import CSVLogger, WandbLogger
from lightning.pytorch.utilities.exceptions import SIGTERMException

from brainalign._utils.files import absolute, claimed
from brainalign.caveats import Caveat
from brainalign.config.differences import differences
from brainalign.config.effects import Effect, feature_files
from brainalign.config.plugin_code import code_digests
from brainalign.config.plugin_files import remember
from brainalign.config.values import as_list
from brainalign.data.cache import MemoryCache
from brainalign.data.summary import summarise
from brainalign.errors import UserError
from brainalign.migrations.options import (
    knows_start_by_content,
    options_not_compared,
    upgraded_config,
)
from brainalign.runs import option_checks
from brainalign.runs.folder import RunFolder, checkpoint_at
from brainalign.runs.inputs import Inputs, check_current, checksum_of_starts
from brainalign.runs.options import EARLIER_RUNS
from brainalign.runs.scoring import score, validate
from brainalign.runs.setup import Setup
from brainalign.runs.tracking import apart_if_transductive, finishing_wandb
from brainalign.training.callbacks import BestCheckpoint, LastCheckpoint
from brainalign.training.checkpoint import KEY, read_checkpoint
from brainalign.training.cluster import check_tasks, without_hpc_checkpoints
from brainalign.training.compatibility import (
    check_fits,
    check_test_scale,
)
from brainalign.training.loop import DivergedError
from brainalign.training.method import load_model
from brainalign.training.transfer import borrow_from, start_from

# How the processes that DDP starts learn the name of a new folder.
_SHARED_FOLDER = "BRAINALIGN_DDP_RUN_DIR"


def fit(
    setup: Setup, memory: MemoryCache, planned: Inputs | None = None, tests: bool = True
) -> RunFolder:
    """Train and test a run, or whatever of that is left to do.

    Under DDP every process comes through here, and only the first writes or prints.

    Args:
        planned: In a study, which checks the options itself, the inputs that all its runs share.
        tests: False stops after validation. A later call then only tests.
    """
    probe = setup.make_trainer([], logger=False)
    check_tasks(probe)
    folder, leading = _folder(setup, probe), probe.is_global_zero
    _settle_start(setup, folder)
    check_folder(setup, folder)
    option_checks.check_selection(setup)
    if not (folder.started or planned):
        option_checks.check_new_run(setup)
    prepared = setup.data.prepare_from(memory, probe.strategy.root_device)
    now = Inputs(
        prepared.identities, code_digests(setup.classes), checksum_of_starts(starts_of(setup))
    )
    if planned and (changed := now.changed_since(planned)):
        raise UserError(f"While the study was running, {changed}. Undo that, and repeat it.")
    check_current(folder, now)
    if not (folder.started or planned):
        option_checks.check_data(setup.data)
    if not folder.finished:
        with _saying_how_to_resume(setup, folder, probe):
            _fit(setup, folder, probe, now, tests)
    elif leading:
        folder.note_minutes(prepared.training_minutes)
        if setup.data.has_given_epochs:
            folder.keep_epochs(setup.data.root)
        print("This run has already finished.")
    os.environ.pop(_SHARED_FOLDER, None)
    return folder


def prepare(setup: Setup) -> str:
    """Fill the caches only, and return a summary of the data."""
    for option in {"run_dir", "ckpt_path"}.intersection(setup.layers.typed):
        raise UserError(f"--{option}: prepare only fills the caches. Drop it.")
    option_checks.check_views(setup)
    setup.data.prepare(setup.make_lone_trainer([], logger=False).strategy.root_device)
    option_checks.check_data(setup.data)
    return summarise(setup.data)


def starts_of(setup: Setup) -> list[Path]:
    """List the other runs' checkpoints that this one begins with, or borrows from."""
    config = setup.config
    named = as_list(config.ckpt_path or config.init_from or config.borrow_from)
    return [checkpoint_at(path) for path in named]


def check_folder(setup: Setup, folder: RunFolder, option: str = "--run_dir") -> None:
    """Refuse a folder that holds anything but a run with these options."""
    if folder.started and folder.has_config(setup.resolved_config()):
        return
    folder.check_usable()
    if not folder.started:
        return
    version = folder.format_version
    stored, now = (
        setup.completed(folder.config()),
        upgraded_config(setup.resolved_config(), version),
    )
    # For a place, the content is compared instead.
    unimportant = setup.options_with(Effect.INCIDENTAL | Effect.PLACE)
    unimportant += [*feature_files(), *options_not_compared(version)]
    if knows_start_by_content(version):
        unimportant += [
            name
            for name in EARLIER_RUNS
            if len(as_list(stored.get(name))) == len(as_list(now[name]))
        ]
    if changed := differences(stored, now, unimportant):
        raise UserError(
            f"{folder.config_file} has another configuration (stored -> now):\n{changed}\n"
            f"Choose another {option}."
        )


def _folder(setup: Setup, trainer: Trainer) -> RunFolder:
    if setup.config.run_dir or trainer.world_size == 1:
        return RunFolder(setup.config.run_dir)
    if not trainer.strategy.cluster_environment.creates_processes_externally:  # type: ignore[attr-defined]
        os.environ[_SHARED_FOLDER] = str(RunFolder().path)
    if _SHARED_FOLDER not in os.environ:
        raise UserError("Processes that srun or torchrun starts need one folder. Give --run_dir.")
    return RunFolder(os.environ[_SHARED_FOLDER])


def _settle_start(setup: Setup, folder: RunFolder) -> None:
    """Leave at most one of `ckpt_path` and `init_from`, so that the stored options are true."""
    config = setup.config
    if config.ckpt_path and absolute(config.ckpt_path) == folder.last_checkpoint:
        if not folder.last_checkpoint.is_file():
            raise UserError(f"--ckpt_path: {folder.last_checkpoint} does not exist.")
        config.ckpt_path = None
    elif config.ckpt_path:
        if "init_from" in setup.layers.typed and config.init_from:
            raise UserError("--ckpt_path and --init_from both name the weights. Drop one.")
        config.init_from = None


def _fit(setup: Setup, folder: RunFolder, probe: Trainer, inputs: Inputs, tests: bool) -> None:
    # Whatever can be refused is refused before the folder exists, so that it stays free.
    model, data, leading = setup.model, setup.data, probe.is_global_zero
    if leading:
        print(summarise(data), flush=True)
    data.check_trainable()
    _build(setup, folder, leading)
    check_test_scale(model, data)
    if not folder.started:
        option_checks.check_steps(setup, probe)
    with claimed(folder.path, "--run_dir") if leading else nullcontext(), finishing_wandb():
        check_folder(setup, folder)
        if folder.finished:
            return check_current(folder, inputs)
        tracking, tracked = setup.made.wandb, None
        if tracking and leading:
            config = setup.resolved_config() | {"simulated": data.simulated}
            tracked = tracking.start(folder.path, "fit", config)
        _train_and_test(setup, folder, tracked, inputs, tests)
        if tracked:
            figures = apart_if_transductive(folder.metrics()) if tests else folder.latest_figures()
            tracked.summary.update(figures)


def _build(setup: Setup, folder: RunFolder, leading: bool) -> None:
    """Build the model's layers as the weights that it resumes or starts from need them."""
    model, data, config = setup.model, setup.data, setup.config
    if folder.last_checkpoint.is_file():
        resumed = read_checkpoint(folder.last_checkpoint)
        model.set_up_for(data, resumed[KEY]["model_channels"])
        # A fit in one calculation that was not final begins anew, and needs its lenders again.
        if config.borrow_from and not LastCheckpoint.is_final(resumed):
            borrow_from(starts_of(setup), model, data)
    elif config.borrow_from:
        borrow_from(starts_of(setup), model, data)
    elif config.ckpt_path:
        start = checkpoint_at(config.ckpt_path)
        if "optimizer_states" not in (checkpoint := read_checkpoint(start)):
            raise UserError(f"--ckpt_path: {start} has only weights. Give it as --init_from.")
        model.set_up_for(data, checkpoint[KEY]["model_channels"])
        check_fits(checkpoint[KEY], model, data, start, "train")
    elif config.init_from:
        how = start_from(checkpoint_at(config.init_from), model, data)
        if leading:
            print(f"Starting from the weights in {config.init_from}{how}", flush=True)
    model.set_up_for(data)


def _train_and_test(
    setup: Setup, folder: RunFolder, tracked: Any, inputs: Inputs, tests: bool
) -> None:
    model, data, path = setup.model, setup.data, folder.last_checkpoint
    resumed = read_checkpoint(path) if path.is_file() else None
    if resumed:
        check_fits(resumed[KEY], model, data, path, "train")
    last = None if setup.config.trainer.enable_checkpointing is False else LastCheckpoint(path)
    trainer = _make_trainer(setup, folder, last, resumed, tracked)
    if trainer.is_global_zero:
        _start(setup, folder, trainer)
        if resumed:
            print(f"Resuming from {path}", flush=True)
    if not (resumed and LastCheckpoint.is_final(resumed)):
        named = setup.config.ckpt_path
        start = path if resumed else named and checkpoint_at(named)
        model.note_start(resumed[KEY]["started_from"] if resumed else inputs.started_from or "")
        del resumed
        try:
            with without_hpc_checkpoints():
                trainer.fit(model, datamodule=data, ckpt_path=start)
        except DivergedError as error:
            rest = f"The last good checkpoint is {path}." if path.exists() else "No epoch was good."
            raise UserError(f"{error}\n{rest}") from error
        model.add_caveats(_averaging_caveats(trainer))
        if last:
            last.finish(trainer, setup.config.keep_optimizer is not False)
    # What is tested is the file that was written, and not what training has left in memory.
    tested = load_model(folder.tested_checkpoint) if last else model
    result = score(trainer, tested, data) if tests else None
    if trainer.is_global_zero:
        validation = validate(trainer, tested, data)
        if result:
            folder.finish(result, validation)
        elif validation:
            folder.finish_untested(validation)
    trainer.strategy.barrier()


def _start(setup: Setup, folder: RunFolder, trainer: Trainer) -> None:
    if folder.started:
        # The data may have moved.
        folder.write_config(setup.resolved_config())
    else:
        by_best = setup.config.select_by != "last_epoch"
        monitors = [callback.monitor for callback in trainer.early_stopping_callbacks]
        by_validation = by_best or any(name.startswith("val_") for name in monitors)
        tested = folder.best_checkpoint if by_best else folder.last_checkpoint
        folder.start(
            setup.resolved_config(),
            selected_by="validation" if by_validation else "last_epoch",
            checkpoint=None if setup.config.trainer.enable_checkpointing is False else tested,
        )
    if setup.data.has_given_epochs:
        folder.keep_epochs(setup.data.root)
    remember(setup.config.plugins)


@contextmanager
def _saying_how_to_resume(setup: Setup, folder: RunFolder, trainer: Trainer) -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as stop:
        # Lightning turns Ctrl-C into a silent exit with the status 1, and SIGTERM into a bare one.
        by_keyboard = KeyboardInterrupt in (type(stop), type(stop.__context__))
        if trainer.is_global_zero and (by_keyboard or isinstance(stop, SIGTERMException)):
            place = shlex.quote(str(folder.path))
            named = "." if setup.config.run_dir else f" with --run_dir {place}"
            print(f"\nInterrupted. To resume, repeat the command{named}", file=sys.stderr)
        if by_keyboard:
            # Lightning also has Ctrl-C ignored from now on, and a notebook goes on.
            signal.signal(signal.SIGINT, handler)
            raise KeyboardInterrupt(folder.path) from None
        raise


def _averaging_caveats(trainer: Trainer) -> list[Caveat]:
    """Note an early stop, since StochasticWeightAveraging acts only after `max_epochs`."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    averages = any(isinstance(callback, StochasticWeightAveraging) for callback in callbacks)
    stopped_early = trainer.current_epoch < (trainer.max_epochs or 0)
    return [Caveat("average_unused")] if averages and stopped_early else []


def _make_trainer(
    setup: Setup,
    folder: RunFolder,
    last: LastCheckpoint | None,
    resumed: dict[str, Any] | None,
    tracked: Any,
) -> Trainer:
    options = setup.made
    callbacks: list[Callback] = (
        [options.early_stopping.callback()] if options.early_stopping else []
    )
    if options.select_by != "last_epoch":
        is_whole = options.keep_optimizer is not False
        callbacks.append(
            BestCheckpoint(folder.best_checkpoint, options.select_by, resumed, is_whole)
        )
    logger = options.trainer.logger
    if logger in (None, True):
        logger = CSVLogger(folder.path, name="logs")
        logger.log_hyperparams({"simulated": setup.data.simulated})
    if tracked:
        logger = [*as_list(logger), WandbLogger(experiment=tracked)]
    root = options.trainer.default_root_dir or folder.path
    return setup.make_trainer(callbacks + as_list(last), logger=logger, default_root_dir=root)
