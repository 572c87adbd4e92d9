"""Checkpoints that describe themselves in plain values, and load without running code."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import Tensor

from brainalign._utils.files import atomic_file
from brainalign._utils.pickles import read_tensors
from brainalign._utils.seeds import global_state_borrowed
from brainalign.caveats import as_records
from brainalign.config.plugin_code import code_digests
from brainalign.data import BrainData
from brainalign.data.stages import Stage, norms_of
from brainalign.errors import UserError, reading
from brainalign.migrations.checkpoints import MIGRATIONS
from brainalign.registry import classes_in, from_recipe, mapped, to_recipe
from brainalign.spec import DataSpec
from brainalign.training.history import History

FORMAT_VERSION = 6
# Our entry in Lightning's checkpoint.
KEY = "brainalign"


def record_of(
    model: LightningModule, data: BrainData, history: History, started_from: str | None
) -> dict[str, Any]:
    """Make the entry in which a checkpoint describes its model and its training data."""
    prepared = data.prepared
    preprocessing = {
        who: responses.preprocessing.record() for who, responses in prepared.responses.items()
    }
    recipes = {"model": to_recipe(model), "data": to_recipe(data)}
    callbacks = map(type, model.trainer.callbacks)  # type: ignore[attr-defined]
    return {
        "format_version": FORMAT_VERSION,
        **recipes,
        "code": code_digests([*classes_in(recipes), *callbacks]),
        "started_from": started_from,
        "spec": asdict(prepared.spec),
        "model_channels": model.channels,
        "precision": model.trainer.precision,
        "simulated": data.simulated,
        "data_caveats": as_records(prepared.caveats),
        "preprocessing": preprocessing,
        "feature_norms": usual_norms(prepared.stages["train"]),
        "trained_on": {
            stage: digests for stage, digests in prepared.identities.items() if stage != "test"
        },
        **history.joined(History.of_training_on(data)).record(),
    }


def usual_norms(stage: Stage) -> dict[str, list[float]]:
    """Return the range of nearly all feature vectors' lengths, by view role."""
    return {
        role: np.quantile(norms_of(rows), [0.01, 0.99]).tolist()
        for role, rows in stage.features.items()
    }


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    checkpoint = read_tensors(Path(path), "a checkpoint")
    with reading(Path(path), "a checkpoint"):
        upgrade(checkpoint, path)
    return checkpoint


def upgrade(checkpoint: Any, name: object) -> None:
    """Bring what `torch.load` gave to the present format, in place."""
    record = checkpoint.get(KEY) if isinstance(checkpoint, dict) else None
    if not isinstance(record, dict):
        raise UserError(f"{name} is not a brainalign checkpoint.")
    while migrate := MIGRATIONS.get(record["format_version"]):
        migrate(record, checkpoint)
        record["format_version"] += 1
    if record["format_version"] != FORMAT_VERSION:
        raise UserError(
            f"{name} has checkpoint format {record['format_version']}, and this release reads "
            f"formats up to {FORMAT_VERSION}. Upgrade brainalign."
        )


def model_in(checkpoint: dict[str, Any], path: Path, **options: Any) -> Any:
    """Rebuild a checkpoint's model with its weights. `options` replace those in its recipe."""
    record = checkpoint[KEY]
    with reading(path, "a checkpoint"), global_state_borrowed():
        model = from_recipe(record["model"] | {"options": record["model"]["options"] | options})
        model.build_for(DataSpec(**record["spec"]), record["model_channels"])
        if record["precision"] == "64-true":
            model.double()
        model.on_load_checkpoint(checkpoint)
        try:
            model.load_state_dict(checkpoint["state_dict"])
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise UserError(
                f"The weights in {path} do not fit its model: {cause}\n"
                "If a plug-in's code has changed, restore it."
            ) from error
    return model.eval()


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    # Tensors that name a GPU would not load on a machine without one.
    on_host = with_tensors(checkpoint, Tensor.cpu)
    with atomic_file(path) as file:
        try:
            torch.save(on_host, file)
        except RuntimeError as error:
            # torch hides a full disk behind its own error.
            raise error.__context__ or error from None


def with_tensors(checkpoint: dict[str, Any], change: Callable[[Tensor], Tensor]) -> dict[str, Any]:
    """Copy a checkpoint with each tensor changed. Our record is fixed, so it is shared."""

    def walk(value: Any) -> Any:
        return change(value) if isinstance(value, Tensor) else mapped(walk, value)

    return {key: value if key == KEY else walk(value) for key, value in checkpoint.items()}


class SafeCheckpointIO(TorchCheckpointIO):
    """Writes atomically on any file system, and reads only tensors and plain values."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        """Write a checkpoint, by the function in `storage_options` if there is one."""
        (storage_options or write_checkpoint)(checkpoint, Path(path))

    def load_checkpoint(self, path: str | Path, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(path)
