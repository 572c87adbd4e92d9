"""The DataModule for THINGS-EEG2."""

from functools import cached_property
from pathlib import Path
from typing import Any

from brainalign.data.module import BrainData
from brainalign.data.readers.source import Source
from brainalign.data.readers.things.eeg2_images import Eeg2Images
from brainalign.data.readers.things.eeg2_raw import RawFiles
from brainalign.data.readers.things.layouts import recognise
from brainalign.data.readers.things.preprocessed import AtmFiles, NeuroBridgeFiles, UbpFiles
from brainalign.data.stimuli import Stimuli
from brainalign.errors import UserError
from brainalign.registry import register
from brainalign.spec import Subject

# In order of preference, the papers' input first.
_LAYOUTS = (UbpFiles, NeuroBridgeFiles, AtmFiles, RawFiles)
_AUTHORS_REPETITIONS = (2, 20)


@register
class ThingsEEG2(BrainData):
    """THINGS-EEG2, raw or in any of its preprocessed layouts.

    Args:
        raw: Read the raw recordings, even if there is a preprocessed copy beside them.
        session_repetitions: For raw recordings: how many repetitions of a training image and of
            a test image each session keeps. null keeps them all.
    """

    data_set = "ThingsEEG2"
    folder_name = "things-eeg2"
    prewhitened = "mvnn"
    usual_seconds_per_trial = 0.2

    def __init__(
        self,
        raw: bool = False,
        session_repetitions: tuple[int, int] | None = _AUTHORS_REPETITIONS,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if session_repetitions and min(session_repetitions) < 1:
            raise UserError("--data.session_repetitions must keep at least 1 of each.")
        self.raw = raw
        self.session_repetitions = session_repetitions

    def find_subjects(self) -> list[Subject]:
        return list(self._found[1])

    def resolved_options(self) -> dict[str, Any]:
        return super().resolved_options() | {"raw": self._found[0] is RawFiles}

    def unused_options(self) -> dict[str, str]:
        unused, is_raw = super().unused_options(), self._found[0] is RawFiles
        if not is_raw and tuple(self.session_repetitions or ()) != _AUTHORS_REPETITIONS:
            unused["data.session_repetitions"] = "it is for raw recordings. Add --data.raw true."
        return unused

    def open(self, subjects: list[Subject]) -> tuple[dict[Subject, Source], Stimuli]:
        layout, folders = self._found
        images = Eeg2Images(self.root, self.images, folders[subjects[0]].parent)
        sessions = RawFiles.expected_sessions(list(folders.values()))
        extra = (sessions, self.session_repetitions) if layout is RawFiles else ()
        return {subject: layout(folders[subject], images, *extra) for subject in subjects}, images

    @cached_property
    def _found(self) -> tuple[Any, dict[Subject, Path]]:
        if self.raw:
            return recognise(self.root, [RawFiles], "raw THINGS-EEG2", "things-eeg2 --raw")
        return recognise(self.root, _LAYOUTS, "THINGS-EEG2", "things-eeg2")
