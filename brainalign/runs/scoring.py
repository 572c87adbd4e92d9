"""Score a stored model. Every command that gives a figure gets it here."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor

from brainalign._utils.files import claimed
from brainalign._utils.seeds import global_state_borrowed
from brainalign.caveats import without
from brainalign.data import BrainData
from brainalign.data.identity import changed_parts
from brainalign.errors import UserError, listing
from brainalign.evaluation.metrics import FIGURES
from brainalign.evaluation.results import Result, bystanders_in, caveat_entries, caveats_in
from brainalign.registry import to_recipe
from brainalign.runs import option_checks
from brainalign.runs.folder import FORMAT_VERSION, RunFolder, checkpoint_at
from brainalign.runs.reopening import StoredRun
from brainalign.runs.setup import Setup, new_trainer
from brainalign.training.callbacks import LastCheckpoint
from brainalign.training.checkpoint import read_checkpoint
from brainalign.training.cluster import without_hpc_checkpoints
from brainalign.training.compatibility import caveats_of, check_fits
from brainalign.training.method import Method

_READ_DIFFERENTLY = (
    "An earlier release made this run. If its files are unchanged, this one reads them "
    "differently, as the changelog describes. Fit it again."
)


@dataclass(frozen=True)
class Evaluation:
    """A run's metrics as they come out today.

    Attributes:
        is_repeated: Whether the figures are the stored ones.
        remarks: Sentences on how the figures or the test data differ from the stored ones.
    """

    metrics: dict[str, Any]
    is_repeated: bool
    remarks: list[str]


@global_state_borrowed()
def evaluate(run: StoredRun, plugins: Any, accelerator: str) -> Evaluation:
    """Score a run again. One that was broken off after its training is finished by this."""
    folder = run.folder
    folder.check_started()
    if not (folder.finished or _training_over(folder)):
        raise UserError(f"{folder.path} has not finished. Repeat its `brainalign fit` command.")
    stored = folder.metrics() if folder.finished else None
    run.import_plugins(plugins)
    model, data = run.model(), run.data()
    trainer = new_trainer(
        [LightningEnvironment()],
        accelerator=accelerator,
        devices=1,
        precision=model.record["precision"],
        logger=False,
        enable_progress_bar=False,
    )
    data.prepare(trainer.strategy.root_device)
    is_earlier = folder.format_version < FORMAT_VERSION
    lacking = sorted(set(model.record["spec"]["channels"]) - set(data.prepared.spec.channels))
    if lacking and is_earlier:
        raise UserError(
            f"{folder.path} was trained on channels that are not read now: {listing(lacking)}.\n"
            f"{_READ_DIFFERENTLY}"
        )
    check_fits(model.record, model, data, run.checkpoint_file, "test")
    result, validation = score(trainer, model, data), validate(trainer, model, data)
    if stored is None:
        with claimed(folder.path, "RUN_DIR"):
            folder.finish(result, validation)
        return Evaluation(folder.metrics(), True, [])
    metrics = result.metrics() | (validation.as_validation() if validation else {})
    return _compared(stored, metrics, folder.metrics_file, is_earlier)


def _compared(
    stored: dict[str, Any], now: dict[str, Any], file: Path, is_earlier: bool
) -> Evaluation:
    remarks = []
    if changed := changed_parts(stored["data"]["test"], now["data"]["test"]):
        remarks.append(f"The test {listing(changed)} differ from those behind {file}.")
        remarks += [_READ_DIFFERENTLY] * is_earlier
    is_repeated = all(math.isclose(stored[name], now[name], abs_tol=1e-9) for name in FIGURES)
    if not is_repeated:
        remarks.append(
            f"This does not repeat {file}, which has top-1 {stored['top1']:.1%} and "
            f"MRR {stored['mrr']:.3f} on {stored['n_queries']:,} queries."
        )
        if not changed and stored["n_queries"] == now["n_queries"]:
            remarks.append(
                "The data are the same, so the weights or the code are not, unless another device "
                "has rounded a near tie the other way."
            )
    if not remarks:
        caveats = caveats_in(now) + without(caveats_in(stored), "drift", "p_value_unchecked")
        now = now | caveat_entries(list(dict.fromkeys(caveats)))
    return Evaluation(now, is_repeated, remarks)


def _training_over(folder: RunFolder) -> bool:
    last = folder.last_checkpoint
    return last.is_file() and LastCheckpoint.is_final(read_checkpoint(last))


def score_checkpoint(setup: Setup, command: Literal["validate", "test", "predict"]) -> Result:
    data, path = setup.data, _checkpoint(setup, command)
    if command == "validate" and not data.has_validation:
        raise UserError("There are no validation data. Train with --data.val_fraction 0.05.")
    option_checks.check_scoring(setup, command, path)
    trainer = setup.make_lone_trainer([], logger=setup.made.trainer.logger or False)
    run = StoredRun(path)
    model = run.model(calibration=to_recipe(setup.model.calibration))
    # Under another root, the same names may stand for other people.
    if str(data.root) == run.data_options["root"]:
        data.adopt(run.preprocessing)
    data.prepare(trainer.strategy.root_device)
    option_checks.check_data(data, setup.layers.typed)
    setup.model.set_up_for(data, model.channels)
    check_fits(run.record, setup.model, data, path, "val" if command == "validate" else "test")
    return score(trainer, model, data, command)


def _checkpoint(setup: Setup, command: str) -> Path:
    run_dir, named = setup.config.run_dir, setup.config.ckpt_path
    if not (run_dir or named):
        raise UserError(f"{command} needs trained weights. Give --ckpt_path, or a run's --run_dir.")
    if not named:
        (folder := RunFolder(run_dir)).check_started()
        return folder.tested_checkpoint
    path = checkpoint_at(named)
    if run_dir and command != "predict" and not path.is_relative_to(RunFolder(run_dir).path):
        raise UserError("--ckpt_path and --run_dir name different weights. Drop one.")
    return path


def score(
    trainer: Trainer,
    model: Method,
    data: BrainData,
    step: Literal["validate", "test", "predict"] = "test",
) -> Result:
    """Score a stage with the model's weights, which neither Trainer nor callbacks may change."""
    if trainer.precision != "64-true":
        model.float()
    # Callbacks that only serve training may be tied to the layers of the model that was trained.
    callbacks = [each for each in trainer.callbacks if _watches(each, step)]  # type: ignore[attr-defined]
    trainer.callbacks = [*callbacks, _SameWeights(model)]  # type: ignore[attr-defined]
    quiet = {"return_predictions" if step == "predict" else "verbose": False}
    with without_hpc_checkpoints():
        getattr(trainer, step)(model, datamodule=data, **quiet)
    return Result(
        model.scores,
        data,
        "val" if step == "validate" else "test",
        model.transductive and step != "validate",
        caveats_of(model.record, data),
        {key: model.record[key] for key in ("code", "started_from")},
        None
        if step == "validate"
        else score_bystanders(model.to(trainer.strategy.root_device).eval(), data),
    )


