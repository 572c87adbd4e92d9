"""Simulated experiments whose recordings drift, with or without a response to the images."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.signal import lfilter

from brainalign.analysis.time_course import window_scores
from brainalign.evaluation.presentation import Presentation, Scored, bystanders_of

N_CHANNELS, N_SAMPLES = 16, 10


@dataclass(frozen=True)
class Design:
    """Classes of images, which hold `class_size` times as much of the features as an image."""

    n_classes: int = 6
    per_class: int = 25
    class_size: float = 1.0
    in_blocks: bool = True
    classes_are_concepts: bool = False
    samples_between: int = 50
    repetitions: int = 1
    drift_samples: int = 2000
    tests_one_of_each: bool = False


DESIGNS = {
    "interleaved": Design(in_blocks=False),
    "faint blocks of classes": Design(class_size=0.3),
    "blocks of classes": Design(),
    "short blocks, repeated": Design(60, 5, repetitions=4, drift_samples=250),
    "one test image in a block": Design(40, 8, drift_samples=250, tests_one_of_each=True),
    "blocks of concepts": Design(20, 30, 2.0, classes_are_concepts=True),
    "rapid presentation": Design(in_blocks=False, samples_between=4, repetitions=3),
}


class Experiment:
    """Trials (n, 16, 10) of white noise and drift. The response is in samples 4 to 7."""

    def __init__(self, design, seed, response=0.0):
        rng, count = np.random.default_rng(seed), design.n_classes * design.per_class
        classes = np.arange(count) // design.per_class
        self.features = rng.normal(size=(count, 32))
        self.features += design.class_size * rng.normal(size=(design.n_classes, 32))[classes]
        self.concepts = classes if design.classes_are_concepts else np.arange(count)
        self.is_tested = rng.permutation(self.concepts.max() + 1)[self.concepts] % 5 == 0
        if design.tests_one_of_each:
            self.is_tested = np.arange(count) % design.per_class == 0
        self.shown = np.concatenate(
            [self._order(design, classes, rng) for _ in range(design.repetitions)]
        )
        length, pole = len(self.shown) * design.samples_between + 10, 1 - 1 / design.drift_samples
        slow = rng.normal(size=(N_CHANNELS, length))
        slow[:, 0] /= (1 - pole**2) ** 0.5
        recording = 2 * lfilter([(1 - pole**2) ** 0.5], [1, -pole], slow)
        recording += rng.normal(size=recording.shape)
        samples = design.samples_between * np.arange(len(self.shown))[:, None] + np.arange(
            N_SAMPLES
        )
        weights = rng.normal(size=(32, N_CHANNELS, 4)) / 32**0.5
        for during, image in zip(samples[:, 4:8], self.shown, strict=True):
            recording[:, during] += response * np.tensordot(self.features[image], weights, 1)
        self.trials = recording[:, samples].transpose(1, 0, 2)

    @staticmethod
    def _order(design, classes, rng):
        order = rng.permutation(len(classes))
        blocks = rng.permutation(design.n_classes)[classes[order]]
        return order[blocks.argsort(kind="stable")] if design.in_blocks else order

    def scored(self, width=None):
        """The scores of a ridge regression, for each window if they have a `width`."""
        tested = self.is_tested
        rows = np.where(tested, tested.cumsum(), (~tested).cumsum()) - 1
        trials = pd.DataFrame({"position": np.arange(len(self.shown)), "row": rows[self.shown]})
        test, train = trials[tested[self.shown]], trials[~tested[self.shown]]
        bystanders, pairs = bystanders_of(test, train)
        means = self.trials[self.shown.argsort()].reshape(len(tested), -1, N_CHANNELS, N_SAMPLES)
        signals, features = torch.tensor(means.mean(1)).float(), torch.tensor(self.features).float()
        known = features[~tested], torch.tensor(self.concepts[~tested]), features[tested]
        scores = torch.stack(
            [
                window_scores(
                    one[~tested], torch.cat([one[tested], one[~tested][bystanders]]), *known
                )
                for one in signals.split(width or N_SAMPLES, 2)
            ]
        ).squeeze(0)
        order = test["row"], test["position"], pairs
        shown = Presentation.of(np.arange(tested.sum()), self.concepts[tested], *order)
        return Scored(scores[..., : tested.sum(), :], shown, scores[..., tested.sum() :, :])
