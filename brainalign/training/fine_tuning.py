"""Start a run from another's weights."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from brainalign.data import BrainData
from brainalign.data.names import subject_label
from brainalign.errors import UserError, listing
from brainalign.training.checkpoint import KEY, read_checkpoint
from brainalign.training.compatibility import mismatch
from brainalign.training.history import History
from brainalign.training.method import Method
from brainalign.training.optimizers import OPTIMISER_OPTIONS

_PRE_TRAINED = "Training started from weights that had been trained on"


def start_from(path: Path, model: Method, data: BrainData) -> list[str]:
    """Load the weights into a built model. Returns the names of those that were left as they are.

    Those are weights whose shape follows the number of subjects, such as ATM's subject tokens.
    """
    checkpoint = read_checkpoint(path)
    record = checkpoint[KEY]
    if changed := mismatch(record, model, data, ignored=(*OPTIMISER_OPTIONS, "data.subjects")):
        raise UserError(
            f"--init_from: {path} was trained with other settings (checkpoint -> now):\n{changed}\n"
            "Use its method, channels, window and rate."
        )
    history = History.of(record)
    history.check_unseen(data, "test", path)
    ours, theirs = model.state_dict(), checkpoint["state_dict"]
    fresh = [name for name in ours if name not in theirs or ours[name].shape != theirs[name].shape]
    model.load_state_dict({name: ours[name] if name in fresh else theirs[name] for name in ours})
    model.history = replace(history, caveats=_caveats(record))
    return fresh


def _caveats(record: dict[str, Any]) -> list[str]:
    """Those of a run that starts from this record's weights."""
    by_data_set: dict[str, dict[str, None]] = {}
    for data_set, subject, _ in record["trained_subjects"]:
        by_data_set.setdefault(data_set, {})[subject_label(subject)] = None
    who = " and ".join(f"{listing(labels, 12)} of {name}" for name, labels in by_data_set.items())
    earlier = [f"In pre-training: {caveat}" for caveat in record["data_caveats"]]
    earlier += [caveat for caveat in record["caveats"] if not caveat.startswith(_PRE_TRAINED)]
    return [f"{_PRE_TRAINED} {who}.", *earlier]
