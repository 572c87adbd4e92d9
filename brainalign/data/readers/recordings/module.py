"""The DataModule for a lab's own files."""

from functools import cached_property
from typing import Any

from brainalign.data.module import BrainData
from brainalign.data.readers.recordings.finding import SubjectFiles, find_files
from brainalign.data.readers.recordings.labels import LabImages, complete_labels
from brainalign.data.readers.recordings.sources import ContinuousFiles, EpochsFiles, LabFiles
from brainalign.data.readers.source import Source
from brainalign.data.stimuli import Stimuli
from brainalign.errors import UserError, listing
from brainalign.registry import register
from brainalign.spec import Subject

# A folder with this file holds simulated data, however it is read.
SIMULATION_MARKER = "simulation.json"
_TEST_FRACTION = 0.2


@register
class Recordings(BrainData):
    """A lab's own epochs, or continuous recordings with tables of trials.

    Args:
        test_fraction: The share of concepts held out for testing, where no split is given.
    """

    folder_name = "recordings"

    def __init__(self, test_fraction: float = _TEST_FRACTION, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 0 < test_fraction < 1:
            raise UserError(f"--data.test_fraction must lie between 0 and 1, not {test_fraction}.")
        self.test_fraction = test_fraction

    @property
    def simulated(self) -> bool:
        return (self.root / SIMULATION_MARKER).is_file()

    def find_subjects(self) -> list[Subject]:
        return list(self._files)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.test_fraction != _TEST_FRACTION and not self.draws_test_set:
            unused["data.test_fraction"] = "the trials come with a split. Drop it, or that column."
        return unused

    def open(self, subjects: list[Subject]) -> tuple[dict[Subject, Source], Stimuli]:
        continuous = {
            subject: self._files[subject].recordings()
            for subject in subjects
            if not self._files[subject].epochs
        }
        if bare := [path for _, lacking, _ in continuous.values() for path in lacking]:
            raise UserError(
                f"These recordings have no table of trials: {listing(bare, limit=12)}.\n"
                "Beside NAME.edf, say, put NAME.csv or NAME_events.tsv with onset and image."
            )
        sources: dict[Subject, LabFiles] = {}
        for subject in subjects:
            if subject in continuous:
                recordings, _, other_tasks = continuous[subject]
                notes = [f"{path.name} has no events and was not read." for path in other_tasks]
                sources[subject] = ContinuousFiles(recordings, notes)
            else:
                sources[subject] = EpochsFiles(self._files[subject].epochs)
        tables = [table for source in sources.values() for table in source.tables]
        self.draws_test_set = not any("split" in table for table in tables)
        complete_labels(tables, self.test_fraction, self.split_seed)
        folders = [self.root, self.root / "images", self.root / "stimuli"]
        return dict(sources), LabImages(tables, [self.images] if self.images else folders)

    @cached_property
    def _files(self) -> dict[Subject, SubjectFiles]:
        if found := find_files(self.root):
            return found
        raise UserError(
            f"{self.root} has neither epochs such as sub-01-epo.fif, nor recordings such as "
            "sub-01.edf.\nName their folder: brainalign fit --config hyfi.yaml "
            "--config recordings.yaml --data.root DIR"
        )
