"""The options that say which of a lab's files to read, and how."""

import re
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from brainalign.data.preprocessing.treatment import Band, Resampling
from brainalign.data.readers.recordings.conditions import Condition
from brainalign.errors import UserError, check_range, suggestion

ROLES = ("image", "onset", "concept", "split", "category", "code")
OnsetUnit = Literal["s", "ms", "samples"]
Clock = Literal["auto", "file", "acquisition"]
Modality = Literal["all", "eeg", "meg", "ieeg"]


@dataclass(frozen=True)
class Reading:
    """The options that find a lab's files and their trials. `Recordings` describes each."""

    task: list[str | int] | str | int | None = None
    sessions: list[int | str] | None = None
    modality: Modality | None = None
    ignore: list[str] | str | None = None
    subject_pattern: str | None = None
    table: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    rows: list[str] | str | None = None
    trials_from: str = "table"
    codes: list[int | str] | int | str | None = None
    onset_unit: OnsetUnit = "s"
    onsets_from: Clock = "auto"
    exclude: list[str] | str | None = "auto"
    # Channels that were asked for by name are not excluded for it.
    channels: list[str] | str | None = None
    trigger_mask: int | None = None
    shortest_trigger: float | None = None
    sample_bits: int | None = None
    compensation: int | None = None

    def __post_init__(self) -> None:
        for role in self.columns:
            if role not in ROLES:
                raise UserError(f"--data.columns has no entry {role}. {suggestion(role, ROLES)}")
        for option in "task", "sessions", "codes":
            if getattr(self, option) == []:
                raise UserError(f"--data.{option} is empty. Fill it in, or drop it.")
        self.conditions()
        if self.subject_pattern is not None and _n_groups(self.subject_pattern) != 1:
            raise UserError(
                "--data.subject_pattern must be a regular expression with one group in brackets, "
                r"which is the subject: 'P(\d+)', say."
            )
        for name, low, high in ("trigger_mask", 1, 2**32), ("shortest_trigger", 0, 1):
            if (value := getattr(self, name)) is not None:
                check_range(f"--data.{name}", value, low, high)
                if self.trials_from in ("table", "annotations"):
                    raise UserError(f"--data.{name} needs --data.trials_from triggers. Add it.")
        if self.trials_from != "table" and (self.onset_unit != "s" or "onset" in self.columns):
            option = "columns" if "onset" in self.columns else "onset_unit"
            raise UserError(f"--data.{option}: --data.trials_from gives the onsets. Drop one.")

    def key(self) -> dict[str, Any]:
        """Return the options for a digest. Stored runs know those up to `channels` in any case."""
        later = "trigger_mask", "shortest_trigger", "sample_bits", "compensation"
        return {k: v for k, v in asdict(self).items() if k not in later or v is not None}

    def ignores(self, path: Path) -> bool:
        """Tell whether `ignore` names a file."""
        patterns = (pattern.rstrip("/") for pattern in as_list(self.ignore))
        return any(fnmatchcase(path.as_posix(), f"*/{pattern}") for pattern in patterns)

    def conditions(self) -> list[Condition]:
        return [
            condition for text in as_list(self.rows) for condition in Condition.all_in(text, "rows")
        ]


@dataclass(frozen=True)
class Cleaning:
    """The options that act on a continuous recording. `Recordings` describes each.

    Attributes:
        band: The option `filter`.
        rate: The option `rate`.
    """

    band: Band | Literal["auto"] | None
    notch: float | list[float] | None
    resampling: Resampling
    rate: float | Literal["auto"] | None


def as_list(value: object) -> list[str]:
    """An option that may be one value, several or none."""
    values = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [str(value) for value in values]


def _n_groups(pattern: str) -> int:
    try:
        return re.compile(pattern).groups
    except re.error:
        return 0
