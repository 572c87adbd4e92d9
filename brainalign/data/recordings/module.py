"""Find a lab's files."""

from functools import cached_property
from pathlib import Path
from typing import Any

from brainalign.data.module import BrainData
from brainalign.data.names import subject_in, subject_label
from brainalign.data.recordings.epochs import EpochsFile
from brainalign.data.recordings.labels import LabImages, complete_labels
from brainalign.data.search import entries
from brainalign.data.source import Source
from brainalign.data.stimuli import Stimuli
from brainalign.errors import UserError, listing
from brainalign.registry import register
from brainalign.spec import Subject

# A folder with this file holds simulated data, however it is read.
SIMULATION_MARKER = "simulation.json"


@register
class Recordings(BrainData):
    """A lab's own epochs, in files such as sub-01-epo.fif.

    Args:
        test_fraction: The share of concepts held out for testing, where no split is given.
    """

    folder_name = "recordings"

    def __init__(self, test_fraction: float = 0.2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 0 < test_fraction < 1:
            raise UserError(f"--data.test_fraction must lie between 0 and 1, not {test_fraction}.")
        self.test_fraction = test_fraction

    @property
    def simulated(self) -> bool:
        return (self.root / SIMULATION_MARKER).is_file()

    def find_subjects(self) -> list[Subject]:
        return list(self._files)

    def open(self, subjects: list[Subject]) -> tuple[dict[Subject, Source], Stimuli]:
        for subject in subjects:
            if len(self._files[subject]) > 1:
                raise UserError(
                    f"{subject_label(subject)} has several files: {listing(self._files[subject])}."
                    "\nKeep one under --data.root, or join them with mne.concatenate_epochs."
                )
        sources = {subject: EpochsFile(self._files[subject][0]) for subject in subjects}
        tables = [source.labels for source in sources.values()]
        complete_labels(tables, self.test_fraction, self.split_seed)
        folders = [self.root, self.root / "images", self.root / "stimuli"]
        return dict(sources), LabImages(tables, [self.images] if self.images else folders)

    @cached_property
    def _files(self) -> dict[Subject, list[Path]]:
        files: dict[Subject, list[Path]] = {}
        for path in entries(self.root, depth=4):
            is_epochs = path.name.endswith(("-epo.fif", "_epo.fif", "-epo.fif.gz", "_epo.fif.gz"))
            if is_epochs and (subject := subject_in(path)) is not None:
                files.setdefault(subject, []).append(path)
        if not files:
            raise UserError(
                f"There are no files named like sub-01-epo.fif in {self.root}.\n"
                "Name their folder: brainalign fit --config hyfi.yaml --config recordings.yaml "
                "--data.root DIR"
            )
        return files
