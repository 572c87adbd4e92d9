"""The DataModule for THINGS-MEG."""

from functools import cached_property
from pathlib import Path
from typing import Any

from brainalign.data.module import BrainData
from brainalign.data.readers.source import Source
from brainalign.data.readers.things.layouts import recognise
from brainalign.data.readers.things.meg_fif import FifFiles
from brainalign.data.readers.things.meg_images import MegImages
from brainalign.data.readers.things.preprocessed import NeuroBridgeFiles, UbpMegFiles
from brainalign.data.stimuli import Stimuli
from brainalign.registry import register
from brainalign.spec import Subject

# In order of preference: the first says the most about itself.
_LAYOUTS = (FifFiles, UbpMegFiles, NeuroBridgeFiles)


@register
class ThingsMEG(BrainData):
    """THINGS-MEG, from OpenNeuro's FIF files or the authors' preprocessed copies."""

    data_set = "ThingsMEG"
    folder_name = "things-meg"
    prewhitened = "zscore"
    usual_seconds_per_trial = 1.5

    def find_subjects(self) -> list[Subject]:
        return list(self._found[1])

    def open(self, subjects: list[Subject]) -> tuple[dict[Subject, Source], Stimuli]:
        layout, paths = self._found
        images = MegImages(self.root, self.images, paths[subjects[0]].parent)
        return {subject: layout(paths[subject], images) for subject in subjects}, images

    @cached_property
    def _found(self) -> tuple[Any, dict[Subject, Path]]:
        return recognise(self.root, _LAYOUTS, "THINGS-MEG", "things-meg")
