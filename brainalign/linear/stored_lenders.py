"""Take the maps in a stored encoding model as lenders, if they read features that a run has."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from brainalign.config.differences import differences
from brainalign.config.effects import feature_files
from brainalign.data import BrainData
from brainalign.data.copies import find_copies
from brainalign.data.names import subject_label
from brainalign.errors import UserError, reading
from brainalign.linear.lender import Findings, Lender, n_lent
from brainalign.registry import to_recipe, with_defaults
from brainalign.training.checkpoint import KEY
from brainalign.training.history import History

log = logging.getLogger(__name__)

# In nats. The choice of settings alone gives a fit of pure noise a few.
_LEAST_INFORMATION = 10.0
# Up to this share of the training images leaves the probabilities as they are.
_MOST_MET_THROUGH_LENDERS = 0.05


def lenders_in(
    checkpoint: dict[str, Any], path: Path, roles: tuple[str, ...], data: BrainData
) -> list[Lender]:
    """Return a lender for each subject's own map, or for the only map, on these roles' features."""
    record, state = checkpoint[KEY], checkpoint["state_dict"]
    if "maps.0.readout" not in state:
        raise UserError(
            f"--borrow_from: {path} holds a {record['model']['plugin']}. Only encoding models lend."
        )
    with reading(path, "a checkpoint"):
        their_roles = record["model"]["options"]["views"] or list(record["spec"]["views"])
        columns = _columns_among(roles, their_roles, checkpoint, path, data)
        n_maps = sum(name.endswith(".readout") for name in state)
        stored = record.get("findings") or [None] * n_maps
        findings = [found and Findings.from_record(found) for found in stored]
    history, train = History.of(record), data.prepared.stages["train"]
    if not any(findings) and (history.was_trained_on_any(train) or history.pictures_met(train)):
        raise UserError(
            f"--borrow_from: {path} was trained on some of these training images, and by an "
            "earlier release, which did not keep what borrowing then needs. Fit it again."
        )
    their_row_of = dict(find_copies(record.get("training_sketches", {}), train.sketches))
    has_borrowed = bool(record["started_from"])
    others_met = history.pictures_met(train) - their_row_of.keys() if has_borrowed else set()
    has_met_others = len(others_met) > _MOST_MET_THROUGH_LENDERS * len(train.images)
    n_features = sum(data.prepared.spec.views[role] for role in roles)
    name = path.parent.parent.name if path.parent.name == "checkpoints" else path.stem
    # The last of several maps is for strangers, and adds nothing to the others.
    subjects = record["spec"]["subjects"]
    names = [f"{name}/{subject_label(who)}" for who in subjects] if n_maps > 1 else [name]
    lenders = []
    for number, (name, found) in enumerate(zip(names, findings, strict=False)):
        if found and found.information < _LEAST_INFORMATION:
            log.info("%s lends nothing: it identified its own images no better than chance.", name)
            continue
        mean, weights, readout, offset = (
            state[f"maps.{number}.{part}"] for part in ("mean", "weights", "readout", "offset")
        )
        count = len(found.spreads) if found else n_lent(weights)
        shared: dict[int, int] = {}
        if found:
            found = replace(found, relevance=_placed(found.relevance, columns, n_features, 1))
            place_of = {row: place for place, row in enumerate(found.images)}
            shared = {ours: place_of[row] for ours, row in their_row_of.items() if row in place_of}
        mean, weights = (
            _placed(rows, columns, n_features, 0) for rows in (mean, weights[:, :count])
        )
        lenders.append(
            Lender(
                name,
                mean,
                weights,
                found,
                shared,
                has_met_others,
                readout[:, :count],
                offset[:count],
            )
        )
    return lenders


def _columns_among(
    roles: tuple[str, ...],
    their_roles: list[str],
    checkpoint: dict[str, Any],
    path: Path,
    data: BrainData,
) -> Tensor:
    """Find a lender's features (its features,) among those of `roles`, or say how they differ."""
    record, widths = checkpoint[KEY], data.prepared.spec.views
    if missing := [role for role in their_roles if role not in roles]:
        raise UserError(
            f"--borrow_from: {path} reads the view {missing[0]}, and this run has only "
            f"{', '.join(roles)}.\nGive it all of that model's --data.views."
        )
    features = data.prepared.stages["train"].features
    theirs = _described(
        their_roles,
        with_defaults(record["data"])["options"],
        record["spec"]["views"],
        checkpoint["state_dict"]["takes_root"].tolist(),
    )
    is_rectified = [bool(features[role].min() >= 0) for role in their_roles]
    ours = _described(their_roles, to_recipe(data)["options"], widths, is_rectified)
    if changed := differences(theirs, ours, feature_files()):
        raise UserError(
            f"--borrow_from: {path} reads other image features (that model -> now):\n{changed}\n"
            "Fit both with the same views and backbone."
        )
    by_role = torch.arange(sum(widths[role] for role in roles)).split([*map(widths.get, roles)])
    return torch.cat([by_role[roles.index(role)] for role in their_roles])


def _described(
    roles: list[str], options: dict[str, Any], widths: dict[str, int], is_rectified: list[bool]
) -> dict[str, Any]:
    """Collect all that decides what some roles' features mean."""
    views = {role: options["views"][role] for role in roles}
    return {
        "data": {"views": views, "backbone": options["backbone"]},
        "width": {role: widths[role] for role in roles},
        "never negative": dict(zip(roles, is_rectified, strict=True)),
    }


def _placed(rows: Tensor, columns: Tensor, n_features: int, rest: float) -> Tensor:
    """Spread rows (lender's features, ...) over all the features, with `rest` for the others."""
    if torch.equal(columns, torch.arange(n_features)):
        return rows.contiguous()
    return rows.new_full((n_features, *rows.shape[1:]), rest).index_copy_(0, columns, rows)
