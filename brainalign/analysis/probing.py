"""Test accuracy when the responses are changed: parts of them masked, or fewer of them averaged."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from brainalign.data import BrainData
from brainalign.data.cache import cached_responses
from brainalign.data.preprocessing.averaging import Averager
from brainalign.data.readers.source import piece_slices
from brainalign.evaluation.metrics import retrieval_metrics
from brainalign.training.method import Method

_WINDOWS = 10


class Probe:
    """A model in evaluation mode with its test set. Nothing found here may choose a model."""

    @torch.no_grad()
    def __init__(self, model: Method, data: BrainData) -> None:
        self.model, self.data = model, data
        prepared = data.prepare(model.device)
        self.spec, self.stage = prepared.spec, prepared.stages["test"]
        blocks = self.stage.blocks
        self.signals = torch.from_numpy(
            np.concatenate([block.signals[block.rows] for block in blocks])
        )
        self.subjects = torch.tensor([self.spec.subject_index(who) for who in self.stage.subjects])
        self.targets = torch.from_numpy(self.stage.targets)
        self.features = {role: model.as_input(rows) for role, rows in self.stage.features.items()}
        self.gallery = model.embed_gallery(self.features)

    def embedded(self) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        """The responses' points, the gallery's features, and each response's row among those."""
        return self.model.embed_responses(self.signals, self.subjects), self.features, self.targets

    @torch.no_grad()
    def scores(self, signals: Tensor, subjects: Tensor) -> Tensor:
        return self.model.score(self.model.embed_responses(signals, subjects), self.gallery).cpu()

    def loss_by_window(self) -> pd.DataFrame:
        """`start` and `end` in seconds, and the `loss` in top-1 accuracy when that is masked."""
        windows = np.array_split(np.arange(self.spec.n_times), min(_WINDOWS, self.spec.n_times))
        times = self.spec.times
        return pd.DataFrame(
            {
                "start": [times[window[0]] for window in windows],
                "end": [times[window[-1]] + 1 / self.spec.sfreq for window in windows],
                "loss": self._losses(
                    (slice(None), slice(window[0], window[-1] + 1)) for window in windows
                ),
            }
        )

    def loss_by_channel(self) -> pd.Series:
        masks = ((slice(at, at + 1), slice(None)) for at in range(self.spec.n_chans))
        return pd.Series(self._losses(masks), list(self.spec.channels))

    def _losses(self, masks: Iterable[tuple[slice, slice]]) -> list[float]:
        """A masked part becomes its subject's mean response, which says nothing of the image.

        Zeros would also remove what all responses share, which the model has never been without.
        """
        sizes = [len(block.rows) for block in self.stage.blocks]
        means = torch.cat(
            [signals.mean(0).expand_as(signals) for signals in self.signals.split(sizes)]
        )

        def top1(signals: Tensor) -> float:
            return retrieval_metrics(self.scores(signals, self.subjects), self.targets)["top1"]

        whole, losses = top1(self.signals), []
        for channels, times in masks:
            masked = self.signals.clone()
            masked[:, channels, times] = means[:, channels, times]
            losses.append(whole - top1(masked))
        return losses

    def accuracy_by_repetitions(self) -> pd.DataFrame:
        """The metrics by how many successive repetitions are averaged into a query."""
        prepared, trials = self.data.prepare(), {}
        sources, _ = self.data.open_chosen()
        for subject in self.data.chosen_subjects()[1]:
            treatment = prepared.responses[subject].treatment
            single = replace(treatment, repetitions=treatment.repetitions | {"test": 1})
            fitted = prepared.responses[subject].preprocessing.sessions
            converted = cached_responses(sources[subject], single, self.data.cache_dir, fitted)
            trials[subject] = converted.rows["test"]
        counts = np.concatenate([pd.Series(rows.images).value_counts() for rows in trials.values()])
        most = int(np.quantile(counts, 0.5, method="lower"))
        column = {image: position for position, image in enumerate(self.stage.images)}
        found = {}
        for size in sorted({2**power for power in range(most.bit_length())} | {most}):
            scores, targets = [], []
            for subject, rows in trials.items():
                averager = Averager(size, *rows.signals.shape[1:])
                places = averager.assign(rows.images)
                for piece in piece_slices(len(places), rows.signals[0].size):
                    averager.add(places[piece], torch.tensor(rows.signals[piece]))
                signals, images, _ = averager.finish()
                if images:
                    who = torch.full((len(images),), self.spec.subject_index(subject))
                    scores.append(self.scores(torch.from_numpy(signals), who))
                    targets += [column[image] for image in images]
            found[size] = retrieval_metrics(torch.cat(scores), torch.tensor(targets))
        return pd.DataFrame(found).T
