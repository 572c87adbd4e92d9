"""Write the simulation as a lab's files, and read it like any others."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from brainalign._utils.checksums import cached_folder
from brainalign._utils.files import digest, write_json
from brainalign._utils.text import write_csv
from brainalign.data.captions import CAPTIONS
from brainalign.data.readers.reader import OpenFiles, Places
from brainalign.data.readers.recordings.options import Cleaning, Reading
from brainalign.data.readers.recordings.reader import SIMULATION_MARKER, LabReader
from brainalign.data.readers.simulation import eeg
from brainalign.data.readers.simulation.pictures import CONCEPTS, draw
from brainalign.spec import Subject

log = logging.getLogger(__name__)

# Raise this when the pictures, the captions or the signals change.
_VERSION = 2
_REPETITIONS = {"train": 4, "test": 12}
# Each takes about 1 GB at the default size.
_SUBJECTS_AT_ONCE = 3


@dataclass(frozen=True)
class Design:
    n_subjects: int
    train_concepts: int
    test_concepts: int
    seed: int

    def folder_in(self, cache_dir: Path) -> Path:
        return cache_dir / "simulations" / digest([_VERSION, asdict(self)])[:16]


class SimulationReader(LabReader):
    """Writes the simulation to its root in the cache when it is first opened."""

    def __init__(
        self, places: Places, reading: Reading, cleaning: Cleaning, design: Design
    ) -> None:
        super().__init__(places, reading, cleaning)
        self._design = design

    def find_subjects(self) -> list[Subject]:
        return list(range(1, self._design.n_subjects + 1))

    def has_continuous(self, subjects: list[Subject]) -> bool:
        return False

    def open(self, subjects: list[Subject]) -> OpenFiles:
        cached_folder(self.places.root, partial(_write, self._design))
        files = super().open(subjects)
        files.stimuli.categories().update(
            {f"{concept.name}/{concept.name}.png": concept.shape for concept in CONCEPTS}
        )
        return files


def _write(design: Design, folder: Path) -> None:
    import mne

    log.info("Simulating %d subjects", design.n_subjects)
    rng = np.random.default_rng(design.seed)
    splits = ["train"] * design.train_concepts + ["test"] * design.test_concepts
    trials, strengths, captions = [], [], []
    for split, number in zip(splits, rng.permutation(len(CONCEPTS)), strict=False):
        concept = CONCEPTS[number]
        picture, image = draw(concept, rng), f"images/{concept.name}/{concept.name}.png"
        (folder / image).parent.mkdir(parents=True)
        picture.save(folder / image)
        captions.append({"image": image, "caption": concept.caption})
        trials += [{"image": image, "split": split}] * _REPETITIONS[split]
        strengths += [eeg.source_strengths(picture, concept)] * _REPETITIONS[split]

    info = mne.create_info(eeg.CHANNELS, eeg.SFREQ, "eeg").set_montage("easycap-M1")
    subjects = range(1, design.n_subjects + 1)
    simulate = partial(eeg.simulate, np.array(strengths), design.seed)
    with ThreadPoolExecutor(_SUBJECTS_AT_ONCE) as pool:
        for subject, signals in zip(subjects, pool.map(simulate, subjects), strict=True):
            epochs = mne.EpochsArray(
                signals, info, tmin=eeg.TIMES[0], metadata=pd.DataFrame(trials), verbose="error"
            )
            epochs.save(folder / f"sub-{subject:02d}-epo.fif", verbose="error")
    write_csv(pd.DataFrame(captions), folder / f"{CAPTIONS}.csv")
    write_json(folder / SIMULATION_MARKER, asdict(design))
