"""Take a checkpoint's weights only if they fit the model and the data, and with their caveats."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from brainalign._utils.networks import evaluating
from brainalign.caveats import Caveat, from_records
from brainalign.config.differences import differences
from brainalign.config.effects import Effect, feature_files, options_with
from brainalign.config.plugin_code import changed_code, code_digests
from brainalign.data import BrainData
from brainalign.data.identity import StageName, changed_data, changed_parts
from brainalign.data.preprocessing.treatment import Treatment
from brainalign.data.stages import norms_of
from brainalign.errors import UserError, listing
from brainalign.registry import classes_in, to_recipe, with_defaults
from brainalign.spec import DataSpec
from brainalign.training.checkpoint import usual_norms
from brainalign.training.history import History
from brainalign.training.loop import OPTIMISER_OPTIONS
from brainalign.training.method import Method

# How far the typical feature vector may be longer or shorter than nearly all those in training.
_NORM_MARGIN = 1.25


def mismatch(
    record: dict[str, Any], model: Method, data: BrainData, ignored: Collection[str]
) -> str:
    """List how the model and its input differ from those in a checkpoint's record."""
    now = {"model": to_recipe(model), "spec": asdict(data.prepared.spec), "data": to_recipe(data)}
    stored, current = (
        {
            "model": side["model"],
            "data": side["spec"]
            | {key: side["data"]["options"][key] for key in ("views", "backbone")},
        }
        for side in (record, now)
    )
    # Weights that still give the training features have only moved.
    moved = "features" not in changed_parts(
        record["trained_on"]["train"], data.prepared.identities["train"]
    )
    ignored = [*ignored, *options_with(Effect.TESTING, type(model), "model.")]
    if moved:
        ignored += feature_files()
    if _are_alike(record["spec"]["times"], data.prepared.spec):
        ignored += ["data.times", "data.sfreq"]
    return differences(with_defaults(stored), current, ignored)


def _are_alike(times: Sequence[float], spec: DataSpec) -> bool:
    """Tell whether times agree within a quarter of a sample, as resampling may leave them."""
    is_as_long = len(times) == spec.n_times > 1
    return is_as_long and np.allclose(times, spec.times, rtol=0, atol=0.25 / spec.sfreq)


def check_fits(
    record: dict[str, Any], model: Method, data: BrainData, path: Path, stage: StageName
) -> None:
    """Refuse weights that were trained for another model or input, or on what is to be scored."""
    # A restored optimiser would silently keep its own settings.
    changed = mismatch(record, model, data, () if stage == "train" else OPTIMISER_OPTIONS)
    if changed := changed or _other_treatment(record, data):
        raise UserError(
            f"{path} was trained with other settings (checkpoint -> now):\n{changed}\n"
            "Use its run's config.yaml. To score other subjects, set --data.test_subjects."
        )
    if stage == "train" and (parts := changed_data(record["trained_on"], data.prepared.identities)):
        raise UserError(
            f"Since {path} was written, {listing(parts)}.\nRestore them, or start a new run."
        )
    scored: StageName = "val" if stage == "val" else "test"
    # With other training data, the very trials that are tested might have been trained on.
    is_own = not changed_parts(record["trained_on"]["train"], data.prepared.identities["train"])
    if not (data.split_options.allow_seen_images and is_own and scored == "test"):
        History.of(record).check_unseen(data, scored, path)
    if data.features or record["data"]["options"]["features"]:
        features = data.prepared.stages[scored].features
        check_scale(record["feature_norms"], features, model, data.features or data.root)


def check_test_scale(model: Method, data: BrainData) -> None:
    """Refuse ready test features of another scale than the training features."""
    if data.features:
        stages = data.prepared.stages
        check_scale(usual_norms(stages["train"]), stages["test"].features, model, data.features)


def check_scale(
    norms: Mapping[str, list[float]],
    features: Mapping[str, np.ndarray],
    model: Method,
    where: object,
) -> None:
    """Refuse features (images, ...) whose lengths are not within `norms`, if the model minds."""
    for role in filter(norms.__contains__, model.view_roles):
        (low, high), typical = norms[role], float(np.median(norms_of(features[role])))
        fits = low / _NORM_MARGIN <= typical <= high * _NORM_MARGIN
        if not fits and _depends_on_scale(model, features, role):
            raise UserError(
                f"{where}: the {role} features to be scored have a norm of {typical:.3g}, and "
                f"those in training {low:.3g} to {high:.3g}.\n"
                "Make them in the same way: by the same backbone, and normalised alike."
            )


def caveats_of(record: dict[str, Any], data: BrainData) -> list[Caveat]:
    """List what a reader must know of these weights on these data, beyond the data's caveats."""
    history, prepared = History.of(record), data.prepared
    caveats = [
        Caveat("in_training", caveat=caveat)
        for caveat in from_records(record["data_caveats"])
        if caveat not in prepared.caveats
    ]
    if record["simulated"] and not data.simulated:
        caveats.append(Caveat("trained_on_simulated"))
    caveats += history.caveats + code_caveats(record)
    if known := history.known_subjects(data):
        caveats.append(Caveat("subject_not_unseen", subjects=known))
    changed = changed_parts(record["trained_on"]["train"], prepared.identities["train"])
    if "features" in changed and "images" not in changed:
        caveats.append(Caveat("features_changed"))
    return caveats


def code_caveats(record: dict[str, Any]) -> list[Caveat]:
    now = code_digests(classes_in([record["model"], record["data"]]))
    return [Caveat("code_changed", plugin=name) for name in changed_code(record["code"], now)]


def _other_treatment(record: dict[str, Any], data: BrainData) -> str:
    """List the preprocessing steps that differ both as options and in what they do to the files.

    One setting may mean other steps for other files, and other settings the same steps.
    """
    trained = [Treatment.from_record(steps) for steps in record["preprocessing"].values()]
    applied = [responses.treatment for responses in data.prepared.responses.values()]
    stored_options, options = with_defaults(record["data"])["options"], to_recipe(data)["options"]
    then, now = {}, {}
    for step in Treatment.binding_steps():
        known = [getattr(treatment, step) for treatment in trained]
        is_other = any(getattr(treatment, step) not in known for treatment in applied)
        if is_other and stored_options.get(step) != options.get(step):
            then[step], now[step] = known[0], options.get(step)
    return differences({"data": then}, {"data": now})


@torch.no_grad()
def _depends_on_scale(model: Method, features: Mapping[str, np.ndarray], role: str) -> bool:
    some = {name: model.as_input(rows[:8]) for name, rows in features.items()}
    with evaluating(model):
        points = [model.embed_gallery(some | {role: factor * some[role]}) for factor in (1, 2)]
    return not torch.allclose(points[0], points[1], rtol=1e-4, atol=1e-6)
