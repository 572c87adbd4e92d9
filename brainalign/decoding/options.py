"""What a user can say about the signals that are to be decoded."""

from dataclasses import dataclass
from typing import Any

from brainalign.errors import UserError, suggestion
from brainalign.spec import Subject

# The options of `Recordings` that say where a recording's trials are.
READING_OPTIONS = ("table", "columns", "rows", "trials_from", "codes", "onset_unit", "onsets_from")


@dataclass(frozen=True)
class SignalOptions:
    """The options of `Decoder.rank`, `embed_brain` and `calibrate`.

    Attributes:
        subject: Default: from the file's name, else the model's only subject.
        session: Default: from the file's name or the metadata, else the subject's only session.
        scale: The factor that brings the signals to the training's unit.
        cleaned: Whether they are filtered, referenced and baselined as in training, whatever
            their file says.
        preprocessed: Whether they are whitened already. Default: as the training files were.
        events: For `mne.io.Raw`: MNE's events, or a table of trials. Default: its annotations.
        reading: For a recording: any of `READING_OPTIONS`. Default: as in training.
    """

    subject: Subject | None = None
    session: str | int | None = None
    scale: float | None = None
    cleaned: bool = False
    preprocessed: bool | None = None
    events: Any = None
    reading: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.scale is not None and not 0 < self.scale < float("inf"):
            raise UserError(f"--scale must be a number above 0, not {self.scale}.")
        for name in self.reading or {}:
            if name not in READING_OPTIONS:
                raise UserError(
                    f"reading has no option {name}. {suggestion(name, READING_OPTIONS)}"
                )
