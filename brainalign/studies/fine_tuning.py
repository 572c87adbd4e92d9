"""Calibration curves: accuracy with shares of a new recording, with and without a head start."""

from collections.abc import Iterable
from copy import deepcopy
from numbers import Real
from typing import Any

from brainalign.config.files import presets
from brainalign.config.grid import Variant, variants
from brainalign.config.layers import ConfigLayers
from brainalign.errors import UserError
from brainalign.runs.setup import Setup

AXES = ("start", "share")
# What a curve starts from. A study trains the first two itself, and those give the point at 0.
FROM_OTHER_SUBJECTS, FROM_OTHER_SESSIONS = "other subjects", "other sessions"
FROM_EARLIER_RUNS, SCRATCH = "earlier runs", "scratch"


def checked_shares(shares: Any) -> list[float] | None:
    if shares is None:
        return None
    numbers = list(shares) if isinstance(shares, Iterable) else []
    if not numbers or not all(
        isinstance(share, Real) and 0 < float(share) <= 1 for share in numbers
    ):
        raise UserError(
            f"--fine_tune takes shares above 0 and up to 1, as in '[0.1, 1]', not {shares}."
        )
    return sorted(set(map(float, numbers)))


def head_start_of(setups: list[Setup]) -> str:
    """Name what the curves of a study's variants start from."""
    first, *others = dict.fromkeys(map(_head_start, setups))
    if others:
        raise UserError(
            f"With --fine_tune, one variant would start from {first} and another from {others[0]}."
            " Make two studies."
        )
    return first


def _head_start(setup: Setup) -> str:
    data, config = setup.data, setup.config
    choice, split = data.subject_choice, data.split_options
    if not (setup.model.takes_steps or setup.model.borrows):
        raise UserError(f"--fine_tune: {type(setup.model).__name__} cannot build on another model.")
    if choice.leaves_out:
        return FROM_OTHER_SUBJECTS
    if choice.protocol == "intra" and split.tests_another_day:
        if split.allow_seen_images:
            raise UserError(
                "--fine_tune trains on a part of the test sessions, and --data.allow_seen_images "
                "tests on all of them. Drop one."
            )
        return FROM_OTHER_SESSIONS
    if choice.protocol == "intra" and (config.init_from or config.borrow_from):
        if split.train_fraction < 1:
            raise UserError("--fine_tune sets --data.train_fraction itself. Drop that.")
        return FROM_EARLIER_RUNS
    raise UserError(
        "--fine_tune needs something to start from: other subjects (--protocol loso), other "
        "sessions (--data.test_sessions), or earlier runs (--borrow_from or --init_from)."
    )


def stages_of(variant: Variant, plan: dict[str, Any]) -> list[Variant]:
    """List a curve's points: none of the new data, and then each start with each share."""
    if not (shares := plan["fine_tune"]):
        return [variant]
    for axis in variant.labels.keys() & {*AXES, "minutes"}:
        raise UserError(f"grid: with --fine_tune, {axis} cannot name an axis.")
    head_start, stages = plan["head_start"], []
    if head_start != FROM_EARLIER_RUNS:
        stages.append(
            Variant(variant.labels | {"start": head_start, "share": "0"}, variant.options)
        )
    for start in head_start, SCRATCH:
        for share in shares:
            options = [*variant.options, ("start", start), ("data.train_fraction", share)]
            stages.append(
                Variant(variant.labels | {"start": start, "share": f"{share:g}"}, options)
            )
    return stages


def all_variants(plan: dict[str, Any]) -> list[Variant]:
    return [stage for variant in variants(plan["grid"]) for stage in stages_of(variant, plan)]


def on_own_data(given: Setup, stage: Variant, head_start: str) -> Setup:
    """Set the given method up for one point of a curve, on a share of the new recording."""
    config = deepcopy(given.as_plain)
    data = config["data"]["init_args"]
    data["train_fraction"] = dict(stage.options)["data.train_fraction"]
    if head_start == FROM_OTHER_SESSIONS:
        data["train_sessions"] = list(data["test_sessions"])
    if head_start == FROM_OTHER_SUBJECTS:
        pairs = zip(data["augmentations"] or [], given.data.augmentations, strict=True)
        alone = [listed for listed, made in pairs if not made.needs_groups]
        data |= {"protocol": "intra", "augmentations": alone or None}
    if head_start != FROM_EARLIER_RUNS:
        # Validation was for the pre-training. Of the new recording, every minute counts.
        data["val_fraction"] = 0.0
        config |= {"select_by": "last_epoch", "init_from": None}
        if (stopping := config["early_stopping"]) and stopping["monitor"] != "train_loss":
            config["early_stopping"] = None
    if stage.labels["start"] == SCRATCH:
        config |= {"init_from": None, "borrow_from": None}
        config["model"]["init_args"] |= _within_subject_rate(given.layers)
    return Setup(ConfigLayers([config]), "study")


def _within_subject_rate(layers: ConfigLayers) -> dict[str, float]:
    """Take the within-subject preset's rate, since the other would be unfair to a fresh start."""
    added = ConfigLayers(item for item in layers.items if item not in layers.methods)
    method = layers.methods[-1].path if layers.methods else None
    if (
        not method
        or method not in presets().values()
        or "model.learning_rate" in dict(added.values())
    ):
        return {}
    sibling = method.name.replace("_loso", "")
    rate = sibling in presets() and dict(ConfigLayers([sibling]).values()).get(
        "model.learning_rate"
    )
    return {"learning_rate": rate} if rate else {}
