"""The reader of THINGS-EEG2."""

from functools import cached_property
from pathlib import Path
from typing import Any

from brainalign.data.readers.reader import OpenFiles, Places
from brainalign.data.readers.things.eeg2_images import Eeg2Images
from brainalign.data.readers.things.eeg2_raw import RawFiles
from brainalign.data.readers.things.layouts import ThingsReader, recognise
from brainalign.data.readers.things.preprocessed import AtmFiles, NeuroBridgeFiles, UbpFiles
from brainalign.spec import Subject

# In order of preference, the papers' input first.
_LAYOUTS = (UbpFiles, NeuroBridgeFiles, AtmFiles, RawFiles)


class Eeg2Reader(ThingsReader):
    """Reads the raw recordings or a preprocessed copy. `ThingsEEG2` describes the options."""

    prewhitened = "mvnn"

    def __init__(
        self, places: Places, wants_raw: bool, session_repetitions: tuple[int, int] | None
    ) -> None:
        super().__init__(places)
        self._wants_raw, self.session_repetitions = wants_raw, session_repetitions

    @property
    def reads_raw(self) -> bool:
        return self.found[0] is RawFiles

    @cached_property
    def found(self) -> tuple[Any, dict[Subject, Path]]:
        if self._wants_raw:
            return recognise(self.places.root, [RawFiles], "raw THINGS-EEG2", "things-eeg2 --raw")
        return recognise(self.places.root, _LAYOUTS, "THINGS-EEG2", "things-eeg2")

    def open(self, subjects: list[Subject]) -> OpenFiles:
        layout, folders = self.found
        images = Eeg2Images(self.places.root, self.places.images, folders[subjects[0]].parent)
        sessions = RawFiles.expected_sessions(list(folders.values()))
        extra = (sessions, self.session_repetitions) if self.reads_raw else ()
        sources = {subject: layout(folders[subject], images, *extra) for subject in subjects}
        return OpenFiles(sources, images)
