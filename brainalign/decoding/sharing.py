"""Files to hand to others: a trained model, and image features."""

import zipfile
from dataclasses import asdict
from pathlib import Path

import numpy as np

from brainalign._utils.files import absolute, atomic_file
from brainalign.config.differences import among
from brainalign.config.effects import Effect
from brainalign.data.features import Computation
from brainalign.data.module import PLACES
from brainalign.data.ready_features import PIXEL_SKETCHES
from brainalign.decoding.candidates import ImageFiles
from brainalign.errors import UserError
from brainalign.registry import to_recipe
from brainalign.runs.reopening import StoredRun
from brainalign.runs.setup import Setup
from brainalign.training.checkpoint import KEY, read_checkpoint, write_checkpoint
from brainalign.vision.images import images_under
from brainalign.vision.text import picture_parts

_FOR_RESUMING = ("optimizer_states", "lr_schedulers", "loops", "callbacks")
_EXPORT_SUFFIXES = ("", ".pt", ".pth", ".ckpt", ".bin", ".brainalign", ".model")


def export(run: str | Path, output: str | Path) -> Path:
    """Write a checkpoint without what only resuming needs, and without the places of its data."""
    stored, output = StoredRun(run), absolute(output)
    if output.exists() and not _is_export(output):
        raise UserError(f"--output: {output} exists, and is not an export.")
    if output.suffix.lower() not in _EXPORT_SUFFIXES:
        raise UserError(
            f"--output: an export is a PyTorch checkpoint, and not a {output.suffix} file.\n"
            f"Name it {output.with_suffix('.pt').name}."
        )
    if stored.folder.started:
        stored.folder.check_finished()
    checkpoint, options = stored.checkpoint, stored.data_options
    if probabilities := stored.probabilities():
        checkpoint[KEY]["probabilities"] = {who: asdict(own) for who, own in probabilities.items()}
    options |= {place: options.get(place) and Path(options[place]).name for place in PLACES}
    write_checkpoint(
        {key: checkpoint[key] for key in checkpoint if key not in _FOR_RESUMING}, output
    )
    return output


def _is_export(path: Path) -> bool:
    try:
        return read_checkpoint(path).keys().isdisjoint(_FOR_RESUMING)
    except UserError:
        return False


def write_features(setup: Setup, images: Path, output: Path) -> Path:
    """Write an array (images, width) for each plain part of each view, and the ids as `images`."""
    effective = setup.options_with(Effect.FEATURES)
    for option in (name for name in setup.layers.typed if not among(name, effective)):
        raise UserError(f"--{option} has no effect on image features. Drop it.")
    if output.suffix != ".npz":
        raise UserError(f"--output: {output} must end in .npz.")
    if output.exists() and not (
        zipfile.is_zipfile(output) and zipfile.Path(output, "made_by.npy").exists()
    ):
        raise UserError(f"--output: {output} exists, and is not from `brainalign features`.")
    data = setup.data
    parts = [part for view in data.views.values() for part in view.parts()]
    views = {part.name: part for part in parts}
    for part in (part for part in parts if to_recipe(part) != to_recipe(views[part.name])):
        raise UserError(f"--data.views: two are named {part.name}. Give their class a `name`.")
    device = setup.make_lone_trainer([], logger=False).strategy.root_device
    files = ImageFiles(
        images_under(images), views, Computation(data.backbone, data.cache_dir, device)
    )
    pieces = list(files.pieces())
    arrays = {name: np.concatenate([piece[name] for piece in pieces]) for name in views}
    if any(map(picture_parts, parts)):
        arrays[PIXEL_SKETCHES] = files.pixel_sketches()
    with atomic_file(output) as file:
        np.savez(file, images=files.ids, made_by=data.backbone.name, **arrays)  # type: ignore[arg-type]
    return output
