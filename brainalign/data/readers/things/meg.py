"""The reader of THINGS-MEG."""

from functools import cached_property
from pathlib import Path
from typing import Any

from brainalign.data.readers.reader import OpenFiles
from brainalign.data.readers.things.layouts import ThingsReader, recognise
from brainalign.data.readers.things.meg_fif import FifFiles
from brainalign.data.readers.things.meg_images import MegImages
from brainalign.data.readers.things.preprocessed import NeuroBridgeFiles, UbpMegFiles
from brainalign.spec import Subject

# In order of preference: the first says the most about itself.
_LAYOUTS = (FifFiles, UbpMegFiles, NeuroBridgeFiles)


class MegReader(ThingsReader):
    """Reads OpenNeuro's FIF files or the authors' preprocessed copies."""

    prewhitened = "zscore"

    @cached_property
    def found(self) -> tuple[Any, dict[Subject, Path]]:
        return recognise(self.places.root, _LAYOUTS, "THINGS-MEG", "things-meg")

    def open(self, subjects: list[Subject]) -> OpenFiles:
        layout, paths = self.found
        images = MegImages(self.places.root, self.places.images, paths[subjects[0]].parent)
        return OpenFiles({subject: layout(paths[subject], images) for subject in subjects}, images)
