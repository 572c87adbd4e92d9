"""Start a run from another's weights."""

from pathlib import Path

from brainalign.alignment.base import Alignment
from brainalign.alignment.checkpoint import KEY, OPTIMISER_OPTIONS, mismatch, read_checkpoint
from brainalign.data import BrainData
from brainalign.data.splits import check_disjoint
from brainalign.errors import UserError


def start_from(path: Path, model: Alignment, data: BrainData) -> list[str]:
    """Load the weights into a built model. Returns the names of those that were left as they are.

    Those are weights whose shape follows the number of subjects, such as ATM's subject tokens.
    """
    checkpoint, prepared = read_checkpoint(path), data.prepare()
    record = checkpoint[KEY]
    if changed := mismatch(record, model, data, ignored=(*OPTIMISER_OPTIONS, "subjects")):
        raise UserError(
            f"--init_from: {path} was trained with other settings (checkpoint -> now):\n{changed}\n"
            "Use its method, channels, window and rate."
        )
    check_disjoint(record["trained_concepts"], prepared.stages["test"].concepts, "concepts", path)
    ours, theirs = model.state_dict(), checkpoint["state_dict"]
    fresh = [name for name in ours if name not in theirs or ours[name].shape != theirs[name].shape]
    model.load_state_dict({name: ours[name] if name in fresh else theirs[name] for name in ours})
    model.inherited_concepts = record["trained_concepts"]
    return fresh
