"""One pass over a validation or test set."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from brainalign.alignment.embedder import Embedder
from brainalign.data.batches import Batch
from brainalign.evaluation.calibration import Calibration
from brainalign.spec import Subject


class Scoring:
    """Ranks each batch against the whole gallery. Under DDP every process scores every query."""

    def __init__(self, model: Embedder) -> None:
        self._model = model
        self._points: list[Tensor] = []
        self._scores: list[Tensor] = []
        self._targets: list[Tensor] = []

    def add(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Returns the batch's points (batch, width) and scores (batch, gallery)."""
        if not self._scores:
            self.gallery = self._model.embed_gallery(batch.gallery)
        self._points.append(self._model.embed_brain(batch.signals, batch.subjects))
        self._scores.append(self._model.score(self._points[-1], self.gallery))
        self._targets.append(batch.targets)
        return self._points[-1], self._scores[-1]

    def targets(self) -> Tensor:
        return torch.cat(self._targets).cpu()

    def scores(self) -> Tensor:
        """(queries, gallery), on the host."""
        return torch.cat(self._scores).cpu()

    def calibrated(self, calibration: Calibration, subjects: Sequence[Subject]) -> Tensor:
        """The same, with each subject's queries taken together."""
        points, scores = torch.cat(self._points), self.scores()
        labels = np.array(subjects[: len(points)], object)
        for subject in set(labels):
            rows = torch.from_numpy(labels == subject)
            found = self._model.compare(points[rows], self.gallery, calibration.score)
            scores[rows] = found.to(scores)
        return scores
