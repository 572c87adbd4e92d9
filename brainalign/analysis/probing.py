"""A trained model beside its test set, to be asked about changed responses."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from brainalign.data import BrainData
from brainalign.data.cache import cached_responses
from brainalign.data.preprocessing.conversion import Rows
from brainalign.evaluation.presentation import Presentation
from brainalign.evaluation.results import presentation_of
from brainalign.spec import Subject
from brainalign.training.method import Method


class Probe:
    """Scores each test query alone against the images shown, without calibration or templates."""

    @torch.no_grad()
    def __init__(self, model: Method, data: BrainData) -> None:
        self.model, self.data = model, data
        prepared = data.prepare(model.device)
        self.spec, self.stage = prepared.spec, prepared.stages["test"]
        self.subjects = torch.tensor([self.spec.subject_index(who) for who in self.stage.subjects])
        self.targets = torch.from_numpy(self.stage.targets)
        self.features = {role: model.as_input(rows) for role, rows in self.stage.features.items()}
        self.gallery = model.embed_gallery(self.features)

    @cached_property
    def presentation(self) -> Presentation:
        """The concepts and the order of the test queries."""
        return presentation_of(self.data.prepared, "test")

    @cached_property
    def signals(self) -> Tensor:
        """The test queries (queries, n_chans, n_times)."""
        blocks = self.stage.blocks
        return torch.from_numpy(np.concatenate([block.signals[block.rows] for block in blocks]))

    @cached_property
    def points(self) -> Tensor:
        """The test queries' points (queries, width)."""
        return self.model.embed_stage(self.stage, self.spec)

    @cached_property
    def plain_scores(self) -> Tensor:
        return self.model.score_queries(self.points, self.gallery, self.stage.repetitions)

    def embedded(self) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        """The responses' points, the gallery's features, and each response's row among those."""
        return self.points, self.features, self.targets

    def scores(self, signals: Tensor, subjects: Tensor, repetitions: np.ndarray) -> Tensor:
        """Score signals that average so many trials (n,) against the gallery."""
        points = self.model.embed_responses(signals, subjects)
        return self.model.score_queries(points, self.gallery, repetitions)

    @cached_property
    def rows_by_subject(self) -> dict[Subject, Tensor]:
        """Each test subject's queries."""
        subjects = self.stage.subjects
        return {
            who: torch.tensor([row for row, subject in enumerate(subjects) if subject == who])
            for who in dict.fromkeys(subjects)
        }

    @cached_property
    def single_trials(self) -> dict[Subject, Rows]:
        """Each subject's test trials before they were averaged, image by image."""
        selections, found = self.data.chosen_trials().selections, {}
        for subject in self.rows_by_subject:
            averaged = self.data.prepared.responses[subject]
            single = replace(
                averaged.treatment, repetitions=averaged.treatment.repetitions | {"test": 1}
            )
            converted = cached_responses(
                selections[subject], single, self.data.cache_dir, averaged.fitted
            )
            found[subject] = converted.rows["test"]
        return found

    def targets_of(self, images: list[str]) -> Tensor:
        column = {image: position for position, image in enumerate(self.stage.images)}
        return torch.tensor([column[image] for image in images], dtype=torch.long)
