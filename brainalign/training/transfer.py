"""Start a new run from other runs' models, also on other channels and another data set."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from brainalign.caveats import Caveat, from_records, without
from brainalign.data import BrainData
from brainalign.data.names import subject_label
from brainalign.errors import UserError, listing
from brainalign.front_layers import PerSubject
from brainalign.front_layers.montage import by_name
from brainalign.spec import Subject
from brainalign.training.checkpoint import KEY, read_checkpoint
from brainalign.training.compatibility import mismatch
from brainalign.training.history import History
from brainalign.training.loop import OPTIMISER_OPTIONS
from brainalign.training.method import Method

# The layers for subjects, channels and loss terms are fitted to the new run here.
_ADAPTED = ("model.terms", "data.subjects", "data.channels")
# These caveats are about one run's own data and lenders, so its borrowers do not inherit them.
_NOT_INHERITED = ("borrowed", "validated_on_lenders_images", "session_not_unseen")
_MONTAGE = "montage.weight"


def start_from(path: Path, model: Method, data: BrainData) -> str:
    """Build the model with a checkpoint's weights, and say which parts did not carry over."""
    checkpoint = read_checkpoint(path)
    record, spec = checkpoint[KEY], data.prepared.spec
    history = History.of(record)
    history.check_unseen(data, "test", path)
    channels = record["model_channels"] or record["spec"]["channels"]
    if not (shared := int(by_name(spec.channels, channels).sum())):
        raise UserError(
            f"--init_from: {path} was trained on {listing(channels)}, and these data have none of "
            "those channels. Rename them, or train without it."
        )
    model.set_up_for(data, None if tuple(channels) == spec.channels else channels)
    if changed := mismatch(record, model, data, (*OPTIMISER_OPTIONS, *_ADAPTED)):
        times, rate = record["spec"]["times"], record["spec"]["sfreq"]
        raise UserError(
            f"--init_from: {path} was trained with other settings (checkpoint -> now):\n{changed}\n"
            f"Use its method, with --data.window '[{times[0]:g}, {times[-1]:g}]' at {rate:g} Hz."
        )
    ours, theirs = model.state_dict(), checkpoint["state_dict"]
    if tuple(record["spec"]["subjects"]) != spec.subjects:
        theirs |= _means_over_subjects(model, theirs, len(record["spec"]["subjects"]))
    if _MONTAGE in ours:
        theirs[_MONTAGE] = _carried_over(
            theirs.get(_MONTAGE), ours[_MONTAGE], record, spec.channels
        )
    fresh = [name for name in ours if name not in theirs or ours[name].shape != theirs[name].shape]
    weights = {name: ours[name] if name in fresh else theirs[name] for name in ours}
    model.inherit(weights, replace(history, caveats=_caveats(record)))
    remark = f", apart from {listing(fresh)}" if fresh else ""
    if model.channels:
        remark += f". {shared} of its {len(channels)} channels are among these {spec.n_chans}"
    return remark


def borrow_from(paths: list[Path], model: Method, data: BrainData) -> None:
    """Have the model borrow from checkpoints, and take over all that those have met."""
    model.set_up_for(data)
    history = History()
    names: list[str] = []
    caveats: list[Caveat] = []
    for path in paths:
        checkpoint = read_checkpoint(path)
        met, lent = History.of(checkpoint[KEY]), model.borrow(path, checkpoint, data)
        met.check_unseen(data, "test", path)
        if lent:
            history, names = history.joined(met), names + lent
            of_data = from_records(checkpoint[KEY]["data_caveats"])
            caveats += [Caveat("in_lender", caveat=one) for one in of_data]
    if names:
        subjects = _named(history.trained_subjects)
        caveats.insert(0, Caveat("borrowed", lenders=listing(names, 12), subjects=subjects))
    caveats += without(history.caveats, *_NOT_INHERITED) + _overlaps(history, data)
    model.history = replace(history, caveats=list(dict.fromkeys(caveats)))


def _overlaps(history: History, data: BrainData) -> list[Caveat]:
    """Note what lenders have met of the data that this run holds out, short of a leak."""
    caveats, trained = [], history.trained_sessions_among(data, "train")
    if history.was_trained_on_any(data.prepared.stages["val"]):
        caveats.append(Caveat("validated_on_lenders_images"))
    tested = history.trained_sessions_among(data, "test")
    if sessions := {name for _, _, name in set(tested).difference(trained)}:
        caveats.append(Caveat("session_not_unseen", sessions=listing(sorted(sessions))))
    return caveats


def _means_over_subjects(model: Method, theirs: dict[str, Tensor], count: int) -> dict[str, Tensor]:
    """Start each new subject's layers from the mean of the earlier subjects' layers."""
    means: dict[str, Tensor] = {}
    for prefix, part in model.named_modules():
        for name in part.layer[0].state_dict() if isinstance(part, PerSubject) else ():
            each = torch.stack([theirs[f"{prefix}.layer.{n}.{name}"] for n in range(count)])
            mean = each.double().mean(0).to(each)
            means |= {f"{prefix}.layer.{n}.{name}": mean for n in range(len(part.layer))}
    return means


def _carried_over(
    learned: Tensor | None, start: Tensor, record: dict[str, Any], channels: tuple[str, ...]
) -> Tensor:
    """Fill a montage with the earlier run's columns for the channels of the same name."""
    if learned is None:
        return start
    known = by_name(channels, record["spec"]["channels"]).to(learned)
    return (learned @ known).where(known.any(0), start)


def _caveats(record: dict[str, Any]) -> list[Caveat]:
    """List the caveats of a run that starts from this record's weights."""
    earlier = [
        Caveat("in_pre_training", caveat=one) for one in from_records(record["data_caveats"])
    ]
    earlier += without(from_records(record["caveats"]), "pre_trained")
    return [Caveat("pre_trained", subjects=_named(record["trained_subjects"])), *earlier]


def _named(trained_subjects: list[tuple[str, Subject, str]]) -> str:
    """Name a `History`'s subjects, as in "sub-01, sub-02 of ThingsEEG2"."""
    by_data_set: dict[str, dict[str, None]] = {}
    for data_set, subject, _ in trained_subjects:
        by_data_set.setdefault(data_set, {})[subject_label(subject)] = None
    return " and ".join(f"{listing(labels, 12)} of {name}" for name, labels in by_data_set.items())
