"""Refuse options that would be ignored, or would mislead. A run that exists was accepted once."""

from collections.abc import Collection
from pathlib import Path

from lightning import Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging

from brainalign.config.differences import among, changes
from brainalign.config.effects import Effect
from brainalign.config.files import presets
from brainalign.config.layers import ConfigLayers
from brainalign.config.values import as_list
from brainalign.data import BrainData
from brainalign.errors import UserError, listing
from brainalign.runs.folder import RunFolder
from brainalign.runs.options import EARLIER_RUNS
from brainalign.runs.setup import Setup
from brainalign.training.loop import GradientMethod
from brainalign.training.steps import graphs_need

# The Trainer's options that act only on validation, with their defaults.
_FOR_VALIDATION = {
    "val_check_interval": None,
    "check_val_every_n_epoch": 1,
    "limit_val_batches": None,
}


def check_new_run(setup: Setup) -> None:
    """Make every check that needs neither the signals nor the model's layers."""
    check_views(setup)
    _check_protocol(setup)
    _check_earlier_runs(setup)
    if not setup.model.takes_steps:
        _check_no_step_options(setup)
    trainer, data = setup.config.trainer, setup.data
    changed = [name for name, default in _FOR_VALIDATION.items() if trainer[name] != default]
    if changed and not data.has_validation:
        raise UserError(
            f"--trainer.{changed[0]} needs validation data. Add --data.val_fraction 0.05."
        )
    if trainer.gradient_clip_algorithm and not trainer.gradient_clip_val:
        raise UserError("--trainer.gradient_clip_algorithm needs --trainer.gradient_clip_val.")
    if "trainer.sync_batchnorm" in setup.layers.typed and not trainer.sync_batchnorm:
        raise UserError("--trainer.sync_batchnorm cannot be off: GPUs share one batch. Drop it.")
    if trainer.overfit_batches:
        raise UserError("--trainer.overfit_batches is not supported. Use .limit_train_batches.")
    if trainer.model_registry:
        raise UserError("--trainer.model_registry is not supported. Checkpoints stay in the run.")
    if trainer.limit_test_batches == 0:
        raise UserError("--trainer.limit_test_batches cannot be 0, since every run is tested.")


def _check_earlier_runs(setup: Setup) -> None:
    model, config = setup.model, setup.config
    name = type(model).__name__
    if config.init_from and model.borrows:
        raise UserError(f"--init_from: {name} builds on other runs by --borrow_from. Use that.")
    if config.borrow_from and not model.borrows:
        remedy = "Use --init_from" if model.takes_steps else "Drop it"
        raise UserError(f"--borrow_from is for the encoding model, and not {name}. {remedy}.")
    for folder in map(RunFolder, config.borrow_from or ()):
        if folder.path.is_dir():
            folder.check_started()
            folder.check_finished()
        elif not folder.path.is_file():
            hint = " Write a list as '[A, B]'." * ("," in folder.path.name)
            raise UserError(f"--borrow_from: {folder.path} does not exist.{hint}")


def _check_no_step_options(setup: Setup) -> None:
    trainer, given = setup.config.trainer, setup.config.clone()
    given.data = given.data.init_args
    for_steps = {
        **{option: _is_set(given.get(option)) for option in setup.options_with(Effect.STEPS)},
        **{f"trainer.{name}": trainer[name] != usual for name, usual in _FOR_VALIDATION.items()},
        "trainer.max_epochs": trainer.max_epochs == 0,
        "trainer.max_steps": trainer.max_steps != -1,
        "trainer.accumulate_grad_batches": trainer.accumulate_grad_batches != 1,
        "trainer.devices": setup.make_trainer([], logger=False).world_size > 1,
        "trainer.precision": str(trainer.precision or 32)[:2] not in ("32", "64"),
    }
    for option in filter(for_steps.get, for_steps):
        name = type(setup.model).__name__
        raise UserError(f"--{option} is for training step by step, which {name} is not. Drop it.")


def _is_set(value: object) -> bool:
    return value is not False and value not in (None, [], "last_epoch")


def check_views(setup: Setup) -> None:
    read = setup.model.training_roles
    if unread := [role for role in setup.data.views if role not in read]:
        raise UserError(
            f"--data.views: {type(setup.model).__name__} does not read {listing(unread)}.\n"
            f"Give only the roles in its view_roles, as in --data.views '{{{read[0]}: Original}}'."
        )


def check_data(
    data: BrainData, typed: list[str] | None = None, excused: Collection[str] = ()
) -> None:
    """Refuse options that have no effect on these files: all, or only those in `typed`."""
    for option, reason in data.unused_options().items():
        is_meant = typed is None or any(among(name, [option]) for name in typed)
        if is_meant and option not in excused:
            raise UserError(f"--{option}: {reason}")


