"""Calibration curves: a left-out subject's model, trained further on shares of their data."""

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
PRE_TRAINED, SCRATCH = "other subjects", "scratch"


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


def stages_of(variant: Variant, shares: list[float] | None) -> list[Variant]:
    """List a curve's points: none of the subject's data, and then each start with each share."""
    if not shares:
        return [variant]
    for axis in variant.labels.keys() & {*AXES, "minutes"}:
        raise UserError(f"grid: with --fine_tune, {axis} cannot name an axis.")
    stages = [Variant(variant.labels | {"start": PRE_TRAINED, "share": "0"}, variant.options)]
    for start in PRE_TRAINED, SCRATCH:
        for share in shares:
            options = [*variant.options, ("start", start), ("data.train_fraction", share)]
            stages.append(
                Variant(variant.labels | {"start": start, "share": f"{share:g}"}, options)
            )
    return stages


def all_variants(plan: dict[str, Any]) -> list[Variant]:
    return [
        stage
        for variant in variants(plan["grid"])
        for stage in stages_of(variant, plan["fine_tune"])
    ]


def on_own_data(pre_training: Setup, stage: Variant) -> Setup:
    """Set the same method up within subject. Nothing is held out, so every minute counts."""
    if not pre_training.data.subject_choice.leaves_out or not pre_training.model.takes_steps:
        raise UserError(
            "--fine_tune needs a method that trains step by step, with one subject left out."
        )
    config, layers = deepcopy(pre_training.as_plain), pre_training.layers
    alone = [
        listed
        for listed, made in zip(
            config["data"]["init_args"]["augmentations"] or [],
            pre_training.data.augmentations,
            strict=True,
        )
        if not made.needs_groups
    ]
    config["data"]["init_args"] |= {
        **{"protocol": "intra", "val_fraction": 0.0, "augmentations": alone or None},
        "train_fraction": stage.options[-1][1],
    }
    config |= {"select_by": "last_epoch", "init_from": None}
    if (stopping := config["early_stopping"]) and stopping["monitor"] != "train_loss":
        config["early_stopping"] = None
    if stage.labels["start"] == SCRATCH:
        config["model"]["init_args"] |= _within_subject_rate(layers)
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
