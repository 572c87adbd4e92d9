"""Recognise which copy of THINGS-EEG2 a folder holds."""

from functools import cached_property
from pathlib import Path

from brainalign.data.module import BrainData
from brainalign.data.names import subject_in
from brainalign.data.search import entries
from brainalign.data.source import Source
from brainalign.data.stimuli import Stimuli
from brainalign.data.things_eeg2.images import ThingsImages
from brainalign.data.things_eeg2.preprocessed import (
    AtmFiles,
    NeuroBridgeFiles,
    Preprocessed,
    UbpFiles,
)
from brainalign.errors import UserError, listing
from brainalign.registry import register
from brainalign.spec import Subject

# In order of preference, the papers' input first.
_LAYOUTS: tuple[type[Preprocessed], ...] = (UbpFiles, NeuroBridgeFiles, AtmFiles)


@register
class ThingsEEG2(BrainData):
    """THINGS-EEG2, in any of its preprocessed layouts."""

    folder_name = "things-eeg2"

    def find_subjects(self) -> list[Subject]:
        return list(self._found[1])

    def open(self, subjects: list[Subject]) -> tuple[dict[Subject, Source], Stimuli]:
        layout, folders = self._found
        stimuli = ThingsImages(self.root, self.images, folders[subjects[0]].parent)
        return {subject: layout(folders[subject], stimuli) for subject in subjects}, stimuli

    @cached_property
    def _found(self) -> tuple[type[Preprocessed], dict[Subject, Path]]:
        """The layout, and each subject's folder."""
        candidates = [
            (subject, path)
            for path in entries(self.root, depth=3)
            if (subject := subject_in(path)) is not None
        ]
        for layout in _LAYOUTS:
            found = [
                (subject, folder)
                for subject, folder in candidates
                if any((folder / name).is_file() for name in layout.file_names.values())
            ]
            copies = sorted({folder.parent for _, folder in found})
            if len(copies) > 1 or len(dict(found)) < len(found):
                names = copies if len(copies) > 1 else [folder for _, folder in found]
                raise UserError(
                    f"{self.root} holds several copies of THINGS-EEG2: {listing(names)}.\n"
                    "Point --data.root at a folder with only one."
                )
            if found:
                return layout, dict(found)
        raise UserError(
            f"There is no THINGS-EEG2 in {self.root}. Fetch a subject with\n"
            "  hf download Haitao999/things-eeg --repo-type dataset "
            f"--include 'Preprocessed_data_250Hz_whiten/sub-01/*' --local-dir '{self.root}'\n"
            "and unpack the images beside it (docs/data.md), or name your copy with --data.root.\n"
            "For simulated data: brainalign fit --config hyfi.yaml --config demo.yaml"
        )
