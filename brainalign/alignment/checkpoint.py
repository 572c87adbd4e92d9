"""Checkpoints that describe themselves in plain values, and load without running code."""

from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import Tensor

from brainalign.data import BrainData
from brainalign.data.splits import check_disjoint
from brainalign.data.stages import StageName
from brainalign.data.whitening import Whitening
from brainalign.differences import differences
from brainalign.errors import UserError, reading
from brainalign.files import atomic_file
from brainalign.pickles import read_tensors
from brainalign.registry import from_recipe, to_recipe, with_defaults
from brainalign.spec import DataSpec

if TYPE_CHECKING:
    from brainalign.alignment.base import Alignment

FORMAT_VERSION = 2
# Our entry in Lightning's checkpoint.
KEY = "brainalign"
OPTIMISER_OPTIONS = ("learning_rate", "weight_decay", "betas", "schedule", "warmup_epochs")


def record_of(model: "Alignment", data: BrainData) -> dict[str, Any]:
    """What a checkpoint says about its model and the data it was trained on."""
    prepared = data.prepare()
    preprocessing = {
        subject: asdict(own.treatment)
        | {"sessions": {name: _as_tensors(each) for name, each in own.whitening.items()}}
        for subject, own in prepared.responses.items()
    }
    return {
        "format_version": FORMAT_VERSION,
        "model": to_recipe(model),
        "spec": asdict(prepared.spec),
        "precision": model.trainer.precision,
        "data": to_recipe(data),
        "simulated": data.simulated,
        "preprocessing": preprocessing,
        "trained_on": data.identity("train"),
        "trained_concepts": sorted({*prepared.stages["train"].concepts, *model.inherited_concepts}),
    }


def _as_tensors(whitening: Whitening) -> dict[str, Any]:
    return {
        "channels": whitening.channels,
        "matrix": torch.tensor(whitening.matrix, dtype=torch.float64),
        "offset": torch.tensor(whitening.offset, dtype=torch.float64),
    }


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    checkpoint = read_tensors(Path(path), "a checkpoint")
    record = checkpoint.get(KEY) if isinstance(checkpoint, dict) else None
    if not isinstance(record, dict):
        raise UserError(f"{path} is not a brainalign checkpoint.")
    if record.get("format_version") == 1:
        with reading(Path(path), "a checkpoint"):
            record.update(format_version=2, spec=record["spec"] | {"stacks": {}})
    if record.get("format_version") != FORMAT_VERSION:
        raise UserError(
            f"{path} has checkpoint format {record.get('format_version')}, and this release reads "
            f"formats up to {FORMAT_VERSION}. Upgrade brainalign."
        )
    return checkpoint


def load_model(path: str | Path) -> "Alignment":
    """The trained model in a checkpoint, on the CPU and ready to evaluate. It needs no data."""
    return model_in(read_checkpoint(path), Path(path))


def model_in(checkpoint: dict[str, Any], path: Path) -> "Alignment":
    with reading(path, "a checkpoint"), torch.random.fork_rng(devices=[]):
        model = from_recipe(checkpoint[KEY]["model"])
        model.build(DataSpec(**checkpoint[KEY]["spec"]))
        if checkpoint[KEY]["precision"] == "64-true":
            model.double()
        model.load_state_dict(checkpoint["state_dict"])
    return model.eval()


def mismatch(
    record: dict[str, Any], model: "Alignment", data: BrainData, ignored: Collection[str]
) -> str:
    """How the model and its input differ from those in a checkpoint's record."""
    now = {"model": to_recipe(model), "spec": asdict(data.prepare().spec), "data": to_recipe(data)}
    stored, current = (
        {
            "model": own["model"],
            "data": own["spec"]
            | {key: own["data"]["options"][key] for key in ("views", "backbone")},
        }
        for own in (record, now)
    )
    return differences(with_defaults(stored), current, (*ignored, "calibration"))


def check_fits(
    record: dict[str, Any], model: "Alignment", data: BrainData, path: Path, stage: StageName
) -> None:
    """Refuse weights that were trained for another model or input, or on the concepts to score."""
    # A restored optimiser would silently keep its own settings.
    if changed := mismatch(record, model, data, () if stage == "train" else OPTIMISER_OPTIONS):
        raise UserError(
            f"{path} was trained with other settings (checkpoint -> now):\n{changed}\n"
            "Use its run's config.yaml. To score other subjects, set --data.test_subjects."
        )
    if stage == "train" and record["trained_on"] != data.identity("train"):
        raise UserError(
            f"The training data have changed since {path} was written.\n"
            "Restore them, or start a new run."
        )
    scored = data.prepare().stages["val" if stage == "val" else "test"].concepts
    check_disjoint(record["trained_concepts"], scored, "concepts", path)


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
    """A copy with each tensor changed. Our record is shared, since it is fixed and on the host."""

    def walk(value: Any) -> Any:
        if isinstance(value, Tensor):
            return change(value)
        if isinstance(value, dict):
            return {key: walk(item) for key, item in value.items()}
        return [walk(item) for item in value] if isinstance(value, list) else value

    return {key: value if key == KEY else walk(value) for key, value in checkpoint.items()}


class SafeCheckpointIO(TorchCheckpointIO):
    """Writes atomically on any file system, and reads only tensors and plain values."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        """`storage_options` may be a function that takes the place of `write_checkpoint`."""
        (storage_options or write_checkpoint)(checkpoint, Path(path))

    def load_checkpoint(self, path: str | Path, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(path)