def check_steps(setup: Setup, trainer: Trainer) -> None:
    """Make the checks that need the model's layers."""
    if setup.config.cuda_graphs and (need := graphs_need(setup.model, trainer)):
        raise UserError(f"--cuda_graphs true needs {need}. Drop it.")
    data = setup.data
    setup.model.check_schedule(trainer.max_epochs or 0)
    if isinstance(setup.model, GradientMethod):
        setup.model.optimization.configure(setup.model.parameters(), trainer, data.has_validation)
    if any(step.needs_groups for step in data.augmentations) and data.prepared.spec.n_subjects < 2:
        raise UserError("--data.augmentations: mixing between subjects needs two or more of them.")


def check_scoring(setup: Setup, command: str, checkpoint: Path) -> None:
    """Refuse a typed option that `command` cannot act on, unless the run had the same value."""
    typed, folder = setup.layers.typed, RunFolder(checkpoint.parent.parent)
    by_overlay = any(file.path == presets()["wandb.yaml"] for file in setup.layers.documents)
    if by_overlay or any(among(name, ["wandb"]) for name in typed):
        raise UserError(f"--wandb: {command} does not log to W&B. Drop it.")
    is_one = len(setup.named_devices) == 1 or str(setup.config.trainer.devices) in ("1", "auto")
    if "trainer.devices" in typed and not is_one:
        raise UserError(f"--trainer.devices: {command} uses one device. Name one, as in '[2]'.")
    idle = setup.options_with(Effect.TRAINING)
    if command == "validate":
        idle += setup.options_with(Effect.TESTING)
    if folder.started:
        differing = dict(changes(setup.completed(folder.config()), setup.resolved_config()))
    else:
        differing = dict.fromkeys((*EARLIER_RUNS, "select_by", "data.augmentations"), "")
    for option in typed:
        if among(option, idle) and any(
            among(name, [option]) or among(option, [name]) for name in differing
        ):
            raise UserError(
                f"--{option} has no effect on {command}, which scores {checkpoint} as it is.\n"
                "Drop it. For other weights, give --ckpt_path, or train with `brainalign fit`."
            )


def _check_protocol(setup: Setup) -> None:
    """A method's settings differ by protocol, so a preset made for this one must be used."""
    protocol, endings = setup.data.subject_choice.protocol, {"intra": "", "loso": "_loso"}
    # A file that extends a method and sets the protocol is the user's own method for it.
    extending = ConfigLayers(
        file for file in setup.layers.documents if file.extends and not file.is_method
    )
    for method in (file.path for file in setup.layers.methods[-1:]):
        chosen = "data.protocol" in dict(extending.values())
        if method and method in presets().values() and protocol in endings and not chosen:
            sibling = f"{method.stem.removesuffix('_loso')}{endings[protocol]}.yaml"
            if sibling != method.name and sibling in presets():
                raise UserError(
                    f"The protocol is {protocol}, and {method.name} has its authors' settings for "
                    f"another. Use --config {sibling}."
                )


def check_selection(setup: Setup) -> None:
    stopping, select_by = setup.made.early_stopping, setup.config.select_by
    trainer, callbacks = setup.config.trainer, as_list(setup.made.trainer.callbacks)
    figures = {"select_by": select_by, "early_stopping.monitor": stopping and stopping.monitor}
    too_rare = 0 <= (trainer.max_epochs or -1) < (trainer.check_val_every_n_epoch or 0)
    for option, figure in figures.items():
        if str(figure).startswith("val_") and not setup.data.has_validation:
            raise UserError(
                f"--{option} {figure} needs validation data. Add --data.val_fraction 0.05."
            )
        if str(figure).startswith("val_") and (too_rare or trainer.limit_val_batches == 0):
            raise UserError(
                f"--{option} {figure}: with these --trainer options, nothing is validated."
            )
    if stopping and any(other.state_key == stopping.callback().state_key for other in callbacks):
        raise UserError(
            f"--trainer.callbacks and --early_stopping both stop on {stopping.monitor}. "
            "Add --early_stopping null."
        )
    if select_by != "last_epoch" and trainer.enable_checkpointing is False:
        raise UserError(f"--select_by {select_by} needs --trainer.enable_checkpointing.")
    if select_by != "last_epoch" and any(
        isinstance(callback, StochasticWeightAveraging) for callback in callbacks
    ):
        raise UserError(
            f"--select_by {select_by} would test one epoch, and not StochasticWeightAveraging's "
            "average. Set it to last_epoch."
        )
