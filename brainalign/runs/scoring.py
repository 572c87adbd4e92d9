"""Score a checkpoint's model. Every command that gives a figure gets it here."""

from typing import Any, Literal

import torch
from lightning import Callback, LightningModule, Trainer

from brainalign.data import BrainData
from brainalign.errors import UserError
from brainalign.evaluation.results import Result
from brainalign.training.cluster import without_hpc_checkpoints
from brainalign.training.compatibility import caveats_of
from brainalign.training.method import Method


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


def _watches(callback: Callback, step: str) -> bool:
    start = "on_validation_" if step == "validate" else f"on_{step}_"
    hooks = (name for name in vars(Callback) if name.startswith(start))
    return any(getattr(type(callback), hook) is not getattr(Callback, hook) for hook in hooks)


class _SameWeights(Callback):
    def __init__(self, model: LightningModule) -> None:
        self._weights = [tensor.clone() for tensor in model.state_dict().values()]

    def on_test_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if batch_idx:
            return
        pairs = zip(pl_module.state_dict().values(), self._weights, strict=False)
        if not all(torch.equal(now, before.to(now)) for now, before in pairs):
            raise UserError(
                "--trainer.callbacks: one of them changes the weights for scoring, so the figure "
                "would not be the checkpoint's.\nHave it put its weights in when training ends."
            )

    on_validation_batch_start = on_predict_batch_start = on_test_batch_start
