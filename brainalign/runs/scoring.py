"""Score a stored model. Every command that gives a figure gets it here."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from brainalign._utils.files import claimed
from brainalign.config.plugin_files import import_trusted
from brainalign.data import BrainData
from brainalign.data.stages import changed_parts
from brainalign.errors import UserError, listing
from brainalign.evaluation.metrics import FIGURES
from brainalign.evaluation.results import Result
from brainalign.runs import option_checks
from brainalign.runs.folder import RunFolder, checkpoint_at
from brainalign.runs.reopening import check_places, data_in, preprocessing_in
from brainalign.runs.setup import Setup, new_trainer
from brainalign.training.callbacks import LastCheckpoint
from brainalign.training.checkpoint import read_checkpoint
from brainalign.training.cluster import without_hpc_checkpoints
from brainalign.training.compatibility import caveats_of, check_fits
from brainalign.training.method import Method, load_model

_MOST_VALIDATION_ROWS = 2000


def evaluate(
    folder: RunFolder, plugins: Any, accelerator: str, moved: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The metrics, and sentences on how they differ from the stored ones, if they do."""
    check_places(moved)
    folder.check_started()
    if not (folder.finished or _training_over(folder)):
        raise UserError(f"{folder.path} has not finished. Repeat its `brainalign fit` command.")
    stored = folder.metrics() if folder.finished else None
    import_trusted(plugins, folder.plugins())

    model = load_model(path := folder.tested_checkpoint)
    data = data_in(model.record, folder.places(moved))
    trainer = new_trainer(
        [LightningEnvironment()],
        accelerator=accelerator,
        devices=1,
        precision=model.record["precision"],
        logger=False,
        enable_progress_bar=False,
    )
    data.prepare(trainer.strategy.root_device)
    check_fits(model.record, model, data, path, "test")
    result = score(trainer, model, data)
    metrics = result.metrics()
    if stored is None:
        with claimed(folder.path, "RUN_DIR"):
            folder.finish(result, validation_scores(model, data, trainer))
        return folder.metrics(), []
    remarks = _differences(stored, metrics, folder)
    if not remarks:
        metrics["caveats"] = list(dict.fromkeys(metrics["caveats"] + stored["caveats"]))
    return metrics, remarks


def _differences(stored: dict[str, Any], now: dict[str, Any], folder: RunFolder) -> list[str]:
    remarks = []
    if changed := changed_parts(stored["data"]["test"], now["data"]["test"]):
        remarks.append(
            f"The test {listing(changed)} differ from those behind {folder.metrics_file}."
        )
    if not all(math.isclose(stored[name], now[name], abs_tol=1e-9) for name in FIGURES):
        remarks.append(
            f"This does not repeat {folder.metrics_file}, which has top-1 {stored['top1']:.1%} and "
            f"MRR {stored['mrr']:.3f} on {stored['n_queries']:,} queries."
        )
        if not changed and stored["n_queries"] == now["n_queries"]:
            remarks.append(
                "The data are the same, so the weights or the code are not, unless another device "
                "has rounded a near tie the other way."
            )
    return remarks


def _training_over(folder: RunFolder) -> bool:
    last = folder.last_checkpoint
    return last.is_file() and LastCheckpoint.is_final(read_checkpoint(last))


def score_checkpoint(setup: Setup, command: Literal["validate", "test", "predict"]) -> Result:
    data, path = setup.data, _checkpoint(setup, command)
    if command == "validate" and not data.val_fraction:
        raise UserError("There are no validation data. Train with --data.val_fraction 0.05.")
    option_checks.check_scoring(setup, command, path)
    trainer = setup.make_lone_trainer([], logger=setup.made.trainer.logger or False)
    model = load_model(path)
    # Under another root, the same names may stand for other people.
    if str(data.root) == model.record["data"]["options"]["root"]:
        data.fitted = preprocessing_in(model.record)
    data.prepare(trainer.strategy.root_device)
    option_checks.check_data(data, setup.layers.typed)
    setup.model.channels = model.channels
    setup.model.set_up_for(data)
    check_fits(model.record, setup.model, data, path, "val" if command == "validate" else "test")
    model.calibration = setup.model.calibration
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
    """The Trainer loads no weights of its own choice, and no callback may put others in."""
    if trainer.precision != "64-true":
        model.float()
    # Those that only serve training may be tied to the layers of the model that was trained.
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
    )


@torch.no_grad()
def validation_scores(model: Method, data: BrainData, trainer: Trainer) -> dict[str, Any]:
    """Of evenly spaced validation rows, as in `scores.npz`, for probabilities and ensembles."""
    prepared = data.prepare()
    if len((stage := prepared.stages["val"]).images) < 2:
        return {}
    step = -(-len(stage) // _MOST_VALIDATION_ROWS)
    places = [(block, row) for block in stage.blocks for row in block.rows][::step]
    signals = torch.from_numpy(np.stack([block.signals[row] for block, row in places]))
    subjects, gallery = stage.subjects[::step], np.array(stage.images)
    model.to(trainer.strategy.root_device).eval()
    points = model.embed_responses(
        signals, torch.tensor([*map(prepared.spec.subject_index, subjects)])
    )
    images = model.embed_gallery(
        {role: model.as_input(rows) for role, rows in stage.features.items()}
    )
    trained = [prepared.responses[subject].rows["train"] for subject in prepared.spec.subjects]
    return {
        "scores": model.score(points, images).float().cpu().numpy(),
        "queries": gallery[stage.targets[::step]],
        "gallery": gallery,
        "subjects": np.array(subjects),
        "repetitions": sum(rows.n_trials for rows in trained)
        / sum(len(rows.images) for rows in trained),
    }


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
