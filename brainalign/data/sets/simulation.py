"""The DataModule of the simulation."""

from typing import Any

from brainalign.data.readers.simulation.pictures import CONCEPTS
from brainalign.data.readers.simulation.reader import Design, SimulationReader
from brainalign.data.sets.recordings import Recordings
from brainalign.errors import UserError
from brainalign.registry import register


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
        design = Design(n_subjects, train_concepts, test_concepts, simulation_seed)
        self.root = design.folder_in(self.cache_dir)
        self.reader = SimulationReader(
            self.places, self.reader.reading, self.reader.cleaning, design
        )

    @property
    def simulated(self) -> bool:
        return True

    def resolved_options(self) -> dict[str, Any]:
        return super().resolved_options() | {"root": None}
