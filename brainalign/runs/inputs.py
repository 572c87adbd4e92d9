"""What a run's figure rests on besides its options, and whether that is still the same."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brainalign._utils.checksums import checksum
from brainalign.config.plugin_code import changed_code
from brainalign.data.identity import TITLES, StageDigests, StageName, changed_data
from brainalign.errors import UserError, listing
from brainalign.runs.folder import RunFolder
from brainalign.training.checkpoint import KEY, read_checkpoint


@dataclass(frozen=True)
class Inputs:
    """Digests of a run's inputs. What either side of a comparison lacks is not compared.

    Attributes:
        data: By stage.
        code: Of the user's plug-ins and callbacks, by class name.
        started_from: Of the checkpoints that it started or borrowed from, or empty if none.
    """

    data: dict[StageName, StageDigests]
    code: dict[str, str]
    started_from: str | None

    def changed_since(self, then: "Inputs") -> str:
        """Say what differs, as in "the code of MyEncoder has changed", or return nothing."""
        changed = changed_data(then.data, self.data)
        changed += [
            f"the code of {name} has changed" for name in changed_code(then.code, self.code)
        ]
        starts = {then.started_from, self.started_from}
        if len(starts) > 1 and None not in starts:
            changed.append("the weights to start or borrow from have changed")
        return listing(changed, limit=12)


def checksum_of_starts(paths: list[Path]) -> str | None:
    """Join the checksums of the checkpoints that a run builds on, or give None if any is gone."""
    return " ".join(map(checksum, paths)) if paths and all(map(Path.is_file, paths)) else None


def inputs_in(metrics: dict[str, Any]) -> Inputs:
    data = {stage: metrics["data"][stage] for stage in TITLES if stage in metrics["data"]}
    return Inputs(data, metrics["code"], metrics["started_from"])


def stored_inputs(folder: RunFolder) -> Inputs | None:
    """Return the input digests stored in the folder, or None."""
    if folder.finished:
        return inputs_in(folder.metrics())
    if folder.last_checkpoint.is_file():
        record = read_checkpoint(folder.last_checkpoint)[KEY]
        return Inputs(record["trained_on"], record["code"], record["started_from"])
    return None


def check_current(folder: RunFolder, now: Inputs, option: str = "--run_dir") -> None:
    if (then := stored_inputs(folder)) and (changed := now.changed_since(then)):
        raise UserError(
            f"{folder.path} is out of date: {changed}.\nUndo that, or choose another {option}."
        )