def score_bystanders(model: Method, data: BrainData) -> Tensor | None:
    """Score the training rows that were shown beside test trials against the test images."""
    prepared = data.prepared
    if not len(rows := bystanders_in(prepared)[0]):
        return None
    stage = prepared.stages["train"].of_rows(rows)
    gallery = model.embed_features(prepared.stages["test"].features)
    return model.score_queries(
        model.embed_stage(stage, prepared.spec), gallery, stage.repetitions
    ).float()


def validate(trainer: Trainer, model: Method, data: BrainData) -> Result | None:
    """Score all the validation rows, if there are any, without logging them as an epoch's."""
    prepared = data.prepared
    if len((stage := prepared.stages["val"]).images) < 2:
        return None
    model.to(trainer.strategy.root_device).eval()
    points, gallery = model.embed_stage(stage, prepared.spec), model.embed_features(stage.features)
    scores = model.score_queries(points, gallery, stage.repetitions)
    return Result(scores, data, "val", model_caveats=caveats_of(model.record, data))


def _watches(callback: Callback, step: str) -> bool:
    start = "on_validation_" if step == "validate" else f"on_{step}_"
    hooks = (name for name in vars(Callback) if name.startswith(start))
    return any(getattr(type(callback), hook) is not getattr(Callback, hook) for hook in hooks)


class _SameWeights(Callback):
    def __init__(self, model: LightningModule) -> None:
        self._weights = [tensor.clone() for tensor in model.state_dict().values()]

    def _check(self, _: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if batch_idx:
            return
        pairs = zip(pl_module.state_dict().values(), self._weights, strict=False)
        if not all(torch.equal(now, before.to(now)) for now, before in pairs):
            raise UserError(
                "--trainer.callbacks: one of them changes the weights for scoring, so the figure "
                "would not be the checkpoint's.\nHave it put its weights in when training ends."
            )

    on_validation_batch_start = on_predict_batch_start = on_test_batch_start = _check  # type: ignore[assignment]
