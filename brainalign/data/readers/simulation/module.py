"""Write the simulation as a lab's files, and read it like any others."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brainalign._utils.checksums import cached_folder
from brainalign._utils.files import digest, write_json
from brainalign._utils.text import write_csv
from brainalign.data.captions import CAPTIONS
from brainalign.data.readers.recordings.labels import LabImages
from brainalign.data.readers.recordings.module import SIMULATION_MARKER, Recordings
from brainalign.data.readers.simulation import eeg
from brainalign.data.readers.simulation.pictures import CONCEPTS, draw
from brainalign.data.readers.source import Source
from brainalign.data.stimuli import Stimuli
from brainalign.errors import UserError
from brainalign.registry import register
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


@register
class Simulation(Recordings):
    """Drawn pictures and simulated EEG, written to the cache. No real data.

    Args:
        n_subjects: Simulated subjects.
        train_concepts: Concepts to train on, with one picture each.
        test_concepts: Other concepts to test on.
        simulation_seed: Chooses the pictures, the subjects and the noise.
    """

    usual_seconds_per_trial = 1.0

    def __init__(
        self,
        n_subjects: int = 3,
        train_concepts: int = 400,
        test_concepts: int = 200,
        simulation_seed: int = 0,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("root"):
            raise UserError("--data.root is not read by the simulation. Drop it, or demo.yaml.")
        super().__init__(**kwargs)
        counts = train_concepts, test_concepts
        if n_subjects < 1 or simulation_seed < 0 or min(counts) < 2 or sum(counts) > len(CONCEPTS):
            raise UserError(
                "The simulation needs a subject, a seed of 0 or more, and two or more concepts in "
                f"each split, of {len(CONCEPTS)} in all."
            )
        self.design = Design(n_subjects, train_concepts, test_concepts, simulation_seed)
        self.root = self.cache_dir / "simulations" / digest([_VERSION, asdict(self.design)])[:16]

    @property
    def simulated(self) -> bool:
        return True

    def find_subjects(self) -> list[Subject]:
        return list(range(1, self.design.n_subjects + 1))

    def has_continuous(self) -> bool:
        return False

    def resolved_options(self) -> dict[str, Any]:
        return super().resolved_options() | {"root": None}

    def open(self, subjects: list[Subject]) -> tuple[dict[Subject, Source], Stimuli]:
        cached_folder(self.root, partial(_write, self.design))
        sources, images = super().open(subjects)
        assert isinstance(images, LabImages)
        images.categories().update(
            {f"{each.name}/{each.name}.png": each.shape for each in CONCEPTS}
        )
        return sources, images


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
